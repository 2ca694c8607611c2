"""The real plug-in around a stand-in for vLLM, which pages, caches and chunks a small model's steps."""

import json
import random
import socket
import threading
from contextlib import contextmanager

import torch
import uvicorn
from fastapi import FastAPI, Request
from sse_starlette import EventSourceResponse
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb
from upstream import completion, stream

from headtrace.heads import as_heads
from headtrace.vllm_plugin.holds import Finished, Holds, Scheduled
from headtrace.vllm_plugin.keeper import Keeper
from headtrace.vllm_plugin.observing import Observer
from headtrace.vllm_plugin.reading import Weights
from headtrace.vllm_plugin.routes import add_routes
from headtrace.vllm_plugin.store import Layout, Store
from headtrace.vllm_plugin.wire import NAME, ServedModel

BLOCK, BLOCKS, CHUNK = 4, 400, 24
ARRAYS = ("attention", "logit_shares", "log_probs", "closed_book_choices", "shares", "states")


class Engine:
    """`read` counts the tokens that it has computed, and `held` names the requests that keep their blocks."""

    def __init__(self, module, heads, probed_layers=(), rows=100):
        config, norm, width = module.config, module.model.norm, module.config.head_dim
        sizes = config.num_hidden_layers, config.num_attention_heads, config.num_key_value_heads
        layout = Layout(*sizes, width, config.hidden_size, as_heads(heads), probed_layers)
        projections = [
            layer.self_attn.o_proj.weight.T.unflatten(0, (-1, width))[layout.observed_in(number)]
            for number, layer in enumerate(module.model.layers)
        ]
        scales, head = [width**-0.5] * layout.layers, module.lm_head
        weights = Weights(scales, projections, norm.weight, norm.variance_epsilon, head.weight, head)
        self.store = Store(layout, BLOCK * BLOCKS, rows, CHUNK + 2, torch.float32, torch.device("cpu"))
        self.keeper, self.module = Keeper(self.store, weights, Holds(rows, 30), BLOCK), module
        self.free, self.cached = random.Random(0).sample(range(BLOCKS), BLOCKS), {}
        self.read, self.held = 0, set()

    async def call(self, method, key, *arguments):
        found = self.keeper.call(method, key, *arguments)
        self.held -= self.keeper.holds.take_released()
        return found

    async def run(self, ids, key, cache_salt):
        self.generate(list(ids), [0], key)

    @torch.inference_mode()
    def generate(self, prompt, written, key):
        """As in vLLM, the last token that is written is never read."""
        ids, blocks, start = prompt + written[:-1], [], 0
        while start + BLOCK < len(prompt) and tuple(ids[: start + BLOCK]) in self.cached:
            blocks.append(self.cached[tuple(ids[: (start := start + BLOCK)])])
        blocks += [self.free.pop() for _ in range(start, len(ids), BLOCK)]
        self.cached |= {
            tuple(ids[:end]): blocks[end // BLOCK - 1] for end in range(BLOCK, len(ids) + 1, BLOCK)
        }
        layers = self._activations(ids)
        while start < len(ids):
            step = range(start, min(start + CHUNK, max(len(prompt), start + 1)))
            slots = {at: blocks[at // BLOCK] * BLOCK + at % BLOCK for at in step}
            answering = {at: slot for at, slot in slots.items() if at >= len(prompt) - 1}
            self.keeper.before_step([Scheduled(key, key, answering)], [])
            rows = [*step, 0, 0]  # padding: one token with the slot -1, and one with none
            self.store.begin(len(rows), torch.tensor([*slots.values(), -1]))
            for number, (queries, keys, outputs, states) in enumerate(layers):
                self.store.keep_inputs(number, queries[rows], keys[rows])
                self.store.keep_outputs(number, outputs[rows])
                self.store.keep_states(number, states[rows])
            normed = self.module.model.norm(states[[0, step[-1]]])  # after another request's
            self.keeper.after_logits(normed, self.module.lm_head(normed))
            start, self.read = step.stop, self.read + len(step)
        self.keeper.before_step(
            [], [Finished(key, key, prompt + written, len(prompt), len(ids), blocks, None)]
        )
        self.held.add(key)

    def _activations(self, ids):
        model, found, width = self.module.model, [], self.store.layout.width
        states = model.embed_tokens(torch.tensor([ids]))
        rotation = model.rotary_emb(states, torch.arange(len(ids))[None])
        for layer in model.layers:
            block, normed = layer.self_attn, layer.input_layernorm(states)
            queries, keys, values = (
                part(normed).unflatten(-1, (-1, width)).transpose(1, 2)
                for part in (block.q_proj, block.k_proj, block.v_proj)
            )
            queries, keys = apply_rotary_pos_emb(queries, keys, *rotation)
            attend = torch.nn.functional.scaled_dot_product_attention
            outputs = attend(queries, keys, values, is_causal=True, enable_gqa=True)
            states = states + block.o_proj(outputs.transpose(1, 2).flatten(2))
            states = states + layer.mlp(layer.post_attention_layernorm(states))
            found.append([*(part[0].transpose(0, 1) for part in (queries, keys, outputs)), states[0]])
        return found


def observer_of(tracer, heads=None, origins=True, **options):
    profile = tracer.pipeline.profile
    engine = Engine(tracer.model.module, heads or profile.summary.observed_heads, **options)
    return Observer(engine, tracer.model.tokenizer, ServedModel("big", profile), origins)


@contextmanager
def plugin_server(observer, answer):
    """It writes `answer` to every chat. Gives its address."""
    app, tokenizer = FastAPI(), observer.tokenizer
    app.state.headtrace = observer
    add_routes(app)

    @app.post("/v1/chat/completions")
    async def chat(request: Request):
        body = await request.json()
        text = tokenizer.apply_chat_template(body["messages"], tokenize=False, add_generation_prompt=True)
        if key := body.get("kv_transfer_params", {}).get(NAME):
            observer.engine.generate(
                tokenizer.encode(text), tokenizer.encode(answer + tokenizer.eos_token), key
            )
        if body.get("stream"):
            return EventSourceResponse(own if own == "[DONE]" else json.dumps(own) for own in stream(answer))
        return completion(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
