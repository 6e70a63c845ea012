// Workloads: the servers that submissions run on, with their owners, their size and their sleep.

import { h } from "./dom.js";
import { plural, whole } from "./format.js";
import { availability, card, commit, factList, links, period, prose, table, when } from "./parts.js";
import { share } from "./routes.js";

const COLUMNS = [
  { title: "Workload", class: "lead", names: true, cell: (each) => [each.model_repo, h("small", each.name)] },
  { title: "Server", cell: (each) => [availability(each.state), h("small", each.since && ["since ", when(each.since)])] },
  { title: "Owners", class: "long", cell: (each) => [links(each.owners, 4), h("small", kind(each))] },
  { title: "Replicas", class: "number wide", cell: (each) => [replicas(each), h("small", gpus(each))] },
];

export function workloadsCard(workloads, fold) {
  const aside = h("small", "those that are shared or may sleep");
  const rows = table(COLUMNS, fold.shown(workloads), (each) => each.name);
  return workloads.length > 0 && card("Workloads", aside, h("div.stacks", rows), fold.button(workloads));
}

/** A submission's workload. `routes` are pairs of a route's name and the submission's share of its traffic. */
export function workloadCard(workload, routes) {
  const { name, has_adapters, model_repo, revision, owners, idle_seconds, since, state, why } = workload;
  const many = h("details", h("summary", plural(owners.length, "submission")), links(owners));
  return card(
    "Workload",
    null,
    factList([
      ["Name", h("code", name)],
      ["Server", [availability(state), since && [" ", h("small", "since ", when(since))], why && h("p.muted", prose(why))]],
      ["Base model", has_adapters && [model_repo, " at ", commit(revision)]],
      [has_adapters ? "Adapters" : "Owners", owners.length > 8 ? many : owners.length > 1 && links(owners)],
      ["Replicas", replicas(workload)],
      ["Sleeps", idle_seconds != null && `after ${period(idle_seconds)} without a request`],
      ["Routes", routes.length > 0 && routes.map(([route, percent]) => h("div", `${route}: ${share(percent)}`))],
    ]),
  );
}

function kind({ has_adapters, owners }) {
  return has_adapters ? `${plural(owners.length, "adapter")} of this base` : owners.length > 1 && "share these weights";
}

function replicas({ replicas: [least, most] }) {
  return least >= most ? whole(least) : `${whole(least)} to ${whole(most)}`;
}

function gpus(workload) {
  return Object.entries(workload.gpus).map(([name, count]) => `${count} × ${name} each`);
}
