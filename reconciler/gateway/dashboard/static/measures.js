// What was measured of a submission: the stress gate's latencies, and the profile's throughput.

import { linear, logarithmic, plot } from "./charts.js";
import { h } from "./dom.js";
import { duration, plural, rough, whole } from "./format.js";
import { card, prose, table } from "./parts.js";

export function latencyCard({ stress, limits }) {
  const title = "Latency percentiles";
  const points = Object.entries(stress?.percentiles ?? {}).map(([rank, seconds]) => [Number(rank), seconds]);
  if (!points.length) return card(title, null, h("p.muted", "The stress gate measures them once the model answers."));
  const slowest = Math.max(...points.map(([, seconds]) => seconds));
  // A limit far above would flatten the curve.
  const near = Object.entries(limits ?? {}).filter(([, limit]) => limit != null && limit < 2 * slowest);
  const x = { ...linear([0, 100], 5), title: "percentile", format: whole };
  const y = { ...linear([0, slowest, ...near.map(([, limit]) => limit)]), title: "seconds", format: rough };
  const words = ([rank, seconds]) => `p${rank} ${duration(seconds)}`;
  const named = points.filter(([rank]) => rank === 50 || rank === 99);
  const chart = plot({ x, y, summary: `Latency by percentile: ${named.map(words).join(", ")}` }, (draw) => [
    near.map(([rank, limit]) => h("g.bad", draw.level("guide", limit), draw.label([0, limit], `limit for p${rank}`))),
    h(
      "g.accent",
      draw.path("trace", points),
      points.map((point) => draw.dot(point, words(point))),
    ),
    named.map((point) => draw.label(point, words(point))),
  ]);
  const columns = [
    { title: "Percentile", cell: ([rank]) => `p${rank}` },
    { title: "Latency", class: "number", cell: ([, seconds]) => duration(seconds) },
  ];
  const aside = h("small", `${plural(stress.requests, "request")}, ${whole(stress.failed)} failed`);
  return card(title, aside, chart, asTable(columns, points));
}

export function throughputCard({ latencies, best_throughput, profile_error, profile: isAskedFor }) {
  const title = "Throughput by batch size";
  if (!latencies.length) {
    const advice = isAskedFor
      ? "It is measured once the model is deployed."
      : "Set `profile: true` in its file to measure it.";
    return card(title, null, h("p.muted.text", prose(profile_error ?? advice)));
  }
  const point = (each) => [each.batch_size, each.throughput];
  const words = (each) =>
    `${rough(each.throughput)} requests/s at ${each.batch_size}, p50 ${duration(each.latency_p50)}`;
  const x = {
    ...logarithmic(
      latencies.map((each) => each.batch_size),
      2,
    ),
    title: "requests in flight",
    format: whole,
  };
  const y = { ...linear([0, ...latencies.map((each) => each.throughput)]), title: "requests a second", format: rough };
  const best = latencies.find((each) => each.throughput === best_throughput);
  const chart = plot({ x, y, summary: `${title}${best ? `. The best is ${words(best)}` : ""}` }, (draw) => [
    h(
      "g.accent",
      draw.path("trace", latencies.map(point)),
      latencies.map((each) => draw.dot(point(each), words(each))),
    ),
    best && h("g.good", draw.dot(point(best), words(best), 6), draw.label(point(best), "best within the limit")),
  ]);
  const columns = [
    { title: "In flight", cell: (each) => each.batch_size },
    { title: "Requests/s", class: "number", cell: (each) => rough(each.throughput) },
    { title: "Tokens/s", class: "number wide", cell: (each) => whole(each.tokens_per_second) },
    { title: "First token", class: "number wide", cell: (each) => duration(each.time_to_first_token) },
    { title: "p50", class: "number", cell: (each) => duration(each.latency_p50) },
    { title: "p90", class: "number", cell: (each) => duration(each.latency_p90) },
  ];
  const aside = !best && h("small", "none is within the latency limit");
  return card(title, aside, chart, asTable(columns, latencies));
}

const asTable = (columns, rows) => h("details", h("summary", "As a table"), table(columns, rows));
