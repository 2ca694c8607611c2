// One press of Ask, Check or Repair: which requests go out, and what the status line says meanwhile.
import { stream } from "./api.js";
import { byId } from "./dom.js";
import { draw } from "./drawing.js";
import { filesRead } from "./files.js";
import * as form from "./form.js";
import * as result from "./result.js";
import { hasUpstream, listModels, upstreamEvents } from "./upstream.js";

let running = null;
let baseline = null; // {key, view} of the last unsteered answer, so that turning a control need not repeat it

function say(text, failed = false) {
  Object.assign(byId("status"), { textContent: text, className: failed ? "notice failed" : "" });
}

export function stop(message = "Stopped.") {
  running?.abort();
  end(message);
}

export const ask = () => run(respond);
export const repair = () => run(mend);

async function run(work) {
  running?.abort();
  const { signal } = (running = new AbortController());
  byId("stop").hidden = false;
  byId("result").ariaBusy = true;
  try {
    say("Reading the files…");
    await filesRead();
    signal.throwIfAborted();
    await work(signal);
    end("Done.");
  } catch (error) {
    if (signal.aborted) return;
    result.backToLast();
    end(error.message, true);
  }
}

function end(message, failed) {
  if (document.activeElement === byId("stop")) byId("ask").focus();
  byId("stop").hidden = true;
  byId("result").ariaBusy = false;
  result.markIfStale();
  say(message, failed);
}

async function respond(signal) {
  if (hasUpstream && !form.inputs().answer) await listModels(); // a late list must not pass for a change of model
  signal.throwIfAborted();
  const inputs = form.inputs();
  const { controls, model, ...request } = inputs;
  const key = JSON.stringify(request);
  // Require context shows the draft that it withheld, so only the other controls need an answer to compare with.
  const compares = controls.trust || controls.focus;
  say(request.answer ? "Checking…" : "Answering…");
  if (!compares || baseline?.key !== key) {
    const own = compares ? {} : controls;
    const view = await viewOf({ ...request, ...own }, signal, drawnFor(inputs));
    result.finish({ ...inputs, controls: own }, view);
    if (!own.require_context) baseline = { key, view };
  }
  if (!compares) return;
  say("Steering…");
  const { view } = baseline;
  result.finish(inputs, await viewOf({ ...request, ...controls, unsteered: view.answer }, signal), view);
}

// It repairs the answer on show against that answer's own documents, whatever the form holds by now.
async function mend(signal) {
  const { inputs, answer } = result.onShow();
  say("Repairing…");
  result.finish(inputs, await viewOf({ messages: inputs.messages, documents: inputs.documents, answer, repair: true }, signal));
}

// The last result stays until there is something to put in its place.
function drawnFor(inputs) {
  let hasBegun = false;
  return (event) => {
    if (!hasBegun && !(event.tail || event.thought || event.html)) return;
    if (!hasBegun) result.begin(inputs);
    hasBegun = true;
    if (!event.files) draw(event);
  };
}

// The last event of an answer is its whole view.
async function viewOf(body, signal, hear) {
  let event;
  for await (event of hasUpstream && !body.answer ? upstreamEvents(body, signal) : stream("page/answer", body, signal)) {
    signal.throwIfAborted();
    hear?.(event);
  }
  signal.throwIfAborted();
  return event;
}
