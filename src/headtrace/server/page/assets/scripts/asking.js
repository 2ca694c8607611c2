// One press of Ask or Check: which requests go out, and what the status line says meanwhile.
import { stream } from "./api.js";
import { byId } from "./dom.js";
import { draw } from "./drawing.js";
import { filesRead } from "./files.js";
import * as form from "./form.js";
import * as result from "./result.js";
import { hasUpstream, upstreamEvents } from "./upstream.js";

let running = null;
let baseline = null; // {key, view} of the last unsteered answer, so that turning a control need not repeat it

function say(text, failed = false) {
  Object.assign(byId("status"), { textContent: text, className: failed ? "notice failed" : "" });
}

export function stop(message = "Stopped.") {
  running?.abort();
  end(message);
}

export async function ask() {
  running?.abort();
  const { signal } = (running = new AbortController());
  byId("stop").hidden = false;
  byId("result").ariaBusy = true;
  try {
    say("Reading the files…");
    await filesRead();
    signal.throwIfAborted();
    await respond(form.request(), form.steering(), signal);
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
  result.markIfStale(form.request());
  say(message, failed);
}

async function respond(request, controls, signal) {
  const key = JSON.stringify(request);
  // Require context shows the draft that it withheld, so only the other controls need an answer to compare with.
  const compares = controls.trust || controls.focus;
  say(request.answer ? "Checking…" : "Answering…");
  if (!compares || baseline?.key !== key) {
    const own = compares ? {} : controls;
    const view = await viewOf({ ...request, ...own }, signal, drawnFor(request));
    result.finish(request, view);
    if (!own.require_context) baseline = { key, view };
  }
  if (!compares) return;
  say("Steering…");
  const { view } = baseline;
  result.finish(request, await viewOf({ ...request, ...controls, unsteered: view.answer }, signal), view);
}

// The last result stays until there is something to put in its place.
function drawnFor(request) {
  let hasBegun = false;
  return (event) => {
    if (!hasBegun && !(event.tail || event.thought || event.html)) return;
    if (!hasBegun) {
      result.begin(request);
      result.markIfStale(form.request());
    }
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
