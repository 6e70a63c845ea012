// The stages of a submission's latest rollout, each as long as it took.

import { h } from "./dom.js";
import { duration } from "./format.js";
import { card } from "./parts.js";

const STAGES = ["resolve", "pack", "deploy", "gate", "promote"];
const WAITS = /^(WaitingFor|OverGpuBudget|OverQuota|Unschedulable)/;
// The reason that a record has as each stage begins.
const BEGINS = { resolve: "Resolving", pack: "Packing", deploy: "Starting", gate: "Gating" };

/** `transitions` is the submission's history, newest first. */
export function timelineCard(record, transitions = []) {
  const { status, stage } = record;
  const timings = { ...failedFor(record, transitions), ...record.timings };
  const total = Object.values(timings).reduce((sum, seconds) => sum + seconds, 0);
  if (stage === "stop" || ["inactive", "torndown"].includes(status)) {
    return card("Stages", null, h("p.muted", "No rollout is under way. The history lists any earlier ones."));
  }
  const stages = stage === "validate" ? [stage, ...STAGES] : STAGES;
  const reached = stage ? stages.indexOf(stage) : status === "pending" ? -1 : stages.length;
  // The stage that has not ended has no length yet, and gets the end of the track.
  const isOpen = stage != null && timings[stage] == null;
  const room = !isOpen ? 100 : total ? 80 : 0;
  let start = 0;

  const item = (name, index) => {
    const [tone, words] = standing({ ...record, timings }, name, index - reached);
    const open = index === reached && isOpen;
    const width = open ? 100 - start : (room * (timings[name] ?? 0)) / (total || 1);
    const style = { marginLeft: `min(${start}%, 100% - 4px)`, width: `${width}%` };
    if (index <= reached) start += width;
    return h(
      "li",
      { key: name, class: tone, "aria-current": index === reached ? "step" : null },
      h("span.dot", name),
      h("div.track", { "aria-hidden": true }, tone !== "quiet" && h("span", { class: open && "open", style })),
      h("span.number", { class: tone === "quiet" && "muted" }, words),
    );
  };
  return card("Stages", total > 0 && h("small", `${duration(total)} of work`), h("ol.stages", stages.map(item)));
}

/** A record times only the jobs and servers that succeed, so the history tells how long a failed one was tried. */
function failedFor({ status, stage, source_commit, timestamp }, transitions) {
  const [failure, ...earlier] = transitions;
  if (status !== "failed" || failure?.status !== "failed") return {};
  const end = earlier.findIndex((each) => each.status !== "pending" || each.source_commit !== source_commit);
  const began = earlier.slice(0, end < 0 ? undefined : end).find((each) => each.reason === BEGINS[stage]);
  const seconds = began && (Date.parse(timestamp) - Date.parse(began.timestamp)) / 1000;
  return seconds > 0 ? { [stage]: seconds } : {};
}

function standing({ status, reason, timings, artifact }, name, ahead) {
  const took = timings[name] && duration(timings[name]);
  // A template that does not render fails the deploy stage before anything is packed.
  const isSkipped = name === "pack" && status === "failed" && ahead === -1 && !took && !artifact;
  if (ahead > 0 || isSkipped) return ["quiet", "not reached"];
  if (ahead < 0) return ["good", took || "done"];
  if (status === "failed") return ["bad", took ? ["failed after ", h("span.unbroken", took)] : "failed"];
  return ["busy", WAITS.test(reason) ? "waiting" : "running"];
}
