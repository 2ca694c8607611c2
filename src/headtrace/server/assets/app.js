// The form, and the two answers. The server sends finished markup, made by the renderer of the HTML export.
(() => {
  const byId = (id) => document.getElementById(id);
  const app = document.querySelector(".app");
  const form = app.querySelector("form");
  const SETTINGS = ["memory, more readily", "memory", "", "documents", "documents, more readily"];
  const STEERING = ["dial", "focus", "require"].map(byId);
  let running = null;
  let plainIsFor = null; // the request that the unsteered answer belongs to

  function say(text, failed = false) {
    byId("status").textContent = text;
    byId("status").className = failed ? "failed" : "";
  }

  const boxes = () => [...byId("documents").querySelectorAll("textarea")];
  const relabel = () => boxes().forEach((box, at) => box.setAttribute("aria-label", box.dataset.name || `Document ${at + 1}`));

  function addDocument(text = "", name = "") {
    const row = byId("document").content.firstElementChild.cloneNode(true);
    const box = row.querySelector("textarea");
    box.value = text;
    box.dataset.name = box.title = name;
    row.querySelector("button").addEventListener("click", () => {
      row.remove();
      relabel();
      byId("add").focus();
    });
    byId("documents").append(row);
    relabel();
    return box;
  }

  async function post(path, body, signal) {
    const headers = byId("key").value ? { Authorization: `Bearer ${byId("key").value}` } : {};
    const response = await fetch(path, { method: "POST", headers, body, signal });
    if (response.ok) return response;
    if (response.status !== 401) throw new Error((await response.json()).error.message);
    byId("lock").hidden = false;
    byId("key").focus();
    throw new Error("This server needs its API key. Enter it above, and try again.");
  }

  async function open(files) {
    for (const file of [...files]) {
      try {
        const response = await post(`page/document?name=${encodeURIComponent(file.name)}`, file);
        const { text } = await response.json();
        boxes().filter((box) => !box.value).forEach((box) => box.parentElement.remove());
        addDocument(text, file.name);
      } catch (error) {
        say(error.message, true);
      }
    }
  }

  async function* eventsOf(response) {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let buffer = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (buffer + chunk.value).split("\n\n");
      buffer = lines.pop();
      for (const line of lines) {
        if (line === "data: [DONE]") return;
        const event = JSON.parse(line.slice("data: ".length));
        if (event.error) throw new Error(event.error.message);
        yield event;
      }
    }
    throw new Error("The connection closed before the answer was complete.");
  }

  function showLooks(section) {
    const chosen = section.querySelector('[data-phrase][aria-pressed="true"]')?.dataset.phrase;
    section.querySelectorAll("[data-span]").forEach((table) => (table.hidden = table.dataset.span !== chosen));
  }

  // Resolves to whether the answer reached the limit on its length.
  async function answerIn(section, request, signal) {
    const body = section.querySelector(".body");
    const tail = Object.assign(document.createElement("span"), { className: "tail" });
    const thinking = Object.assign(document.createElement("p"), { className: "thinking" });
    let cut = false;
    body.replaceChildren(thinking, tail);
    for await (const event of eventsOf(await post("page/answer", JSON.stringify(request), signal))) {
      if (event.thought) thinking.append(event.thought);
      if (event.html) {
        body.innerHTML = event.html;
        document.dispatchEvent(new Event("headtrace:added"));
        (body.querySelector(".ht-statements, .ht-answer") ?? body).append(tail);
      }
      tail.textContent = event.tail;
      cut = event.cut;
    }
    return cut;
  }

  function steering() {
    const dial = byId("dial").valueAsNumber;
    const controls = {};
    const names = [];
    if (dial) {
      Object.assign(controls, { trust: dial < 0 ? "memory" : "context", strength: Math.abs(dial) });
      names.push(`trusting ${SETTINGS[dial + 2]}`);
    }
    if ((controls.focus = byId("focus").checked)) names.push("focused");
    if ((controls.require_context = byId("require").checked)) names.push("requiring context");
    byId("setting").value = dial ? names[0] : "unsteered";
    byId("dial").setAttribute("aria-valuetext", byId("setting").value);
    // A given answer cannot be steered.
    const isGiven = Boolean(byId("given").value.trim());
    for (const control of STEERING) control.disabled = isGiven;
    byId("ask").textContent = isGiven ? "Check" : "Ask";
    return isGiven ? [{}, ""] : [controls, names.join(", ")];
  }

  async function ask() {
    running?.abort();
    const mine = (running = new AbortController());
    const documents = boxes().map((box, at) => ({ text: box.value, id: box.dataset.name || `Document ${at + 1}` }));
    const request = {
      messages: [{ role: "user", content: byId("question").value }],
      documents: documents.filter(({ text }) => text.trim()),
      answer: byId("given").value,
    };
    const [controls, name] = steering();
    const [plain, steered] = [byId("plain"), byId("steered")];
    plain.hidden = byId("stop").hidden = false;
    steered.hidden = !name;
    plain.querySelector(".side").textContent = name && "Unsteered";
    steered.querySelector(".side").textContent = `Steered: ${name}`;
    steered.querySelector(".body").replaceChildren();
    say(request.answer.trim() ? "Checking…" : "Answering…");
    try {
      let cut = false;
      if (plainIsFor !== JSON.stringify(request)) {
        plainIsFor = null;
        cut = await answerIn(plain, request, mine.signal);
        plainIsFor = JSON.stringify(request);
      }
      if (name) cut = (await answerIn(steered, { ...request, ...controls }, mine.signal)) || cut;
      say(cut ? "Done. The answer stopped at the limit on its length." : "Done.");
    } catch (error) {
      if (running === mine) say(mine.signal.aborted ? "Stopped." : error.message, !mine.signal.aborted);
    }
    if (running === mine) byId("stop").hidden = true;
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    ask();
  });
  for (const control of STEERING) {
    control.addEventListener("input", steering);
    control.addEventListener("change", () => running && form.requestSubmit());
  }
  for (const button of form.querySelectorAll("[data-example]")) {
    button.addEventListener("click", () => {
      const example = JSON.parse(button.dataset.example);
      byId("documents").replaceChildren();
      example.documents.forEach((text) => addDocument(text));
      byId("question").value = example.question;
      byId("given").value = example.answer ?? "";
      byId("dial").value = example.dial ?? 0;
      byId("focus").checked = byId("require").checked = false;
      ask();
    });
  }
  for (const section of app.querySelectorAll(".answers > section")) {
    const watched = { subtree: true, attributeFilter: ["aria-pressed"] };
    new MutationObserver(() => showLooks(section)).observe(section, watched);
  }
  byId("given").addEventListener("input", steering);
  byId("stop").addEventListener("click", () => running.abort());
  byId("add").addEventListener("click", () => addDocument().focus());
  byId("browse").addEventListener("click", () => byId("files").click());
  byId("files").addEventListener("change", ({ target }) => open(target.files).then(() => (target.value = "")));
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      app.classList.toggle("dropping", kind === "dragover");
      if (kind === "drop") open(event.dataTransfer.files);
    });
  }
  addDocument();
  steering();
})();
