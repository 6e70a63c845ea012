// One submission: whether it answers, which revision is promoted, what became of an update, and how it got there.

import { h } from "./dom.js";
import { evaluationCard } from "./evaluation.js";
import { NONE, utc, whole } from "./format.js";
import { latencyCard, throughputCard } from "./measures.js";
import { Fold, availability, badge, card, commit, empty, loading, prose, table, telling, when } from "./parts.js";
import { factsCard, tiles } from "./revision.js";
import { Source } from "./sources.js";
import { timelineCard } from "./timeline.js";
import { workloadCard } from "./workloads.js";

const HEADINGS = {
  serving: "What is serving",
  down: "What is deployed, and does not answer",
  asleep: "What is deployed, and asleep",
  "no room": "What is deployed, and asleep",
};

export function submissionPage({ id, redraw }) {
  const path = `submissions/${encodeURIComponent(id)}`;
  const [submission, history, standings] = [path, `${path}/history`, "standings"].map((each) => new Source(each));
  const [historyFold, caseFold, promotedCaseFold] = [10, 5, 2].map((size) => new Fold(size, redraw));

  /** The rollout of the file as the loop last saw it, where that is not what is promoted. */
  function attempt({ record, row }) {
    if (row.reason === "CommitNotSeen") return null;
    if (record.stage === "validate") return timelineCard(record);
    return [
      h("div.pair", timelineCard(record, history.data?.transitions), factsCard(record)),
      evaluationCard(record, caseFold),
      record.stress && latencyCard(record),
    ];
  }

  function promoted({ promoted: revision, record, row, workload, routes }, standing) {
    // A restart of the promoted revision has stages too.
    const [stages, earlier] = [record.status === "deployed" ? revision : record, history.data?.transitions];
    return [
      tiles(revision, row, standing),
      h("div.trio", factsCard(revision), workloadCard(workload, routes), !row.updating && timelineCard(stages, earlier)),
      evaluationCard(revision, promotedCaseFold),
      h("div.pair", latencyCard(revision), throughputCard(revision)),
    ];
  }

  function content(data) {
    const { record, row } = data;
    const standing = standings.data?.find((each) => each.submission_id === id) ?? record;
    if (!data.promoted) return [cause(data), tiles({}, row, standing), attempt(data)];
    if (!row.updating) return [cause(data), promoted(data, standing)];
    const part = (title, ...parts) => h("section.stack.part", { "aria-label": title }, h("h2", title), ...parts);
    const update = record.status === "failed" ? "The update that failed" : "The update under way";
    return [
      row.reason !== "CommitNotSeen" && part(update, cause(data), attempt(data)),
      part(HEADINGS[row.state] ?? "What is deployed", promoted(data, standing)),
    ];
  }

  function view() {
    if (submission.failure?.code === "model_not_found") {
      const back = h("a", { href: "/dashboard" }, "See the fleet");
      return h(
        "div.stack",
        h("h1", id),
        empty("No such submission", h("p", "No file and no record has this id."), back),
      );
    }
    const { data } = submission;
    if (!data) return h("div.stack", h("h1", id), !submission.failure && loading());
    const name = data.record.model_name !== id && data.record.model_name;
    return h(
      "div.stack",
      h("div", h("div.row", h("h1", id), badge(data.row.status)), name && h("p.muted", name)),
      now(data),
      unseen(data),
      setbacks(data.record),
      content(data),
      historyCard(history, historyFold),
    );
  }

  return { title: id, view, sources: { "The submission": submission, "Its history": history, Ratings: standings } };
}

/** What a request gets at this moment, and from which revision. */
function now({ row, promoted }) {
  const outcomes = {
    down: "Requests for it fail.",
    asleep: "A request wakes it.",
    waking: "Requests wait for it.",
    "no room": "Requests are refused until there is room to wake it.",
  };
  const source = promoted?.source_commit && [", from commit ", commit(promoted.source_commit)];
  const revision = promoted && [
    h("strong", promoted.model_repo),
    promoted.revision && [" at ", commit(promoted.revision)],
    source,
    row.updating && ". This is the revision before the update.",
  ];
  const said = [row.why, outcomes[row.state]].filter(Boolean).join(" ");
  return h(
    "section.card.now",
    { "aria-label": "Now" },
    row.state ? availability(row.state) : h("span.dot.state.quiet", "not serving"),
    h("div", h("p", revision ?? "No revision of it is deployed."), said && h("p.text.muted", prose(said))),
  );
}

function unseen({ row, record, file }) {
  if (!row.unseen) return null;
  const change = file.exists ? "Its file has changed" : "Its file was deleted";
  const earlier = row.reason === "CommitNotSeen";
  return h(
    "section.notice.busy",
    { "aria-label": "Commit not seen" },
    h("h2", "The loop has not seen the latest commit"),
    h("p", prose(`${change} since it was recorded. If no loop is running, \`reconciler sync\` takes it up.`)),
    file.findings && [h("p", "The file is invalid now:"), h("pre", file.findings)],
    earlier && h("details", h("summary", "How the earlier commit failed"), h("pre", `${record.reason}: ${record.message}`)),
  );
}

function cause({ record, row }) {
  if ((record.reason === "Deployed" && record.timestamp) || row.reason === "CommitNotSeen") return null;
  const [said, ...log] = record.message.split("\nThe log ends:\n");
  // The evaluation's card has the cases that the message goes on to list.
  const message = ["Regressed", "ScoreTooLow"].includes(record.reason) && record.eval ? withoutCases(said) : said;
  const title =
    record.status === "failed" && record.stage ? `Failed at ${record.stage}: ${record.reason}` : record.reason;
  return h(
    "section.notice",
    { class: record.unhealthy ? "bad" : record.status, "aria-label": "Cause" },
    h("div.row.spread", h("h2", title), record.timestamp && h("small", when(record.timestamp))),
    h("p.text", prose(message)),
    log.length > 0 && [h("small", "The log ends:"), h("pre", log.join("\n").replace(/^ {2}/gm, ""))],
  );
}

const withoutCases = (message) => message.replace(/\n.*\n {2}expected: [^]*/, "");

function setbacks(record) {
  const all = [
    ["The deployed revision is unhealthy.", record.reason !== "Unhealthy" && record.unhealthy],
    ["It has no safety score.", record.safety_error],
    ["It is not published yet.", record.artifact?.publish_error],
  ];
  return all.map(([title, text]) => text && h("div.notice.busy", h("strong", title), h("p.text", prose(text))));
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
