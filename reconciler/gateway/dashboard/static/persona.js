// The battle page's form for the persona fields. Its summary says when they are in use.

import { h } from "./dom.js";

const FIELDS = [
  ["bot_name", "Character's name", "input", "Bot"],
  ["user_name", "Your name", "input", "User"],
  ["memory", "Memory", "textarea", "Who the character is"],
  ["prompt", "Scene", "textarea", "Where the conversation starts"],
];

export function personaForm(chat, isOpen, toggled) {
  const inUse = chat.personaInUse;
  const isInUse = Object.keys(inUse).length > 0;
  const field = ([name, label, tag, placeholder]) => {
    const oninput = (event) => chat.update({ persona: { ...chat.persona, [name]: event.target.value } });
    return h("label", label, h(tag, { placeholder, oninput, value: chat.persona[name] ?? "" }));
  };
  const summary = isInUse ? ["Persona in use", inUse.bot_name && `: ${inUse.bot_name}`] : "Persona (optional)";
  const clear = h("button", { type: "button", onclick: () => chat.update({ persona: {} }) }, "Clear the persona");
  return h(
    "details.persona",
    { open: isOpen ? "" : null, ontoggle: (event) => toggled(event.target.open) },
    h("summary", { class: isInUse && "in-use" }, summary),
    h("div.fields", FIELDS.map(field)),
    h("div.row.spread", h("small", "For role-play. Both models get it with every message."), isInUse && clear),
  );
}
