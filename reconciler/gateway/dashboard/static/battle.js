// A chat in which every message gets two blind replies. The one that wins the vote carries the conversation on.

import { Conversation, SIDES } from "./conversation.js";
import { h } from "./dom.js";
import { empty, link, loading, prose } from "./parts.js";
import { personaForm } from "./persona.js";

const field = () => document.getElementById("message");

export function battlePage({ condition, redraw }) {
  const chat = new Conversation(redraw);
  let isPersonaOpen = false;

  function shown() {
    chat.resume();
    isPersonaOpen = Object.keys(chat.personaInUse).length > 0;
    redraw();
  }

  /** Once `working` has succeeded, gives the focus to the element `id`, unless the reader has moved on. */
  async function thenFocus(id, working) {
    const focused = document.activeElement;
    const hasSucceeded = await working;
    const isTyping = document.activeElement === field() && chat.draft !== "";
    const hasMovedOn = isTyping || ![focused, document.body].includes(document.activeElement);
    if (hasSucceeded && !hasMovedOn) document.getElementById(id)?.focus();
  }

  function send(event) {
    event.preventDefault();
    if (!chat.draft.trim() || chat.doing) return;
    if (chat.awaitsVote) document.getElementById("ballot").focus();
    else thenFocus("ballot", chat.send());
  }

  function stop(how) {
    how();
    document.getElementById(chat.awaitsVote ? "ballot" : "message")?.focus();
  }

  /** The attributes of a button that does nothing while a request is under way. */
  function whenIdle(focusNext, work) {
    return { "aria-disabled": Boolean(chat.doing), onclick: () => chat.doing || thenFocus(focusNext, work()) };
  }

  function reply(turn, side) {
    const [name, won] = [side.toUpperCase(), turn.winner === side];
    const text = !turn.winner && chat.doing === "replying" ? null : turn.replies?.[side];
    const label = chat.doing === "voting" && turn.chosen === side ? "Counting your vote…" : `${name} is better`;
    const choose = whenIdle("message", () => chat.vote(side));
    return h(
      "section.card.reply",
      { "aria-label": `Reply ${name}`, class: turn.winner && (won ? "won" : "lost") },
      h("div.row", h("h2", name), turn.models && link(turn.models[side]), won && h("span.badge.good", "your vote")),
      text ? h("p.text", text) : h("p.muted", text == null ? "Replying…" : "(an empty reply)"),
      text != null && !turn.winner && h("button.primary", choose, label),
    );
  }

  function exchange(turn) {
    const ballot = turn.winner ? {} : { id: "ballot", tabindex: -1, role: "group", "aria-label": "Two replies" };
    const again = whenIdle("ballot", () => chat.askAgain());
    const wayOut =
      chat.doing === "replying"
        ? h("button", { key: "cancel", onclick: () => stop(() => chat.cancel()) }, "Cancel")
        : h("button", again, "Can't decide: ask again");
    return h(
      "li",
      h("p.said.text", h("span.unseen", "You: "), turn.text),
      h(
        "div.replies",
        ballot,
        SIDES.map((side) => reply(turn, side)),
      ),
      !turn.winner && h("div", wayOut),
    );
  }

  function composer() {
    const onkeydown = (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
    };
    const oninput = (event) => chat.update({ draft: event.target.value });
    const hint = chat.awaitsVote && !chat.doing ? "Vote to go on." : "Enter sends, and Shift+Enter starts a new line.";
    const stored = condition.data.store_conversations
      ? "This fleet stores conversations."
      : "The fleet does not store the conversation.";
    return h(
      "form.card",
      { onsubmit: send },
      h("label", "Your message", h("textarea", { id: "message", rows: 2, value: chat.draft, onkeydown, oninput })),
      h(
        "div.row.spread",
        h("small", `${hint} ${stored}`),
        h("button.primary", { "aria-disabled": Boolean(chat.doing) || chat.awaitsVote }, "Send"),
      ),
      personaForm(chat, isPersonaOpen, (isOpen) => (isPersonaOpen = isOpen)),
    );
  }

  function explained({ code, message }) {
    if (code !== "context_length_exceeded") return prose(message);
    const { bot_name, user_name } = chat.personaInUse;
    const what = bot_name || user_name ? "the persona's names or your message" : "your message";
    const orElse = chat.turns.length ? ", or start a new conversation" : "";
    return `This is too long for the models' context window. Shorten ${what}${orElse}.`;
  }

  function content() {
    if (!condition.data) return !condition.failure && loading();
    const isBegun = chat.turns.length > 0 || chat.draft !== "";
    if (condition.data.contenders < 2 && !isBegun) return tooFew(condition.data);
    return [
      chat.turns.length > 0 && h("ol.stack.turns", { "aria-label": "Conversation" }, chat.turns.map(exchange)),
      chat.problem && h("div.notice.bad", { role: "alert" }, h("p", explained(chat.problem))),
      composer(),
    ];
  }

  function view() {
    const restart = h("button", { onclick: () => stop(() => chat.restart()) }, "New conversation");
    return h(
      "div.stack.battle",
      h("div.row.spread", h("h1", "Battle"), chat.turns.length > 0 && restart),
      h(
        "p.muted",
        "Two hidden models answer each message. Vote for the better reply to see who they were, and the chat goes on from it.",
      ),
      h("p.unseen", { role: "status" }, chat.news),
      content(),
    );
  }

  return { title: "Battle", sources: {}, view, shown, left: () => chat.suspend() };
}

function tooFew({ contenders, down }) {
  const advice = down.length
    ? `${contenders ? "Only one" : "None"} answers now. This page opens once two do.`
    : `${contenders ? "Only one is" : "None is"} serving. Add a submission with \`reconciler new MODEL\`, and this page opens once it is deployed.`;
  return empty("A battle takes two models", h("p", prose(advice)), h("a", { href: "/dashboard" }, "See the fleet"));
}
