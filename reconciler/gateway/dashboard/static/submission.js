// One submission: where it stands, why, and how it got there.

import { h } from "./dom.js";
import { NONE, bytes, duration, money, percent, plural, rating, rough, utc, whole } from "./format.js";
import { latencyCard, throughputCard } from "./measures.js";
import { Fold, badge, card, empty, link, loading, prose, table, telling, when, whyUnranked } from "./parts.js";
import { Source } from "./sources.js";
import { timelineCard } from "./timeline.js";

export function submissionPage({ id, redraw }) {
  const path = `submissions/${encodeURIComponent(id)}`;
  const [submission, history, standings] = [path, `${path}/history`, "standings"].map((each) => new Source(each));
  const fold = new Fold(10, redraw);

  function view() {
    if (submission.failure?.code === "model_not_found") {
      const back = h("a", { href: "/dashboard" }, "See the fleet");
      return h(
        "div.stack",
        h("h1", id),
        empty("No such submission", h("p", "No file and no record has this id."), back),
      );
    }
    if (!submission.data) return h("div.stack", h("h1", id), !submission.failure && loading());
    const { record, row, latency_limits, profile } = submission.data;
    const standing = standings.data?.find((each) => each.submission_id === id) ?? record;
    const about = [record.model_name !== id && record.model_name, row.model_repo, row.sleep].filter(Boolean).join(" · ");
    return h(
      "div.stack",
      h("div", h("div.row", h("h1", id), badge(record.status)), h("p.muted", about)),
      cause(record, row),
      setbacks(record),
      stillServing(record),
      tiles(record, row, standing),
      h("div.pair", timelineCard(record), factsCard(submission.data)),
      h("div.pair", latencyCard(record, latency_limits), throughputCard(record, profile)),
      historyCard(history, fold),
    );
  }

  return { title: id, view, sources: { "The submission": submission, "Its history": history, Ratings: standings } };
}

function cause(record, row) {
  if (record.reason === "Deployed" && record.timestamp) return null;
  const [message, ...log] = record.message.split("\nThe log ends:\n");
  const title =
    record.status === "failed" && record.stage ? `Failed at ${record.stage}: ${record.reason}` : record.reason;
  return h(
    "section.notice",
    { class: record.unhealthy ? "bad" : record.status, "aria-label": "Cause" },
    h("div.row.spread", h("h2", title), record.timestamp && h("small", when(record.timestamp))),
    h("p.text", prose(message)),
    log.length > 0 && [h("small", "The log ends:"), h("pre", log.join("\n").replace(/^ {2}/gm, ""))],
    record.status === "failed" &&
      row.serving &&
      !record.unhealthy &&
      h("p", "The revision before still takes traffic."),
  );
}

/** The rest of the page is about what the file asks for. */
function stillServing({ status, serving, model_repo }) {
  if (status === "deployed" || !serving?.model_repo) return null;
  const facts = [
    ["Model", serving.model_repo],
    ["Revision", commit(serving.revision)],
    ["Weights", weights(serving.quantization)],
    ["Source commit", commit(serving.source_commit)],
  ];
  const update = `The figures below are of the update${model_repo ? ` to ${model_repo}` : ""}, which takes no traffic.`;
  return card("What takes traffic", null, factList(facts), h("p.muted", update));
}

const commit = (sha) => sha && h("code", { title: sha }, sha.slice(0, 12));
const weights = (quantization) => (quantization === "none" ? "as published" : quantization);

function factList(facts) {
  return h(
    "dl.facts",
    facts.map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );
}

function setbacks(record) {
  const all = [
    ["The revision that takes traffic is unhealthy.", record.reason !== "Unhealthy" && record.unhealthy],
    ["It has no safety score.", record.safety_error],
    ["It is not published yet.", record.artifact?.publish_error],
  ];
  return all.map(([title, text]) => text && h("div.notice.busy", h("strong", title), h("p.text", prose(text))));
}

