"""The tiny tracer with the tokenizer of a model that reasons, and what such a model writes."""

from copy import copy
from dataclasses import replace

from tiny import CHAT, VOCABULARY, tiny_module, tiny_tokenizer

from headtrace.engine import Model
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.reasoning import MARKERS

THOUGHT, ANSWER = "Zork says 1066 😀.\n\nNo, wait.", "The Velmor bridge opened in 1978. It is 412 m long."
THINK = f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}"
HARMONY = (
    f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>final<|message|>{ANSWER}"
)
# Each with its chat template, and the model's reply.
STYLES = {
    "unasked": (CHAT, THINK),
    "open": (CHAT + "{{ '<think>\\n' }}", THINK.removeprefix("<think>\n")),
    "harmony": (CHAT + "<|start|>assistant", f"{HARMONY}<|return|>"),
    "no template": (None, THINK),
}


def reasoner(tracer, style, special=True):
    """With `special`, each marker is one token that decoding skips."""
    tokenizer = tiny_tokenizer(STYLES[style][0])
    if special:
        tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    tracer = copy(tracer)
    tracer.model = Model(tiny_module(vocab_size=VOCABULARY + len(MARKERS)), tokenizer)
    parts = {"model": tracer.model, "prompt_format": PromptFormat(tokenizer), "prefixes": None}
    tracer.pipeline = replace(tracer.pipeline, backend=replace(tracer.pipeline.backend, **parts))
    return tracer
