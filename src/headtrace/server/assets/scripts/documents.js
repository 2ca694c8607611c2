// The list of documents. Each is {name, text, file}, where `file` is what the server read from a file, if any.
import { byId, fromTemplate } from "./dom.js";

const list = byId("documents");
const entries = new WeakMap(); // by row
const changed = () => list.dispatchEvent(new Event("input", { bubbles: true }));
const isAsRead = ({ text, file }) => text === file?.text;

export const getDocuments = () => [...list.children].map((row) => ({ ...entries.get(row) }));

export function setDocuments(documents) {
  list.replaceChildren();
  (documents.length ? documents : [{}]).forEach(addRow);
}

// As the API takes them. An empty box between others is sent too, so that the numbers agree.
export function documentsToSend() {
  const documents = getDocuments();
  return documents.slice(0, documents.findLastIndex(({ text }) => text.trim()) + 1).map((entry) => {
    const { title, pages } = isAsRead(entry) ? entry.file : {};
    return { text: entry.text, id: entry.name.trim() || null, title, pages };
  });
}

export function addFile(file) {
  for (const row of [...list.children].reverse()) {
    if (entries.get(row).text || entries.get(row).name) break;
    row.remove();
  }
  addRow({ name: file.name, file });
  changed();
}

function addRow({ name = "", file = null, text = file?.text ?? "" }) {
  const row = fromTemplate("document");
  const entry = { name, text, file };
  const [nameBox, box] = [row.querySelector(".name"), row.querySelector("textarea")];
  entries.set(row, entry);
  box.value = text;

  let replacesAll = false;
  box.addEventListener("beforeinput", () => (replacesAll = box.selectionEnd - box.selectionStart === box.value.length));
  box.addEventListener("input", () => {
    edit(entry, box.value, replacesAll);
    describe(row);
  });
  nameBox.addEventListener("input", () => {
    entry.name = nameBox.value;
    describe(row);
  });
  row.querySelector("button").addEventListener("click", () => {
    row.remove();
    [...list.children].forEach(describe);
    byId("add").focus();
    changed();
  });
  list.append(row);
  describe(row);
  return box;
}

// Other text must not be cited under a file's name, unless the user chose that name.
function edit(entry, typed, replacesAll) {
  const { file } = entry;
  // A box turns every line end into "\n", and offsets must count the file's own.
  entry.text = typed === file?.text.replace(/\r\n?/g, "\n") ? file.text : typed;
  if (!file) return;
  const edited = `${file.name} (edited)`;
  const isGone = !isAsRead(entry) && (replacesAll || !typed);
  if ([file.name, edited].includes(entry.name)) entry.name = isGone ? "" : isAsRead(entry) ? file.name : edited;
  if (isGone) entry.file = null;
}

function describe(row) {
  const entry = entries.get(row);
  const number = `Document ${[...list.children].indexOf(row) + 1}`;
  const pages = entry.file?.pages.length;
  const about = isAsRead(entry) ? `${pages} ${pages === 1 ? "page" : "pages"}` : "Edited, so it is no longer cited by page.";
  Object.assign(row.querySelector(".number"), { textContent: number, id: number.replace(" ", "-") });
  for (const control of row.querySelectorAll(".name, button")) control.setAttribute("aria-describedby", number.replace(" ", "-"));
  if (row.querySelector(".name").value !== entry.name) row.querySelector(".name").value = entry.name;
  row.querySelector("textarea").ariaLabel = entry.name ? `${number}: ${entry.name}` : number;
  row.querySelector(".about").textContent = pages ? about : "";
  row.querySelector(".warning").textContent = entry.file?.warnings.join(" ") ?? "";
}

byId("add").addEventListener("click", () => addRow({}).focus());
