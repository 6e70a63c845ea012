// The battle page's chat: its state, its requests to the gateway, and its copy in the tab's session storage.
// That copy is the truth. One tab may hold several battle pages in its back/forward cache, so a page stops its
// request when it is left, and reads the copy again when it is shown.

import { post } from "./sources.js";

export const SIDES = ["a", "b"];
const KEPT_AS = "conversation";
const VOTE_PATIENCE_MS = 20_000;
const INTERRUPTED = { message: "The page was left before the replies came. Your message is below. Send it again." };

export const forgetConversation = () => sessionStorage.removeItem(KEPT_AS);

export class Conversation {
  /** A turn gains `text`, the battle's `id` and `replies`, the side `chosen`, and the vote's `winner` and `models`. */
  turns = [];
  persona = {};
  /** The message that is being written. */
  draft = "";
  /** The `code` and `message` of what went wrong last. */
  problem = null;
  /** What a screen reader announces. */
  news = "";
  /** The request under way: what it is `doing`, "replying" or "voting", and its `controller`. */
  #request = null;
  #changed;

  constructor(changed) {
    this.#changed = changed;
  }

  get doing() {
    return this.#request?.doing ?? null;
  }

  get awaitsVote() {
    return Boolean(this.turns.at(-1)?.replies) && !this.turns.at(-1).winner;
  }

  /** The persona's fields that are filled in. */
  get personaInUse() {
    return Object.fromEntries(Object.entries(this.persona).filter(([, text]) => text.trim()));
  }

  /** Reads the stored copy, and settles the message or the vote that was under way when it was written. */
  resume() {
    const { turns = [], persona = {}, draft = "" } = JSON.parse(sessionStorage.getItem(KEPT_AS)) ?? {};
    Object.assign(this, { turns, persona, draft, problem: null, news: "" });
    if (this.#takeBackUnanswered()) this.problem = INTERRUPTED;
    if (this.awaitsVote && turns.at(-1).chosen) this.vote(turns.at(-1).chosen);
    else this.#keep();
  }

  /** Drops the request under way, and leaves the stored copy as it is. */
  suspend() {
    this.#request?.controller.abort();
    this.#request = null;
  }

  cancel() {
    this.suspend();
    this.#takeBackUnanswered();
    this.update({ news: "The battle is cancelled." });
  }

  restart() {
    this.cancel();
    this.update({ turns: [], problem: null, news: "" });
  }

  update(fields) {
    Object.assign(this, fields);
    this.#keep();
  }

  /** `send`, `askAgain` and `vote` resolve to whether they succeeded. */
  send() {
    this.turns.push({ text: this.draft.trim() });
    this.draft = "";
    return this.askAgain();
  }

  askAgain() {
    const messages = this.turns.flatMap(({ text, replies, winner }) => [
      { role: "user", content: text },
      ...(winner ? [{ role: "assistant", content: replies[winner] }] : []),
    ]);
    return this.#run("replying", "Two models are replying…", async (signal) => {
      const { id, replies } = await post("/v1/battles", { ...this.personaInUse, messages }, signal);
      return [{ id, replies }, "Two replies have come. Vote for the better one."];
    });
  }

  /** The gateway counts only a battle's first vote, so one whose answer was lost is safe to send again. */
  vote(side) {
    const turn = Object.assign(this.turns.at(-1), { chosen: side });
    return this.#run("voting", "Counting your vote…", async (signal) => {
      const patient = AbortSignal.any([signal, AbortSignal.timeout(VOTE_PATIENCE_MS)]);
      const cast = (winner) => post(`/v1/battles/${encodeURIComponent(turn.id)}/vote`, { winner }, patient);
      const { winner, models } = await cast(side).catch((failure) =>
        failure.code === "already_voted" ? cast(SIDES.find((other) => other !== side)) : Promise.reject(failure),
      );
      const news = `Your vote went to ${winner.toUpperCase()}. A was ${models.a}, and B was ${models.b}.`;
      return [{ winner, models }, news];
    });
  }

  /** `work` gives the last turn's new fields, and the news. */
  async #run(doing, news, work) {
    const request = (this.#request = { doing, controller: new AbortController() });
    this.update({ problem: null, news });
    const [done] = await Promise.allSettled([work(request.controller.signal)]);
    if (this.#request !== request) return false;
    this.#request = null;
    const [fields, outcome] = done.value ?? [{}, ""];
    Object.assign(this.turns.at(-1), fields);
    // A vote that got no answer may have been counted, so it stays chosen, for `resume` to settle.
    if (!["unreachable", "slow"].includes(done.reason?.code)) delete this.turns.at(-1).chosen;
    this.#takeBackUnanswered();
    this.update({ problem: done.reason ?? null, news: outcome });
    return !done.reason;
  }

  /** Moves a last message that has no replies back into the draft, and says whether there was one. */
  #takeBackUnanswered() {
    if (!this.turns.length || this.turns.at(-1).replies) return false;
    this.draft = [this.turns.pop().text, this.draft].filter(Boolean).join("\n");
    return true;
  }

  #keep() {
    const { turns, persona, draft } = this;
    sessionStorage.setItem(KEPT_AS, JSON.stringify({ turns, persona, draft }));
    this.#changed();
  }
}
