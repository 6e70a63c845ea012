// What every page says at its top: which sources cannot be believed, and which models do not answer.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { link, prose, when } from "./parts.js";

// These are no trouble: a page that needs what is absent says so itself.
const ABSENT = ["model_not_found", "no_database"];
const FAILING = {
  git: "Git cannot be read",
  addresses: "What is serving cannot be read",
  settings: "The settings are invalid, so the loop changes nothing",
};

export function troubles(condition, sources) {
  const notice = (title, readAt, detail) =>
    h(
      "div.notice.busy",
      { key: title },
      h("p", h("strong", `${title}.`), readAt && [" This is what was read ", when(readAt), "."]),
      detail && h("p.text.muted", detail),
    );
  const { failure, readAt, data } = condition;
  if (failure?.code === "invalid_api_key") {
    return [
      notice("You are signed out", readAt, h("a", { href: location.pathname + location.search }, "Sign in again")),
    ];
  }
  if (failure)
    return [notice("The gateway does not answer", readAt, failure.code !== "unreachable" && failure.message)];
  const behind = Object.entries(data?.failing ?? {}).map(([source, message]) =>
    notice(FAILING[source], source === "git" && data.git_read_at, prose(message)),
  );
  const unread = Object.entries(sources)
    .filter(([, source]) => source.failure && !ABSENT.includes(source.failure.code))
    .map(([what, source]) => notice(`${what} cannot be read`, source.readAt, prose(source.failure.message)));
  return [...behind, ...unread];
}

export function suspension({ data }) {
  const advice = prose(" The loop changes nothing until `suspend` is taken out of `reconciler.yaml`.");
  return data?.suspended && h("div.notice.calm", h("p", h("strong", "The fleet is suspended."), advice));
}

/** The deployed models that do not answer, each with its cause. */
export function outage({ data }, fold) {
  if (!data?.down.length) return null;
  const title = h("strong", `Not answering now: ${plural(data.down.length, "deployed model")}.`);
  const advice = data.stopped > 0 && prose(" `reconciler sync` starts what is stopped.");
  const model = ({ id, why }) => h("p", { key: id }, link(id), h("span.muted", `: ${why}`));
  return h("div.notice.bad", h("p", title, advice), fold.shown(data.down).map(model), fold.button(data.down));
}
