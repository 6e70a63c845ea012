// An evaluation's score, and the cases that were failed. A lost case has the baseline's reply beside its own.

import { h } from "./dom.js";
import { whole } from "./format.js";
import { card } from "./parts.js";

export function evaluationCard({ eval: figures, status, message }, fold) {
  if (!figures) return null;
  const { cases, passed, summary, warning, failures = [] } = figures;
  const missing = cases - passed - failures.length;
  return card(
    "Evaluation",
    h("small", `${whole(passed)} of ${whole(cases)} passed`),
    !(status === "failed" && message.startsWith(summary)) && h("p", summary),
    warning && h("p.muted", warning),
    failures.length > 0 && h("ol.cases", fold.shown(failures).map(failedCase)),
    fold.button(failures),
    failures.length > 0 && missing > 0 && h("small", `${whole(missing)} more failed, which the record does not keep.`),
  );
}

function failedCase({ id, input, check, reply, baseline_reply }) {
  const isLost = baseline_reply != null;
  const quote = (tone, title, text) =>
    h("div.quote", { class: tone }, h("small", title), text ? h("p.text", text) : h("p.muted", "(an empty reply)"));
  return h(
    "li",
    h("div.row", h("h3", id), h("span.badge", { class: isLost ? "bad" : "quiet" }, isLost ? "lost" : "failed")),
    h("p.text", input),
    h("p.text.muted", `Expected: ${check}`),
    h("div.quotes", quote("bad", "Its reply", reply), isLost && quote("good", "The baseline's reply", baseline_reply)),
  );
}
