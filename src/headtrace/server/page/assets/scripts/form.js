// What the form holds, and the request that it stands for.
import { documentsToSend, getDocuments, setDocuments } from "./documents.js";
import { byId } from "./dom.js";

const SETTINGS = ["Memory wins, even on weak evidence.", "Memory wins.", "It is off.", "Documents win.", "Documents win, even on weak evidence."];
const [question, given, dial, focus, requirement] = ["question", "given", "dial", "focus", "require"].map(byId);
const isGiven = () => Boolean(given.value.trim());

export function getForm() {
  const controls = { dial: dial.valueAsNumber, focus: focus.checked, require: requirement.checked };
  return { documents: getDocuments(), question: question.value, answer: given.value, ...controls };
}

export function setForm(values) {
  setDocuments(values.documents ?? []);
  question.value = values.question ?? "";
  given.value = values.answer ?? "";
  dial.value = dial.disabled ? 0 : (values.dial ?? 0);
  focus.checked = !focus.disabled && Boolean(values.focus);
  requirement.checked = Boolean(values.require);
  refresh();
}

// What is asked, apart from any steering.
function request() {
  const messages = [{ role: "user", content: question.value.trim() && question.value }];
  return { messages, documents: documentsToSend(), answer: isGiven() ? given.value : "" };
}

// All that a result depends on.
export const inputs = () => ({ ...request(), controls: steering(), model: isGiven() ? "" : (byId("model")?.value ?? "") });

// The fields of the controls that are on. A given answer cannot be steered.
function steering() {
  if (isGiven()) return {};
  const turn = dial.valueAsNumber;
  return {
    ...(turn && { trust: turn < 0 ? "memory" : "context", strength: Math.abs(turn) }),
    ...(focus.checked && { focus: true }),
    ...(requirement.checked && { require_context: true }),
  };
}

function refresh() {
  byId("setting").textContent = dial.ariaValueText = SETTINGS[dial.valueAsNumber + 2];
  byId("steering").disabled = byId("steering").hidden = isGiven();
  byId("ask").textContent = isGiven() ? "Check" : "Ask";
  question.setCustomValidity(isGiven() || question.value.trim() ? "" : "Type a question, or paste an answer to check.");
}

for (const control of [question, given, dial]) control.addEventListener("input", refresh);
