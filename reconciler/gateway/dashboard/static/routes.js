// The fleet's routes: where each sends its traffic now, and how its canary goes or went.

import { h } from "./dom.js";
import { NONE, whole } from "./format.js";
import { availability, badge, card, link, links, period, prose, table, telling, when } from "./parts.js";

const TONES = { passed: "good", running: "busy", "rolled back": "bad", stopped: "quiet", "not reached": "quiet" };
const VERDICTS = {
  Promoted: "was promoted",
  RolledBack: "was rolled back",
  TooLittleTraffic: "was rolled back for too little traffic",
  Aborted: "was stopped",
};
// The record's message for these says no more than the targets and the canary's steps do.
const SHOWN_ALREADY = ["Deployed", "Canary", "Promoted"];

const COLUMNS = [
  { title: "Route", class: "lead", names: true, cell: (route) => h("span.name", route.name) },
  { title: "Status", cell: status },
  { title: "Traffic", class: "long", cell: (route) => h("div.traffic", targets(route), message(route), canary(route)) },
  { title: "Changed", class: "number wide", cell: (route) => when(route.timestamp) },
];

export const share = (percent) => `${Number(percent.toPrecision(4))}%`;

export function routesCard(routes, fold) {
  const isQuiet = (route) => route.status === "deployed" && !route.targets.some(({ state }) => state === "down");
  const sorted = routes.toSorted((a, b) => isQuiet(a) - isQuiet(b));
  const rows = table(COLUMNS, fold.shown(sorted), (route) => route.name);
  return routes.length > 0 && card("Routes", null, h("div.stacks", rows), fold.button(routes));
}

function status({ status, reason, unseen }) {
  const note = unseen && reason !== "CommitNotSeen" && h("small", "newer commit not seen");
  return [badge(status), h("small", telling(reason)), note];
}

function targets(route) {
  const target = ({ id, share: percent, state }) =>
    h("span", link(id), ` ${share(percent)}`, state !== "serving" && [" ", availability(state)]);
  return h("div.row.targets", route.targets.length ? route.targets.map(target) : NONE);
}

function message({ reason, message }) {
  const said = message.replace(/ ?Its traffic goes to .*?\.(?= |$)/, "").replace(/ ?Step \d+ of its canary\./, "");
  return !SHOWN_ALREADY.includes(reason) && said && h("small.text", prose(said.trim()));
}

function canary({ canary, status }) {
  if (!canary) return null;
  const { to, steps, verdict, since, step_seconds, min_requests } = canary;
  const list = h("ol.steps", { "aria-label": "Steps of the canary" }, steps.map(step));
  if (verdict) {
    const summary = h("summary", h("small", `The canary of ${to.join(", ")} ${VERDICTS[verdict]}`));
    return h("details", { open: status === "failed" ? "" : null }, summary, list);
  }
  const place = `step ${steps.findIndex((each) => each.state === "running") + 1} of ${steps.length}`;
  const needs = step_seconds && `. A step takes ${period(step_seconds)} and ${whole(min_requests)} good replies`;
  return [h("small", "Canary of ", links(to), `: ${place}`, since && [", begun ", when(since)], needs, "."), list];
}

function step({ percent, state, canary, stable }) {
  const side = (name, { requests, errors, slow }) =>
    h("small", `${name}: ${whole(errors)} failed${slow ? `, ${whole(slow)} slow` : ""} of ${whole(requests)}`);
  return h(
    "li",
    { class: TONES[state], "aria-current": state === "running" ? "step" : null },
    h("span.dot", `${percent}% ${state}`),
    canary && [side("canary", canary), side("rest", stable)],
    state === "running" && h("small", "so far, at this gateway"),
  );
}
