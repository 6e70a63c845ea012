// Ratings with their intervals. Groups that never met have scales that cannot be compared, so each stands apart.

import { linear } from "./charts.js";
import { costCard } from "./cost.js";
import { h } from "./dom.js";
import { NONE, money, percent, plural, rating, whole } from "./format.js";
import { Fold, byName, card, empty, link, loading, prose, table, whyUnranked } from "./parts.js";
import { recall, remember } from "./place.js";
import { Source } from "./sources.js";

const MAIN = "main";
const isMain = (row) => row.ranking_group === MAIN;
const byId = (a, b) => byName(a.submission_id, b.submission_id);

export function leaderboardPage({ condition, redraw }) {
  const [fleet, standings] = [new Source("fleet"), new Source("standings")];
  const [groupFold, newFold] = [new Fold(5, redraw), new Fold(30, redraw)];
  const folds = new Map();
  let search = new URLSearchParams(location.search).get("q") ?? "";

  function chooseBasis(chosen) {
    remember("basis", chosen);
    redraw();
  }

  function filter(event) {
    search = event.target.value;
    history.replaceState(history.state, "", search ? `?${new URLSearchParams({ q: search })}` : location.pathname);
    redraw();
  }

  function matches(row) {
    const text = [row.submission_id, row.model_repo, ...notes(row)].join(" ").toLowerCase();
    return search
      .toLowerCase()
      .split(/\s+/)
      .every((word) => text.includes(word));
  }

  function foldedBoard(name, size, rows) {
    if (!folds.has(name)) folds.set(name, new Fold(size, redraw, name));
    return rows.length > 0 && [board(folds.get(name).shown(rows)), folds.get(name).button(rows)];
  }

  /** The ranked come first, since a few lucky votes give a provisional rating above them all. */
  function group([name, rows]) {
    const [ranked, unranked] = [rows.filter((row) => row.rank != null), rows.filter((row) => row.rank == null)];
    const least = condition.data?.min_battles;
    const rule = least != null && `A rating is provisional below ${plural(least, "battle")}, and has no rank.`;
    const apart = h("h3", "Without a rank", h("span.wide.muted", ", on an axis of their own"));
    return h(
      "div.board",
      { key: name },
      card(
        name === MAIN ? "Ranking" : `Separate group, ${name}`,
        h("small", `${whole(ranked.length)} of ${plural(rows.length, "model")} ranked, with 95% intervals`),
        name !== MAIN && h("p.muted", "These never met the main group, so their ratings compare only with each other."),
        foldedBoard(`${name} ranked`, 25, ranked),
        unranked.length > 0 && h("div.unranked", ranked.length > 0 && apart, h("small", rule)),
        foldedBoard(`${name} unranked`, ranked.length ? 10 : 25, unranked),
      ),
    );
  }

  function content() {
    if (standings.failure?.code === "no_database") {
      return empty("No battles database", h("p", `Ratings need one, since ${standings.failure.message}`));
    }
    if (!standings.data) return !standings.failure && loading();
    const known = new Map(fleet.data?.rows.map((row) => [row.id, row]));
    const unfiltered = standings.data.map((each) => ({ ...known.get(each.submission_id), ...each }));
    const all = unfiltered.filter(matches);
    const unrated = all.filter((row) => row.celo_rating == null).sort(byId);
    const groups = Map.groupBy(
      all.filter((row) => row.celo_rating != null),
      (row) => row.ranking_group,
    );
    const [main, apart] = [groups.get(MAIN), [...groups].filter(([name]) => name !== MAIN)];
    return [
      hasVotes() ? all.length === 0 && h("p.muted", "No model matches this filter.") : noVotes(),
      main && [group([MAIN, main]), fleet.data && costCard(unfiltered.filter(isMain), recall("basis"), chooseBasis)],
      groupFold.shown(apart).map(group),
      groupFold.button(apart),
      unrated.length > 0 &&
        card(
          "Deployed, with no votes yet",
          null,
          h(
            "p.row",
            newFold.shown(unrated).map((row) => link(row.submission_id)),
          ),
          newFold.button(unrated),
        ),
    ];
  }

  const hasVotes = () => standings.data?.some((row) => row.num_battles);

  function heading() {
    const box = { type: "search", "aria-label": "Filter models", placeholder: "Filter by id or model", value: search };
    return h(
      "div.row.spread",
      h("div", h("h1", "Leaderboard"), hasVotes() && h("p.muted", "Bradley–Terry ratings from blind votes")),
      hasVotes() && h("input.search", { ...box, oninput: filter }),
    );
  }

  return {
    title: "Leaderboard",
    sources: { "The fleet": fleet, Ratings: standings },
    view: () => h("div.stack", heading(), content()),
  };
}

function noVotes() {
  return empty(
    "No votes yet",
    h(
      "p",
      prose(
        "Ratings come from blind votes between two models. Cast some here, or bring your own with `reconciler battles import FILE`.",
      ),
    ),
    h("a", { href: "/dashboard/battle" }, "Start a battle"),
  );
}

function board(rows) {
  const scale = linear(rows.flatMap((row) => [row.celo_low ?? row.celo_rating, row.celo_high ?? row.celo_rating]));
  const at = (value) => `${scale.at(value)}%`;
  const tick = (value) => h("text", { x: at(value), y: 11, "text-anchor": "middle" }, rating(value));
  const axis = [
    h("span.unseen", "95% interval"),
    h("svg", { width: "100%", height: 14, "aria-hidden": true }, scale.ticks.map(tick)),
  ];
  const interval = (row) =>
    h(
      "svg",
      { width: "100%", height: 20, role: "img", "aria-label": bounds(row) ?? "no interval" },
      scale.ticks.map((value) => h("line.grid", { x1: at(value), x2: at(value), y1: -18, y2: 38 })),
      h(
        "g",
        { class: row.ineligible_reason ? "quiet hollow" : "accent" },
        bounds(row) && h("line", { x1: at(row.celo_low), x2: at(row.celo_high), y1: 10, y2: 10 }),
        h("circle", { cx: at(row.celo_rating), cy: 10, r: 4.5 }),
      ),
    );
  const columns = [
    {
      title: [h("span.unseen", "Rank"), h("span", { "aria-hidden": true }, "#")],
      class: "rank",
      cell: (row) => row.rank ?? NONE,
    },
    { title: "Submission", class: "who", names: true, cell: who },
    {
      title: "Rating",
      class: "number",
      cell: (row) => [h("strong", rating(row.celo_rating)), h("small", bounds(row))],
    },
    { title: axis, class: "interval wide", cell: interval },
    { title: "Battles", class: "number wide", cell: (row) => whole(row.num_battles) },
    { title: "Wins", class: "number wide", cell: (row) => percent(row.win_ratio) },
    rows.some((row) => row.cost_per_day != null) && {
      title: "Cost a day",
      class: "number wide",
      cell: (row) => money(row.cost_per_day),
    },
  ];
  return table(columns.filter(Boolean), rows, (row) => row.submission_id);
}

function bounds({ celo_low, celo_high }) {
  return celo_low == null ? null : `${rating(celo_low)} to ${rating(celo_high)}`;
}

function notes(row) {
  const state = row.status == null ? "never deployed here" : row.reason?.startsWith("Retired") ? "retired" : row.status;
  const all = [row.name !== row.id && row.name, state !== "deployed" && state, whyUnranked(row), row.rating_note];
  return all.filter(Boolean);
}

function who(row) {
  return [
    row.status ? link(row.submission_id) : h("span.name", row.submission_id),
    h("small", notes(row).join(" · ")),
  ];
}
