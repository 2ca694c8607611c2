// Keeps the form through a reload of its tab, and sets the user's own work aside when something replaces it.
import { byId } from "./dom.js";
import { getForm, setForm } from "./form.js";

const KEY = `headtrace form ${location.pathname}`;
let setAside = []; // forms, latest last. One that `isCleared` is never stored.
let example = null; // the text of the example that was loaded last

const textOf = ({ documents, question, answer }) => [...documents.flatMap(({ name, text }) => [name, text]), question, answer].join("\n");

// The form as a list of one, or of none if it holds nothing of the user's.
function ownWork() {
  const form = getForm();
  return textOf(form).trim() && textOf(form) !== example ? [form] : [];
}

// Storage is small, and an unedited document's text is its file's.
function withoutRepeats(field, value) {
  return field === "text" && value === this.file?.text ? undefined : value;
}

export function keep() {
  byId("set-aside").hidden = !setAside.length;
  try {
    sessionStorage.removeItem(KEY); // if the next line fails, an older form must not come back
    const kept = { form: getForm(), example, setAside: setAside.filter((form) => !form.isCleared) };
    sessionStorage.setItem(KEY, JSON.stringify(kept, withoutRepeats));
    byId("unkept").hidden = true;
  } catch {
    byId("unkept").hidden = !setAside.length && !ownWork().length;
  }
}

export function restore() {
  let form = {};
  try {
    ({ form, example, setAside } = JSON.parse(sessionStorage.getItem(KEY)));
  } catch {
    // Nothing is stored, or the browser forbids storage.
  }
  setForm(form);
}

export function loadExample(values) {
  setAside.push(...ownWork());
  setForm({ ...values, documents: values.documents.map((text) => ({ text })) });
  example = textOf(getForm());
}

export function replaceAnswer(answer) {
  setAside.push(...ownWork());
  setForm({ ...getForm(), answer });
}

export function clear() {
  setAside = [...setAside, ...ownWork()].map((form) => ({ ...form, isCleared: true }));
  setForm({});
}

export function bringBack() {
  const form = setAside.pop();
  setAside.unshift(...ownWork());
  setForm(form);
}
