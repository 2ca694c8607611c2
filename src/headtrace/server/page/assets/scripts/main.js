// Joins the page's controls to the modules that do the work.
import { ask, repair, stop } from "./asking.js";
import { app, byId } from "./dom.js";
import { forgetFiles } from "./files.js";
import { bringBack, clear, keep, loadExample, replaceAnswer, restore } from "./keeping.js";
import { forget, hasResult, markIfStale, onShow } from "./result.js";
import { hasUpstream, listModels } from "./upstream.js";

const form = app.querySelector("form");

function changed() {
  keep();
  markIfStale();
}

function askInSight() {
  ask();
  if (byId("progress").getBoundingClientRect().top > innerHeight * 0.6) byId("progress").scrollIntoView();
}

form.addEventListener("input", changed);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  askInSight();
});
byId("steering").addEventListener("change", () => (hasResult() || !byId("stop").hidden) && form.reportValidity() && ask());
byId("stop").addEventListener("click", () => stop());
byId("repair").addEventListener("click", repair);
byId("take").addEventListener("click", () => {
  replaceAnswer(onShow().answer);
  changed();
  byId("given").focus();
  ask();
});
for (const button of app.querySelectorAll("[data-example]")) {
  button.addEventListener("click", () => {
    loadExample(JSON.parse(button.dataset.example));
    changed();
    askInSight();
  });
}
byId("bring-back").addEventListener("click", () => {
  bringBack();
  changed();
  byId("question").focus({ preventScroll: true });
});
byId("clear").addEventListener("click", () => {
  clear();
  forgetFiles();
  forget();
  stop("");
  changed();
});

restore();
changed();
if (hasUpstream) listModels();
