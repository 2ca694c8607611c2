// The result on show: its notes, the unsteered answer beside it, saving it, and whether it is out of date.
import { byId, element } from "./dom.js";
import { draw, startAnew } from "./drawing.js";

const TYPES = { html: "text/html", json: "application/json" };
let last = null; // the last whole result: {request, steered, unsteered?}, each answer a view from the server
let shown = null; // the request behind what is drawn
let chosen = null; // the view that is drawn, if it is whole

// An answer to this request is about to be drawn, piece by piece.
export function begin(request) {
  [shown, chosen] = [request, null];
  startAnew();
  frame();
}

// `unsteered` stands beside `steered` only if they differ.
export function finish(request, steered, unsteered) {
  last = { request, steered, unsteered: unsteered?.answer === steered.answer ? undefined : unsteered };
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

export function markIfStale(request) {
  const differs = (field) => JSON.stringify(shown[field]) !== JSON.stringify(request[field]);
  const names = { documents: "the documents", messages: "the question", answer: "the answer to check" };
  const changes = shown ? Object.keys(names).filter(differs).map((field) => names[field]) : [];
  byId("stale").hidden = !changes.length;
  if (!changes.length) return;
  const list = new Intl.ListFormat("en").format(changes);
  byId("stale").textContent = `Out of date. This result is for “${shown.messages[0].content}”, and you have changed ${list} since.`;
}

function choose(view) {
  if (chosen && chosen.answer !== view.answer) startAnew();
  [shown, chosen] = [last.request, view];
  draw(view);
  frame();
}

function frame() {
  const notes = chosen ? last.steered.notes : [];
  const cut = chosen?.cut ? ["The answer stopped at the limit on its length."] : [];
  byId("notes").replaceChildren(...[...notes, ...cut].map((note) => element("li", "notice", note)));
  byId("saving").hidden = !chosen;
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
for (const button of byId("saving").children) button.addEventListener("click", () => save(button.dataset.save));