function tiles(record, row, standing) {
  const tile = (title, figure, unit, ...notes) =>
    h(
      "section.card",
      { "aria-label": title },
      h("small", title),
      h("p.figure", figure, unit && h("span", ` ${unit}`)),
      notes.map((note) => note && h("small", note)),
    );
  const { celo_rating, celo_low, celo_high, rank, ranking_group, num_battles, num_wins } = standing;
  const { 50: p50, 99: p99 } = record.stress?.percentiles ?? {};
  const shown = [
    celo_rating != null &&
      tile(
        "Rating",
        rating(celo_rating),
        rank && `rank ${rank}`,
        celo_low != null && `95%: ${rating(celo_low)} to ${rating(celo_high)}`,
        whyUnranked(standing),
        ranking_group !== "main" && "never met the main group",
        standing.rating_note,
      ),
    num_battles > 0 &&
      tile("Wins", percent(standing.win_ratio), null, `${whole(num_wins)} of ${plural(num_battles, "battle")}`),
    p50 != null && tile("Latency", duration(p50), "p50", `p99 ${duration(p99)}`),
    record.best_throughput != null &&
      tile("Throughput", rough(record.best_throughput), "requests/s", "within the latency limit"),
    row.serving &&
      row.cost_per_day != null &&
      tile(
        "Cost",
        money(row.cost_per_day),
        "a day",
        `${rough(row.gpus)} × ${row.gpu_kind}`,
        row.shared_with > 0 && `its part of a service that ${whole(row.shared_with + 1)} share`,
        row.sleep && "while awake",
      ),
  ];
  return shown.some(Boolean) && h("div.tiles", shown);
}

function factsCard({ record, replicas }) {
  const { artifact, fidelity, generation_params: params, family_friendly_score: safety } = record;
  const listed = (...items) => items.filter(Boolean).join(", ");
  const gpus = Object.entries(record.gpu_counts).map(([kind, count]) => `${count} × ${kind}`);
  const scale =
    replicas && (replicas[0] === replicas[1] ? plural(replicas[0], "replica") : `${replicas.join(" to ")} replicas`);
  const facts = [
    ["Developer", record.developer_uid],
    ["Model", listed(record.model_architecture, record.model_size, { classify: "classifier", embed: "embeddings" }[record.task])],
    ["Revision", commit(record.revision)],
    ["Weights", listed(weights(record.quantization), artifact && bytes(artifact.bytes))],
    ["Serving", listed(...gpus, scale)],
    [
      "Sampling",
      params &&
        !["classify", "embed"].includes(record.task) &&
        `temperature ${params.temperature}, top_p ${params.top_p}, best of ${params.best_of}`,
    ],
    ["Reward model", record.reward_model && link(record.reward_model)],
    [
      "Perplexity",
      fidelity && listed(rough(fidelity.perplexity), fidelity.ratio && `${rough(fidelity.ratio)} × its baseline's`),
    ],
    ["Cases", record.eval?.summary],
    ["On standby", record.standby && [commit(record.standby.revision), `, until ${utc(record.standby.until)}`]],
    ["Safe replies", safety != null && percent(safety)],
    ["Source commit", commit(record.source_commit)],
  ];
  return card("Details", null, factList(facts));
}

function historyCard({ data, failure }, fold) {
  if (!data) return card("History", null, failure ? h("p.muted", "It cannot be read now.") : loading());
  const { transitions, total } = data;
  const causedBy = ({ caused_by, subject, author, authors, reviewed_by }) =>
    caused_by
      ? [
          subject ?? "(no longer in the repository)",
          h("small", h("code", caused_by.slice(0, 10)), " ", author),
          authors.some((each) => each !== author) && h("small", `written by ${authors.join(", ")}`),
          reviewed_by.length > 0 && h("small", `reviewed by ${reviewed_by.join(", ")}`),
        ]
      : NONE;
  const columns = [
    { title: "When", cell: (each) => [when(each.timestamp), h("small.wide", utc(each.timestamp))] },
    { title: "Became", cell: (each) => [badge(each.status), h("small", telling(each.reason))] },
    { title: "Caused by", cell: causedBy },
  ];
  return card(
    "History",
    total > transitions.length && h("small", `the latest ${transitions.length} of ${whole(total)}`),
    total ? table(columns, fold.shown(transitions), (each) => each.commit) : h("p.muted", "Nothing is recorded yet."),
    fold.button(transitions),
  );
}
