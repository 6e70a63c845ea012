// One revision of a submission: its headline figures, and what it is made of.

import { h } from "./dom.js";
import { bytes, duration, money, percent, plural, rating, rough, utc, whole } from "./format.js";
import { card, commit, factList, link, whyUnranked } from "./parts.js";

export function tiles(record, row, standing) {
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
    row.promoted &&
      row.cost_per_day != null &&
      tile(
        "Cost",
        money(row.cost_per_day),
        "a day",
        `${rough(row.gpus)} × ${row.gpu_kind}`,
        row.shared_with > 0 && `its part of a workload that ${whole(row.shared_with + 1)} share`,
        ["asleep", "no room"].includes(row.state) && "while awake",
      ),
  ];
  return shown.some(Boolean) && h("div.tiles", shown);
}

export function factsCard(record) {
  const { artifact, fidelity, generation_params: params, family_friendly_score: safety } = record;
  const listed = (...items) => items.filter(Boolean).join(", ");
  const gpus = Object.entries(record.gpu_counts).map(([kind, count]) => `${count} × ${kind}`);
  const kind = { classify: "classifier", embed: "embeddings" }[record.task];
  const weights = record.quantization === "none" ? "as published" : record.quantization;
  const facts = [
    ["Model", record.model_repo],
    ["Revision", commit(record.revision)],
    ["Source commit", commit(record.source_commit)],
    ["Developer", record.developer_uid],
    ["Architecture", listed(record.model_architecture, record.model_size, kind)],
    ["Weights", listed(weights, artifact && bytes(artifact.bytes))],
    ["GPUs", gpus.length > 0 && `${listed(...gpus)} a replica`],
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
    ["On standby", record.standby && [commit(record.standby.revision), `, until ${utc(record.standby.until)}`]],
    ["Safe replies", safety != null && percent(safety)],
  ];
  return facts.some(([, value]) => value) && card("Details", null, factList(facts));
}
