// The fleet's routes: where each sends its traffic now, and why it is not where its file asks.

import { h } from "./dom.js";
import { NONE } from "./format.js";
import { badge, card, link, prose, table, telling, when } from "./parts.js";

const COLUMNS = [
  { title: "Route", names: true, cell: (route) => route.name },
  { title: "Status", cell: (route) => [badge(route.status), h("small", telling(route.reason))] },
  { title: "Traffic", cell: traffic },
  { title: "Changed", class: "number wide", cell: (route) => when(route.timestamp) },
];

export function routesCard(routes) {
  return routes.length > 0 && card("Routes", null, table(COLUMNS, routes, (route) => route.name));
}

function traffic({ weights, reason, message }) {
  const shares = Object.entries(weights).map(([id, share]) => h("div", link(id), ` ${Number(share.toPrecision(4))}%`));
  const why = reason !== "Deployed" && message.replace(/ ?Its traffic goes to .*?\.(?= |$)/, "");
  return [shares.length ? shares : NONE, why && h("small.text", prose(why))];
}
