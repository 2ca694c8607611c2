// The result on show: its notes, the unsteered answer beside it, saving it, and whether it is out of date.
import { byId, element } from "./dom.js";
import { draw, startAnew } from "./drawing.js";
import * as form from "./form.js";

const TYPES = { html: "text/html", json: "application/json" };
const NAMES = { documents: "the documents", messages: "the question", answer: "the answer to check", controls: "the steering", model: "the model" };
let last = null; // the last whole result: {inputs, steered, unsteered?}, each answer a view from the server
let shown = null; // the form's inputs behind what is drawn
let chosen = null; // the view that is drawn, if it is whole

// An answer to these inputs is about to be drawn, piece by piece.
export function begin(inputs) {
  [shown, chosen] = [inputs, null];
  startAnew();
  frame();
}

// `unsteered` stands beside `steered` only if they differ.
export function finish(inputs, steered, unsteered) {
  last = { inputs, steered, unsteered: unsteered?.answer === steered.answer ? undefined : unsteered };
  choose(steered);
}

// After a failure. Without an earlier result, what has come of this one stays.
export function backToLast() {
  if (!last || chosen) return;
  startAnew();
  choose(last.steered);
}

export function forget() {
  last = null;
  begin(null);
}

export const hasResult = () => Boolean(shown);
export const onShow = () => ({ inputs: shown, answer: chosen.answer });

export function markIfStale() {
  const inputs = form.inputs();
  const differs = (field) => JSON.stringify(shown[field]) !== JSON.stringify(inputs[field]);
  const changes = shown ? Object.keys(NAMES).filter(differs).map((field) => NAMES[field]) : [];
  byId("stale").hidden = !changes.length;
  if (!changes.length) return;
  const list = new Intl.ListFormat("en").format(changes);
  const question = shown.messages[0].content;
  const edited = `${question ? `This result is for “${question}”, and you` : "You"} have changed ${list} since.`;
  byId("stale").textContent = `Out of date. ${list === NAMES.controls ? "This result does not have the steering that is set now." : edited}`;
}

function choose(view) {
  if (chosen && chosen.answer !== view.answer) startAnew();
  [shown, chosen] = [last.inputs, view];
  draw(view);
  frame();
}

function frame() {
  const notes = chosen ? last.steered.notes : [];
  const cut = chosen?.cut ? ["The answer stopped at the limit on its length."] : [];
  byId("notes").replaceChildren(...[...notes, ...cut].map((note) => element("li", "notice", note)));
  const hadFocus = byId("actions").contains(document.activeElement);
  byId("actions").hidden = !chosen;
  byId("repair").hidden = !chosen?.can_repair;
  byId("take").hidden = !chosen?.is_repaired;
  if (hadFocus) byId("actions").querySelector(":not([hidden])").focus({ preventScroll: true });
  markIfStale();
  byId("comparison").hidden = !(chosen && last.unsteered);
  for (const card of byId("comparison").hidden ? [] : byId("comparison").children) {
    card.ariaPressed = last[card.id] === chosen;
    card.querySelector(".said").textContent = last[card.id].brief.answer;
    card.querySelector(".help").textContent = last[card.id].brief.summary;
  }
}

function save(kind) {
  const href = URL.createObjectURL(new Blob([chosen.files[kind]], { type: TYPES[kind] }));
  Object.assign(document.createElement("a"), { href, download: `headtrace-result.${kind}` }).click();
  URL.revokeObjectURL(href);
}

for (const card of byId("comparison").children) card.addEventListener("click", () => choose(last[card.id]));
for (const button of byId("actions").querySelectorAll("[data-save]")) button.addEventListener("click", () => save(button.dataset.save));
