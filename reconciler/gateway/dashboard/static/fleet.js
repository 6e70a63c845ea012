// The fleet by status, with a filter that lives in the page's address.

import { gpuCard, queueCard } from "./capacity.js";
import { h } from "./dom.js";
import { NONE, duration, plural, rating, rough, whole } from "./format.js";
import { Fold, availability, badge, byName, card, choices, empty, link, loading } from "./parts.js";
import { stateWords, table, telling, when, whyUnranked } from "./parts.js";
import { routesCard } from "./routes.js";
import { Source } from "./sources.js";
import { workloadsCard } from "./workloads.js";

const STATUSES = ["failed", "pending", "deployed", "inactive", "torndown"];
const STATES = ["down", "no room", "waking", "checking", "serving", "asleep"];

// Each is sorted by `by`, with the largest first if that is what people look for.
const COLUMNS = [
  { title: "Submission", names: true, by: (row) => row.id, cell: (row) => [link(row.id), h("small", about(row))] },
  { title: "Status", by: (row) => (needsCare(row) ? -1 : STATUSES.indexOf(row.status)), cell: status },
  { title: "Server", class: "wide", by: (row) => row.state && STATES.indexOf(row.state), cell: server },
  { title: "Size", class: "number wide", by: (row) => row.parameters, largest: true, cell: size },
  { title: "GPUs", class: "number wide", by: (row) => row.gpus_held || null, largest: true, cell: gpus },
  { title: "Latency p50", class: "number wide", by: (row) => row.p50, cell: (row) => duration(row.p50) },
  { title: "Rating", class: "number", by: (row) => row.celo_rating, largest: true, cell: rated },
  {
    title: "Changed",
    class: "number wide",
    by: (r) => r.timestamp || null,
    largest: true,
    cell: (r) => when(r.timestamp),
  },
];

export function fleetPage({ condition, redraw }) {
  const [fleet, standings] = [new Source("fleet"), new Source("standings")];
  const [rowFold, queueFold] = [new Fold(100, redraw), new Fold(3, redraw)];
  const [routeFold, workloadFold] = [new Fold(5, redraw), new Fold(3, redraw)];
  const query = new URLSearchParams(location.search);
  const firstSearch = query.get("q");

  function set(values) {
    for (const [name, value] of Object.entries(values)) value ? query.set(name, value) : query.delete(name);
    history.replaceState(history.state, "", query.size ? `?${query}` : location.pathname);
    redraw();
  }

  function sortable(rows) {
    const chosen = COLUMNS.find((column) => column.title === query.get("sort")) ?? COLUMNS[1];
    const descends = Boolean(chosen.largest) !== query.has("reverse");
    const sorted = rows.toSorted((a, b) => compare(chosen.by(a), chosen.by(b), descends ? -1 : 1));
    const columns = COLUMNS.map((column) => {
      const onclick = () => set({ sort: column.title, reverse: column === chosen && !query.has("reverse") && "1" });
      const sort = column !== chosen ? null : descends ? "descending" : "ascending";
      return { ...column, sort, title: h("button.plain", { onclick }, column.title) };
    });
    return table(columns, rowFold.shown(sorted), (row) => row.id);
  }

  function submissions(all) {
    const words = (query.get("q") ?? "").toLowerCase().split(/\s+/);
    const found = all.filter((row) => words.every((word) => searchable(row).includes(word)));
    const chosen = STATUSES.find((name) => name === query.get("status")) ?? "";
    const having = (name) => found.filter((row) => !name || row.status === name);
    const count = (name) => h("span.muted", ` ${whole(having(name).length)}`);
    const options = STATUSES.map((name) => [name, [h("span.dot", { class: name }, name), count(name)]]);
    const search = h("input.search", {
      type: "search",
      "aria-label": "Filter submissions",
      placeholder: "Filter by id, model, status or reason",
      value: firstSearch,
      oninput: (event) => set({ q: event.target.value }),
    });
    const rows = having(chosen);
    return card(
      "Submissions",
      null,
      h(
        "div.row.spread",
        choices("Status", [["", ["all", count("")]], ...options], chosen, (status) => set({ status })),
        search,
      ),
      h("p.unseen", { role: "status" }, query.size > 0 && `${plural(rows.length, "submission")} shown`),
      rows.length ? sortable(rows) : h("p.muted", "No submission matches this filter."),
      rowFold.button(rows),
    );
  }

  function content() {
    if (!fleet.data) return !fleet.failure && loading();
    if (!fleet.data.rows.length) return condition.data && !condition.data.failing.git && nothingYet();
    // A record's rating is only written now and then, so it stands in only while the database is down.
    const live = new Map(standings.data?.map((each) => [each.submission_id, each]));
    const rows = fleet.data.rows.map((row) => {
      const { celo_rating, ineligible_reason } = live.get(row.id) ?? row;
      return { ...row, celo_rating, ineligible_reason };
    });
    const capacity = h("div.pair", gpuCard(fleet.data), queueCard(fleet.data.queue, queueFold));
    const { routes, workloads } = fleet.data;
    return [capacity, routesCard(routes, routeFold), workloadsCard(workloads, workloadFold), submissions(rows)];
  }

  function summary() {
    const rows = fleet.data?.rows ?? [];
    if (!rows.length || !condition.data) return null;
    const count = (...states) => rows.filter((row) => states.includes(row.state)).length;
    const serving = `${whole(count("serving"))} of ${plural(rows.length, "submission")} serving`;
    const others = [
      [count("down"), "down"],
      [count("asleep", "no room"), "asleep"],
      [count("waking"), "waking"],
      [count("checking"), "being checked"],
    ].map(([number, words]) => number > 0 && ` · ${whole(number)} ${words}`);
    // Once the gateway cannot be read, nothing is known to serve.
    return h("p.muted", fleet.failure && "When last read: ", `${serving} ${condition.data.location}`, others);
  }

  return {
    title: "Fleet",
    sources: { "The fleet": fleet, Ratings: standings },
    view: () => h("div.stack", h("div.row.spread", h("h1", "Fleet"), summary()), content()),
  };
}

