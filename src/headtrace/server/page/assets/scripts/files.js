// Files that are dropped or opened. Each has a notice until it is read, and keeps it if that fails.
import { call } from "./api.js";
import { addFile } from "./documents.js";
import { app, byId, fromTemplate } from "./dom.js";

const notices = byId("file-notices");
let reading = Promise.resolve();
let wanted = new AbortController();

// Resolves once every file so far has been read, or has failed.
export const filesRead = () => reading;

// A file that is still being read must not land in the emptied form.
export function forgetFiles() {
  wanted.abort();
  wanted = new AbortController();
  notices.replaceChildren();
}

function open(files) {
  const { signal } = wanted;
  const earlier = [...notices.querySelectorAll(".failed")];
  for (const file of files) {
    const notice = fromTemplate("file-notice");
    notice.dataset.name = file.name;
    notice.querySelector("span").textContent = `Reading ${file.name}…`;
    notice.querySelector("button").hidden = true;
    notice.querySelector("button").addEventListener("click", () => notice.remove());
    notices.append(notice);
    earlier.find((old) => old.dataset.name === file.name)?.remove();
    // One at a time, so that they keep their order. A file that works ends the errors of earlier drops.
    reading = reading.then(async () => (await read(file, notice, signal)) && earlier.forEach((old) => old.remove()));
  }
  notices.lastElementChild?.scrollIntoView({ block: "nearest" });
}

async function read(file, notice, signal) {
  try {
    // A folder can be dropped too, and sending it would fail as a lost connection does.
    await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error("It cannot be read. If it is a folder, drop the files in it.")));
    addFile({ name: file.name, ...(await call(`page/document?name=${encodeURIComponent(file.name)}`, file, signal)) });
    notice.remove();
    return true;
  } catch ({ message }) {
    notice.classList.add("failed");
    notice.querySelector("span").textContent = message.includes(file.name) ? message : `${file.name}: ${message}`;
    notice.querySelector("button").hidden = false;
    return false;
  }
}

byId("browse").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => {
  open([...target.files]);
  target.value = "";
});
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    app.classList.toggle("dropping", kind === "dragover");
    if (kind === "drop") open([...event.dataTransfer.files]);
  });
}
