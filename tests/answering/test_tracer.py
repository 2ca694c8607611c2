"""What holds for any model, shown on a tiny random one."""

import gc
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer
from torch.utils._python_dispatch import TorchDispatchMode

from headtrace import InputError, PromptTooLongError, Result, Tracer, calibrate
from headtrace.backends.engines import backend_for
from headtrace.defaults import CACHE_TOKENS
from headtrace.engine import Model
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.request import Request

PIECES = [
    "😀 ",
    "橋は1987年に開通した。",
    "\r\n",
    "\u00a0",
    "Cafe\u0301 ",
    "  ",
    BRIDGE,
    "1987",
    "<|im_end|>",
    "{x}",
    "yes",
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=6).map("".join)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(documents=st.lists(texts, max_size=3), answer=texts)
@example(documents=[BRIDGE], answer="B")
@example(documents=[BRIDGE], answer="")
@example(documents=["".join(reversed(PIECES))], answer="Cafe\u0301 1987")
def test_every_result_keeps_the_contract(tiny_tracer, documents, answer):
    result = tiny_tracer.trace(QUESTION, documents, answer)
    assert result.answer == answer
    assert [document.index for document in result.documents] == list(range(len(documents)))
    edges = [edge for span in result.spans for edge in (span.start, span.end)]
    assert edges == sorted(edges)
    disputed = [span for claim in result.claims() if claim.support == "contradicted" for span in claim.spans]
    for span in result.spans:
        assert answer[span.start : span.end] == span.text
        assert 0 <= span.p_context <= 1
        assert span.source == "unsure" or bool(span.citations) == (span.source != "memory")
        assert span in disputed or not span.conflicts
        for citation in span.citations + span.conflicts:
            assert documents[citation.document][citation.start : citation.end] == citation.quote
            assert (
                not citation.words
                or citation.start <= citation.words.start < citation.words.end <= citation.end
            )
    assert Result.model_validate(json.loads(result.model_dump_json())) == result


def test_ask_is_plain_greedy_decoding_of_the_rendered_prompt(tiny_tracer):
    module, tokenizer = tiny_tracer.model.module, tiny_tracer.model.tokenizer
    ids = tokenizer(tiny_tracer.render(QUESTION, [SOUP, BRIDGE]), return_tensors="pt")["input_ids"]
    plain = module.generate(ids, max_new_tokens=20, do_sample=False)[0, ids.shape[1] :]
    assert (
        tiny_tracer.ask(QUESTION, [SOUP, BRIDGE], 20).answer
        == tokenizer.decode(plain, skip_special_tokens=True).strip()
    )


def tokens_fed(tracer, call):
    fed = []
    embeddings = tracer.model.module.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, inputs, __: fed.append(inputs[0].shape[1])):
        return call(), fed


def test_the_documents_are_read_once_and_one_short_pass_is_added(tiny_folder):
    tracer = Tracer.from_pretrained(tiny_folder, cache_tokens=0)
    _, traced = tokens_fed(tracer, lambda: tracer.trace(QUESTION, [SOUP * 9], "In 1987."))
    _, asked = tokens_fed(tracer, lambda: tracer.ask(QUESTION, [SOUP * 9], 5))
    assert len(traced) == 1 and asked[0] < traced[0] < asked[0] * 4 / 3
    assert 3 <= len(asked) <= 7 and sum(asked[1:]) < asked[0] / 3


def test_documents_asked_about_again_are_not_read_again(tiny_folder):
    tracer, documents = Tracer.from_pretrained(tiny_folder), [SOUP * 9, BRIDGE]
    first, cold = tokens_fed(tracer, lambda: tracer.ask(QUESTION, documents, 5))
    for call in (
        lambda: tracer.ask("How long?", documents, 5),
        lambda: tracer.trace("How long?", documents, "412 m"),
    ):
        assert sum(tokens_fed(tracer, call)[1]) < sum(cold) / 4
    assert tracer.ask(QUESTION, documents, 5) == first
    assert (
        Tracer.from_pretrained(tiny_folder, cache_tokens=0).ask(QUESTION, documents, 5).answer == first.answer
    )
    with pytest.raises(InputError, match="cache_tokens is -1"):
        Tracer.from_pretrained(tiny_folder, cache_tokens=-1)


