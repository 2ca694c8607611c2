// The list of documents. Each is {name, text, file}, where `file` is what the server read from a file, if any.
import { byId, fromTemplate } from "./dom.js";

const [LONGEST_EDITABLE, PREVIEW] = [200_000, 2_000]; // characters; a browser takes seconds to lay out a longer box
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
  box.readOnly = isAsRead(entry) && text.length > LONGEST_EDITABLE;
  box.value = box.readOnly ? `${text.slice(0, PREVIEW)}…` : text;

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
  const [label, nameBox, remove, box, about, warning] = row.querySelectorAll("b, input, button, textarea, p");
  label.textContent = `Document ${[...list.children].indexOf(row) + 1}`;
  nameBox.ariaDescription = remove.ariaDescription = label.textContent;
  if (nameBox.value !== entry.name) nameBox.value = entry.name;
  box.ariaLabel = entry.name ? `${label.textContent}: ${entry.name}` : label.textContent;
  about.textContent = onPages(entry) + (box.readOnly ? " This box shows only the start of this long file." : "");
  warning.textContent = entry.file?.warnings.join(" ") ?? "";
}

function onPages(entry) {
  const count = entry.file?.pages.length;
  if (!count) return "";
  return isAsRead(entry) ? `${count} ${count === 1 ? "page" : "pages"}.` : "It was edited, so it is no longer cited by page.";
}

byId("add").addEventListener("click", () => addRow({}).focus());
