// GPU use against the budget, and those who wait.

import { h } from "./dom.js";
import { money, whole } from "./format.js";
import { card, link, prose, when } from "./parts.js";

export function gpuCard({ gpus, rows }) {
  const { budget, queued } = gpus;
  const uses = [
    ["deployed", gpus.serving, "accent"],
    ["rolling out", gpus.rolling_out, "busy"],
    ["packing", gpus.packing, "calm"],
  ];
  const used = gpus.serving + gpus.rolling_out + gpus.packing;
  if (!used && budget == null) {
    const onCpu = rows.some((row) => row.promoted) && !rows.some((row) => row.promoted && row.gpus);
    return card("GPUs", null, h("p.muted", onCpu ? "None in use: no deployed model takes one." : "None in use."));
  }
  const scale = Math.max(used, budget ?? 0);
  const part = ([, count, tone]) =>
    count > 0 && h("span", { class: tone, style: { width: `${(100 * count) / scale}%` } });
  const key = ([name, count, tone]) => h("span.dot", { class: tone }, `${whole(count)} ${name}`);
  const left = budget != null && (used > budget ? `${whole(used - budget)} over` : `${whole(budget - used)} free`);
  return card(
    "GPUs",
    h("small", "counted at max_replicas"),
    h(
      "p.figure",
      whole(used),
      h("span", budget == null ? " in use, with no budget set" : ` of ${whole(budget)} in use`),
    ),
    h("div.meter", { "aria-hidden": true }, uses.map(part)),
    h("p.row", uses.map(key), left && h("span.muted", left)),
    h("p.muted", queued > 0 && `The queue asks for ${whole(queued)} more. `, cost(rows)),
  );
}

function cost(rows) {
  const paid = rows.filter((row) => row.promoted && row.gpus && !["asleep", "no room"].includes(row.state));
  if (!paid.length || paid.some((row) => row.cost_per_day == null)) return null;
  const total = paid.reduce((sum, row) => sum + row.cost_per_day, 0);
  return `What is deployed and not asleep costs ${money(total)} a day, before autoscaling.`;
}

export function queueCard(queue, fold) {
  const place = (each, index) => {
    const hasTurn = each.reason !== "OverGpuBudget";
    return h(
      "li",
      { key: each.id },
      h("span.place", { class: hasTurn ? null : "wrong", "aria-hidden": true }, hasTurn ? index + 1 : "!"),
      h("span", link(each.id)),
      h("small", "queued ", when(each.since)),
      h("p", prose(each.message)),
    );
  };
  return card(
    "Queue",
    queue.length > 0 && h("small", `${whole(queue.length)} waiting`),
    queue.length ? h("ol.queue", fold.shown(queue).map(place)) : h("p.muted", "Nothing is waiting."),
    fold.button(queue),
  );
}
