// Under --upstream, the other server writes the answer, through the route that any client of the proxy uses.
import { call, stream } from "./api.js";
import { byId } from "./dom.js";

const models = byId("model");
export const hasUpstream = Boolean(models);

// A server that lists no models is asked without one.
export async function listModels() {
  if (models.length) return;
  const { data } = (await call("v1/models").catch(() => null)) ?? {};
  models.replaceChildren(...(data ?? []).map(({ id }) => new Option(id)));
  byId("writer").hidden = !models.length;
}

// The same events as those of page/answer: the text so far, and last the view.
export async function* upstreamEvents({ messages, documents, require_context }, signal) {
  const model = models.value || undefined;
  const body = { model, messages, documents, require_context, citation_markers: false, stream: true };
  let [tail, cut, result] = ["", false, { claims: [], spans: [] }];
  for await (const event of stream("v1/chat/completions", body, signal)) {
    const { delta = {}, finish_reason } = event.choices?.[0] ?? {};
    const { claims, spans, ...rest } = delta.provenance ?? {};
    // Each claim and span is sent only once.
    result = { ...result, ...rest, claims: result.claims.concat(claims ?? []), spans: result.spans.concat(spans ?? []) };
    cut ||= finish_reason === "length";
    tail += delta.content ?? "";
    yield { tail, thought: delta.reasoning_content };
  }
  const view = await call("page/view", { result, documents, require_context }, signal);
  yield { ...view, cut, notes: [`${model ?? "The upstream server"} wrote this answer.`, ...view.notes] };
}