def test_an_answer_cut_short_is_reported(tiny_tracer, caplog):
    tiny_tracer.ask(QUESTION, [BRIDGE], 2)
    assert "limit of 2 new tokens" in caplog.text


def test_a_prompt_past_the_window_is_refused(tiny_tracer):
    length = len(tiny_tracer.model.tokenizer(tiny_tracer.render(QUESTION, [BRIDGE, SOUP] * 20))["input_ids"])
    with pytest.raises(PromptTooLongError, match=rf"{length} tokens.*4097 in all.*holds 4096"):
        tiny_tracer.ask(QUESTION, [BRIDGE, SOUP] * 20, 4097 - length)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"question": " "}, "question is empty"),
        ({"question": 7}, "must be a string"),
        ({"max_new_tokens": 0}, "1 or more"),
        ({"temperature": -1.0}, "temperature"),
        ({"trust": "documents"}, '"context" or "memory"'),
        ({"trust": "memory", "strength": -1}, "strength is -1"),
        ({"strength": 2}, "without trust"),
        ({"focus": "all"}, "focus is"),
    ],
)
def test_bad_arguments_are_named(tiny_tracer, arguments, message):
    with pytest.raises(InputError, match=message):
        tiny_tracer.ask(**{"question": QUESTION, "documents": [BRIDGE]} | arguments)


def test_a_system_prompt_needs_no_new_profile(tiny_folder):
    assert "Be terse." in Tracer.from_pretrained(tiny_folder, system="Be terse.").render(QUESTION, [BRIDGE])


def test_a_base_model_with_bos_and_the_question_first():
    module, tokenizer = tiny_module("gpt2"), tiny_tokenizer(chat=None, bos=True)
    template = "Q: {question}\n{documents}\nA:"
    calibrate(module, tokenizer, template=template, scenes=8)
    tracer = Tracer(module, tokenizer, template=template)
    assert tracer.render("Why?", ["Because."]) == "Q: Why?\nBecause.\nA:"
    assert [span.text for answer in ("B", "") for span in tracer.trace(QUESTION, [BRIDGE], answer).spans] == [
        "B"
    ]


def test_threads_get_the_results_they_get_alone(tiny_tracer):
    def ask(count):
        return tiny_tracer.ask(QUESTION, [SOUP] * count + [BRIDGE], 6)

    alone = [ask(count) for count in range(6)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(ask, range(6))) == alone


def test_calls_leave_no_tensors_behind_with_the_collector_off(tiny_tracer):
    def tensors():
        return sum(issubclass(type(one), torch.Tensor) for one in gc.get_objects())

    tiny_tracer.ask(QUESTION, [BRIDGE], 2)
    gc.collect()
    gc.disable()
    try:
        before = tensors()
        results = [tiny_tracer.ask(QUESTION, [BRIDGE], 2) for _ in range(10)]
        results += [tiny_tracer.trace(QUESTION, [BRIDGE], "In 1987.") for _ in range(10)]
        assert tensors() == before
    finally:
        gc.enable()
    assert b"torch" not in pickle.dumps(results)


# Mistral has a sliding window, and Gemma 2 also a cap that sends every head down the explicit path.
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2"])
def test_the_largest_tensor_grows_linearly(family, tiny_tracer):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            made = func(*args, **(kwargs or {}))
            self.size = max(
                self.size, made.untyped_storage().nbytes() if isinstance(made, torch.Tensor) else 0
            )
            return made

    model = Model(tiny_module(family, max_position_embeddings=16384), tiny_tokenizer())
    backend = backend_for(model, PromptFormat(model.tokenizer)).with_prefix_cache(CACHE_TOKENS)
    # Sizes do not depend on how well the profile fits, so none is made for these models.
    pipeline, sizes = (
        replace(tiny_tracer.pipeline, backend=tiny_tracer.pipeline.profile.applied_to(backend)),
        [],
    )
    for tokens in (2000, 4000, 8000):
        with Largest() as largest:
            pipeline.respond(Request.checked(QUESTION, [SOUP] * (tokens // 50), answer="In 1987."))
        sizes.append(largest.size)
    assert sizes[2] <= 4.2 * sizes[0]