function nothingYet() {
  return empty(
    "No submissions yet",
    h("p", "A submission is one YAML file in the fleet's repository. Commit one, and it appears here."),
    h(
      "pre",
      'reconciler new HuggingFaceTB/SmolLM2-135M-Instruct\ngit add submissions && git commit -m "Add a model"\nreconciler sync',
    ),
  );
}

/** What has no value comes last, either way. */
function compare(a, b, direction) {
  if (a == null || b == null) return (a == null) - (b == null);
  return direction * (typeof a === "string" ? byName(a, b) : a - b);
}

function searchable(row) {
  const model = [row.id, row.name, row.model_repo, row.developer_uid, row.model_size, row.quantization, row.gpu_kind];
  const standing = [row.status, row.stage, row.reason, stateWords(row.state), ...notes(row), whyUnranked(row)];
  return [...model, ...standing].filter(Boolean).join(" ").toLowerCase();
}

function needsCare(row) {
  return row.unhealthy || row.state === "down";
}

function about(row) {
  return [row.name !== row.id && row.name, row.model_repo].filter(Boolean).join(" · ");
}

function notes(row) {
  return [
    row.unhealthy && row.reason !== "Unhealthy" && "unhealthy",
    row.unseen && row.reason !== "CommitNotSeen" && "newer commit not seen",
  ];
}

function status(row) {
  return [
    badge(row.status),
    h("small", { class: row.unhealthy && "wrong" }, telling(row.reason)),
    notes(row).map((note) => note && h("small", note)),
    row.state && h("div.narrow", server(row)),
  ];
}

function server(row) {
  return [availability(row.state), row.updating && h("small", "previous revision")];
}

function size(row) {
  return [row.model_size ?? NONE, row.quantization !== "none" && h("small", row.quantization)];
}

function gpus(row) {
  const shared = row.shared_with > 0 && h("small", `shared with ${whole(row.shared_with)}`);
  return row.gpus_held ? [rough(row.gpus_held), h("small", row.gpu_kind), shared] : NONE;
}

function rated(row) {
  return [rating(row.celo_rating), h("small", whyUnranked(row)?.split(":")[0])];
}
