// The pieces that pages are built from.

import { h } from "./dom.js";
import { NONE, ago, duration, utc, whole } from "./format.js";
import { recall, remember } from "./place.js";

const SAYS_NOTHING = ["Deployed", "Inactive", "TornDown"];
const STATES = { serving: "good", down: "bad", asleep: "calm", waking: "busy", "no room": "bad", checking: "quiet" };

export const link = (id) => h("a.name", { href: `/dashboard/submissions/${encodeURIComponent(id)}` }, id);
export const badge = (status) => h("span.badge.dot", { class: status }, status);
/** Whether a promoted submission or a workload answers. Only what has just passed a probe is `serving`. */
export const availability = (state) => (state ? h("span.dot.state", { class: STATES[state] }, stateWords(state)) : NONE);
export const stateWords = (state) => (state === "no room" ? "asleep, no room" : state);
export const commit = (sha) => sha && h("code", { title: sha }, sha.slice(0, 12));
/** Compares ids so that `v2` comes before `v10`. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;
/** A duration that a file sets, which is mostly round. */
export const period = (seconds) => duration(seconds).replace(/ 0 (s|min)$/, "");
export const when = (time) => (time ? h("time", { datetime: time, title: utc(time) }, ago(time)) : NONE);
export const loading = () => h("p.muted", "Loading…");
export const empty = (title, ...advice) => h("section.card.empty", h("h2", title), ...advice);

/** A reason, if it adds to its status, that a narrow column breaks between words. */
export function telling(reason) {
  return !SAYS_NOTHING.includes(reason) && reason.split(/(?=[A-Z])/).map((word) => [word, h("wbr")]);
}

export function whyUnranked({ celo_rating, ineligible_reason: reason }) {
  if (celo_rating == null || !reason) return null;
  return reason.startsWith("num_battles<") ? "provisional" : `ineligible: ${reason}`;
}

export function card(title, aside, ...content) {
  return h("section.card", { "aria-label": title }, h("div.row.spread", h("h2", title), aside), ...content);
}

/** `facts` are pairs of a name and a value. One with no value is left out. */
export function factList(facts) {
  return h(
    "dl.facts",
    facts.map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );
}

/** Links to the first few of `ids`, with a count of the rest. */
export function links(ids, most = ids.length) {
  const rest = ids.length > most && ` and ${whole(ids.length - most)} more`;
  return [ids.slice(0, most).map((id, index) => [index > 0 && ", ", link(id)]), rest];
}

/** Our messages put commands between backticks. */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((piece, index) => (index % 2 ? h("code", piece) : piece));
}

/** `options` are pairs of a value and its label. */
export function choices(name, options, chosen, choose) {
  const button = ([value, label]) =>
    h("button", { key: value, "aria-pressed": value === chosen, onclick: () => choose(value) }, label);
  return h("div.choices", { role: "group", "aria-label": name }, options.map(button));
}

/** A column has a `title` and a `cell`, and may have a `class` and a `sort` state. The one that `names` heads its row. */
export function table(columns, rows, keyOf) {
  const head = (column) => h("th", { scope: "col", class: column.class, "aria-sort": column.sort }, column.title);
  const cell = (row) => (column) =>
    h(column.names ? "th" : "td", { class: column.class, scope: column.names && "row" }, column.cell(row));
  return h(
    "table",
    h("thead", h("tr", columns.map(head))),
    h(
      "tbody",
      rows.map((row) => h("tr", { key: keyOf?.(row) }, columns.map(cell(row)))),
    ),
  );
}

/** Shows the start of a long list until asked for all of it. One that a page does not make at its start needs a `name`. */
export class Fold {
  static #count = 0;
  #open;

  constructor(size, redraw, name = Fold.#count++) {
    Object.assign(this, { size, redraw, name: `fold ${name}` });
    this.#open = Boolean(recall(this.name));
  }

  shown(items) {
    return this.#open ? items : items.slice(0, this.size);
  }

  button(items) {
    const onclick = () => {
      this.#open = !this.#open;
      remember(this.name, this.#open);
      this.redraw();
    };
    const label = this.#open ? `Show the first ${this.size}` : `Show all ${whole(items.length)}`;
    return items.length > this.size && h("div", h("button", { onclick }, label));
  }
}
