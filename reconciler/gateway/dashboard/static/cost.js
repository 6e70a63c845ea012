// Rating against what a model costs or, where prices are missing, against the nearest thing that is known.

import { linear, logarithmic, plot } from "./charts.js";
import { h } from "./dom.js";
import { compact, plural, rating, rough } from "./format.js";
import { card, choices, prose } from "./parts.js";

const HEIGHT = 260;
const CROWD = 20;
const fromZero = (values) => linear([0, ...values], Math.min(5, Math.max(1, ...values)));
const BASES = [
  { field: "cost_per_day", name: "cost", title: "cost a day, before autoscaling", format: rough, scale: fromZero },
  { field: "gpus", name: "GPUs", title: "GPUs, before autoscaling", format: rough, scale: fromZero },
  {
    field: "parameters",
    name: "parameters",
    title: "parameters",
    format: compact,
    scale: (all) => logarithmic(all, 10),
  },
];

export function costCard(rated, chosen, choose) {
  // A few lucky votes give a rating that would beat every ranked model's, and stretch the axis.
  const ranked = rated.filter((row) => row.rank != null);
  const rows = ranked.length > 1 ? ranked : rated;
  const having = ({ field }) => rows.filter((row) => row[field] > 0);
  const bases = BASES.filter((each) => having(each).length > 0);
  if (!bases.length) {
    return card(
      "Rating against cost",
      null,
      h("p.muted", "None of these was deployed here, so their costs are unknown."),
    );
  }
  const basis = bases.find((each) => each.field === chosen) ?? bases[0];
  const shown = having(basis);
  const best = unbeaten(shown, basis.field);
  const notes = [
    bases[0] !== BASES[0] && `No GPU here has a \`price_per_hour\`, so the number of ${basis.name} stands in for cost.`,
    best.length > 1
      ? "The dashed line joins those that nothing cheaper beats."
      : `${best[0].submission_id} is rated highest, and nothing is cheaper.`,
    rows !== rated && rows.length < rated.length && "Only ranked models are drawn.",
    shown.length < rows.length &&
      `Not shown: ${plural(rows.length - shown.length, "model")} with no known ${basis.name}.`,
  ];
  return card(
    `Rating against ${basis.name}`,
    bases.length > 1 &&
      choices(
        "Measure of cost",
        bases.map((each) => [each.field, each.name]),
        basis.field,
        choose,
      ),
    scatter(shown, best, basis),
    h("small", prose(notes.filter(Boolean).join(" "))),
  );
}

function scatter(rows, best, basis) {
  const point = (row) => [row[basis.field], row.celo_rating];
  const hasWhisker = (row) => row.celo_low != null && rows.length <= CROWD;
  const ends = (row) => (hasWhisker(row) ? [row.celo_low, row.celo_high] : [row.celo_rating]);
  const x = { ...basis.scale(rows.map((row) => row[basis.field])), title: basis.title, format: basis.format };
  const y = { ...linear(rows.flatMap(ends)), title: "rating", format: rating };
  const words = (row) => `${row.submission_id}: ${rating(row.celo_rating)} at ${basis.format(row[basis.field])}`;
  const summary = `Rating against ${basis.title}. Nothing cheaper beats ${best.map(words).join("; ")}`;
  const named = spaced([...best.toReversed(), ...(rows.length <= CROWD ? rows : [])], (row) => {
    const [px, py] = point(row);
    return [x.at(px), y.at(py)];
  });
  return plot({ x, y, summary, height: HEIGHT }, (draw) => [
    h("g.accent", draw.path("guide", best.map(point))),
    rows.toReversed().map((row) =>
      h(
        "g",
        {
          key: row.submission_id,
          class: `${best.includes(row) ? "accent" : "quiet"} ${row.ineligible_reason ? "hollow" : ""}`,
        },
        hasWhisker(row) &&
          draw.path(
            "whisker",
            ends(row).map((end) => [row[basis.field], end]),
          ),
        draw.dot(point(row), words(row), rows.length > CROWD && !best.includes(row) ? 4 : 5),
      ),
    ),
    named.map((row) => draw.label(point(row), row.submission_id)),
  ]);
}

function unbeaten(rows, field) {
  const found = [];
  for (const row of rows.toSorted((a, b) => a[field] - b[field] || b.celo_rating - a.celo_rating)) {
    if (!found.length || row.celo_rating > found.at(-1).celo_rating) found.push(row);
  }
  return found;
}

/** Those whose labels, by a rough measure in pixels, do not cover an earlier one's. */
function spaced(rows, placeOf) {
  const width = Math.min(document.body.clientWidth, 1200) - 120;
  const boxes = [];
  return rows.filter((row) => {
    const [across, up] = placeOf(row);
    const length = 7 * row.submission_id.length + 10;
    const left = (across * width) / 100 - (across >= 50 ? length : 0);
    const box = { left, right: left + length, level: (up * HEIGHT) / 100 };
    const collides = (other) =>
      other.left < box.right && box.left < other.right && Math.abs(other.level - box.level) < 14;
    return box.left > -40 && box.right < width + 10 && !boxes.some(collides) && boxes.push(box);
  });
}
