// Talks to the server. Whatever goes wrong becomes an error whose message a person can act on.
import { app, byId } from "./dom.js";

const UNREACHABLE = "The server cannot be reached. Check that it is running, and try again.";
const BROKEN = "The connection broke before the reply was complete. Try again.";
const mebibytes = (bytes) => `${Number((bytes / 2 ** 20).toFixed(2))} MiB`;

function fail(message) {
  throw new Error(message);
}

// `body` is a file, a value to send as JSON, or nothing for a GET.
async function send(path, body, signal) {
  const content = body instanceof File ? body : JSON.stringify(body);
  const [size, limit] = [new Blob([content]).size, Number(app.dataset.limit)];
  if (size > limit) {
    fail(
      `${body instanceof File ? body.name : "The text"} has ${mebibytes(size)}, and this server takes ` +
        `${mebibytes(limit)} at most. Send less, or start the server with a higher --max-body-mib.`,
    );
  }
  const key = byId("key").value.trim();
  const headers = key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
  const response = await fetch(path, { method: content ? "POST" : "GET", headers, body: content, signal }).catch(() => fail(UNREACHABLE));
  if (response.ok) return response;
  const { error } = (await response.json().catch(() => null)) ?? {};
  if (response.headers.get("WWW-Authenticate") === "Bearer") {
    byId("lock").hidden = false;
    byId("key").focus();
    fail("This server needs its API key. Enter it in the form, and try again.");
  }
  fail(error?.message ?? `The server, or a proxy in front of it, failed with status ${response.status}. Try again.`);
}

export async function call(path, body, signal) {
  const response = await send(path, body, signal);
  return response.json().catch(() => fail(BROKEN));
}

// The server-sent events of a reply, each parsed.
export async function* stream(path, body, signal) {
  const response = await send(path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => fail(BROKEN));
    if (done) fail(BROKEN);
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) fail(event.error.message ?? event.error);
      yield event;
    }
  }
}
