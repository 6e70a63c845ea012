// The frame around every page: which page it is, whether its data is live, and signing out.

import { battlePage } from "./battle.js";
import { forgetConversation } from "./conversation.js";
import { h, render } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { leaderboardPage } from "./leaderboard.js";
import { outage, suspension, troubles } from "./notices.js";
import { Fold, empty } from "./parts.js";
import { returnToPlace } from "./place.js";
import { Source, post } from "./sources.js";
import { submissionPage } from "./submission.js";

const CLOCK_MS = 20_000;
const SIGN_OUT_PATIENCE_MS = 20_000;
const TABS = [
  ["Fleet", "/dashboard"],
  ["Leaderboard", "/dashboard/leaderboard"],
  ["Battle", "/dashboard/battle"],
];
const PAGES = [
  [/^\/dashboard$/, fleetPage],
  [/^\/dashboard\/submissions\/([^/]+)$/, submissionPage],
  [/^\/dashboard\/leaderboard$/, leaderboardPage],
  [/^\/dashboard\/battle$/, battlePage],
  [/^/, noSuchPage],
];

const path = decoded(location.pathname);
const [pattern, pageAtPath] = PAGES.find(([each]) => each.test(path));
const condition = new Source("condition");
// A page has a `title`, a `view`, and `sources`, each under the words for what it holds. It may ask to be told when it
// is `shown` and `left`, which happen more than once in a browser's back/forward cache.
const page = pageAtPath({ condition, redraw, id: path.match(pattern)[1] });
const sources = [condition, ...Object.values(page.sources)];
const outageFold = new Fold(3, redraw, "outage");
let signOutFailure = null;

/** An address that someone typed may have a `%` that escapes nothing. */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function noSuchPage() {
  const view = () => empty("No such page", h("a", { href: "/dashboard" }, "See the fleet"));
  return { title: "No such page", sources: {}, view };
}

function redraw() {
  const wrong = troubles(condition, page.sources);
  const notices = [stillSignedIn(), wrong, suspension(condition), outage(condition, outageFold)];
  document.title = `${page.title} · ${condition.data?.name ?? "reconciler"}`;
  render(document.body, [
    h("a.skip", { href: "#content" }, "Skip to content"),
    header(wrong.length > 0),
    h("main", { id: "content", tabindex: -1 }, h("div.troubles", { role: "status" }, notices), page.view()),
  ]);
  returnToPlace(sources.every((source) => source.data || source.failure));
}

function header(isStale) {
  const tab = ([name, href]) => h("a", { href, "aria-current": href === path ? "page" : null }, name);
  const [tone, state] = isStale ? ["busy", "Stale"] : condition.data ? ["good", "Live"] : ["quiet", "Connecting"];
  const icon = h("img", { src: "/dashboard/static/icon.svg", alt: "", width: 22, height: 22 });
  return h(
    "header.top",
    h(
      "div",
      h("div.brand", icon, "reconciler", h("span.muted", condition.data?.name)),
      h("nav", { "aria-label": "Pages" }, TABS.map(tab)),
      h(
        "div.corner.muted",
        h("span.dot", { class: tone }, state),
        condition.data?.keys && h("button.plain", { onclick: signOut }, "Sign out"),
      ),
    ),
  );
}

function stillSignedIn() {
  if (!signOutFailure) return null;
  const advice = ` ${signOutFailure.message} Try again, or clear this site's cookies.`;
  return h("div.notice.bad", { role: "alert" }, h("p", h("strong", "You are still signed in."), advice));
}

async function signOut() {
  try {
    await post("/dashboard/sign-out", {}, AbortSignal.timeout(SIGN_OUT_PATIENCE_MS));
  } catch (failure) {
    signOutFailure = failure.code === "invalid_api_key" ? null : failure;
    if (signOutFailure) return redraw();
  }
  page.left?.();
  forgetConversation();
  location.assign("/dashboard");
}

/** A page from the back/forward cache would go on showing the fleet to whoever comes after a sign-out. */
async function leaveIfSignedOut() {
  const response = await fetch(condition.url).catch(() => null);
  if (response?.status === 401) location.reload();
}

document.body.replaceChildren();
page.shown?.();
redraw();
for (const source of sources) source.follow(redraw);
setInterval(() => document.hidden || redraw(), CLOCK_MS);
addEventListener("resize", redraw); // a chart chooses its labels by its width
addEventListener("pagehide", () => page.left?.());
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  signOutFailure = null;
  page.shown?.();
  redraw();
  leaveIfSignedOut();
});
