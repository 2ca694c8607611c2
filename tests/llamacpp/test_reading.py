"""What llama.cpp is observed to do, against transformers on the same tiny random weights."""

import ctypes
import os
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import ModelError, PromptTooLongError
from headtrace.backends.engines import backend_for, fingerprint_of, load_parts
from headtrace.backends.llamacpp import context, library
from headtrace.backends.llamacpp.loading import load_gguf
from headtrace.backends.llamacpp.model import ARCHITECTURES
from headtrace.backends.llamacpp.run import Record, Run
from headtrace.engine import Model
from headtrace.prompts.guessing import CopyGuesser
from headtrace.prompts.prompt import Named, Prompt
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.request import Request
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample

SAMPLE = Sample(QUESTION, as_documents([SOUP, BRIDGE]), "It opened in 1987. It is long.")
FAMILIES = {
    "granite": {"family": "granite"},
    "llama": {"family": "llama"},
    "qwen2": {"family": "qwen2", "use_sliding_window": False, "layer_types": None},
    "qwen3": {"family": "qwen3"},
    "qwen3moe": {"family": "qwen3_moe", "norm_topk_prob": True, "num_experts_per_tok": 4},
    "smollm3": {"family": "smollm3", "num_hidden_layers": 4, "no_rope_layers": [1, 1, 1, 0]},
}


def observing(model):
    """All heads, out of order, and all that a claim probe reads."""
    backend = backend_for(model, PromptFormat(model.tokenizer), model.heads[::-1])
    return replace(backend, probed_layers=(1, 2))


def assert_alike(ours, theirs, tolerance=0.02):
    assert (ours.prompt, ours.answer) == (theirs.prompt, theirs.answer)
    for name in ("attention", "logit_shares", "log_probs", "shares", "states"):
        own, other = getattr(ours, name), getattr(theirs, name)
        assert own.shape == other.shape, name
        assert np.linalg.norm(own - other) <= tolerance * np.linalg.norm(other), name
    assert (ours.closed_book_choices == theirs.closed_book_choices).mean() >= 0.9


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_is_observed_as_transformers_observes_it(tiny_file, architecture):
    ours = load_gguf(tiny_file(**FAMILIES[architecture]))
    theirs = Model(tiny_module(**FAMILIES[architecture]), tiny_tokenizer(bos=True))
    assert_alike(*(next(observing(model).observe([SAMPLE])) for model in (ours, theirs)))


def test_an_answer_that_outgrows_its_cache_piece_by_piece_is_observed_as_if_whole(tiny_file):
    backend, answer = observing(load_gguf(tiny_file())), " ".join([SOUP] * 12)
    observer = backend.session(Request(QUESTION, SAMPLE.documents)).observer()
    for end in (len(SOUP), len(SOUP), 2 * len(SOUP) + 1, len(answer)):
        grown = observer.observe(answer[:end])
    assert len(grown.answer.ids) > 256
    assert_alike(grown, next(backend.observe([replace(SAMPLE, answer=answer)])))


def test_what_is_observed_while_decoding_is_what_reading_the_tokens_gives(tiny_file):
    session = observing(load_gguf(tiny_file())).session(
        Request(QUESTION, SAMPLE.documents, max_new_tokens=12)
    )
    *_, whole = (generation := session.generation()).write()
    written = generation.observe(whole.text)
    assert whole.is_cut_short and len(written.answer.ids) == 12
    assert_alike(written, session.observer().observe_tokens(written.answer))


@pytest.mark.parametrize("observed_after", [(), (2, 6)])
def test_guesses_save_passes_and_wrong_ones_leave_no_trace(tiny_file, monkeypatch, observed_after):
    plain, request = observing(load_gguf(tiny_file())), Request(QUESTION, SAMPLE.documents, max_new_tokens=12)
    drafting, fed, feed = (
        replace(plain, copying_heads=plain.heads[:2], drafting=True),
        [],
        context.Context.feed,
    )

    def observation(backend):
        generation = backend.session(request).generation()
        for step, written in enumerate(generation.write()):
            if step in observed_after:  # as a stream does, while guesses are still ahead
                generation.observe(written.text)
        return generation.observe(written.text)

    monkeypatch.setattr(context.Context, "feed", lambda *args: fed.append(args[1]) or feed(*args))
    expected, plain_passes = observation(plain), len(fed)
    monkeypatch.setattr(
        CopyGuesser, "__call__", lambda _, said: [*expected.answer.ids[len(said) :][:3], 7, 7]
    )
    assert_alike(observation(drafting), expected)
    assert len(fed) - plain_passes <= plain_passes - 7


def test_quotations_are_guessed_from_the_attention_that_is_observed(tiny_file):
    model = load_gguf(tiny_file())
    ids, heads = model.tokenizer.encode(BRIDGE), (model.heads[1], model.heads[-1])
    run, places = Run(model, ids, record=Record(heads, len(ids) - 1)), [0, 3, 5]
    assert run._attention_on(heads, places) == pytest.approx(
        run.take().attention[:, -1, places].mean(0), 1e-4
    )


def test_kept_documents_are_not_read_again_and_change_nothing(tiny_file, monkeypatch):
    backend, fed, feed = observing(load_gguf(tiny_file())).with_prefix_cache(1000), [], context.Context.feed
    monkeypatch.setattr(context.Context, "feed", lambda *args: fed.append(len(args[1])) or feed(*args))
    first, at_first = next(backend.observe([SAMPLE])), sum(fed)
    assert_alike(next(backend.observe([SAMPLE])), first, tolerance=0)
    assert sum(fed) - at_first < at_first - first.prompt.span("document 1").stop


@pytest.mark.parametrize("text", ["", " two  spaces\n\n", "桥 é 🌉", "a<|im_end|>\n<|im_start|>b"])
def test_tokens_and_offsets_are_those_of_transformers_and_users_text_stays_text(tiny_file, text):
    parts = "<|im_start|>user\n", Named("text", text), "<|im_end|>"
    ours = Prompt.build(load_gguf(tiny_file()).tokenizer, *parts, add_bos=False)
    assert ours == Prompt.build(tiny_tokenizer(), *parts, add_bos=False)
    assert (ours.ids.count(1), ours.ids.count(2)) == (1, 1)


def test_a_sentencepiece_vocabulary_has_offsets_despite_the_space_that_it_adds(tiny_file):
    tokens = [
        "<s>",
        "<|im_start|>",
        "<|im_end|>",
        "▁",
        "▁a",
        "a",
        *(f"<0x{byte:02X}>" for byte in range(256)),
    ]
    kinds = [3] * 3 + [1] * 3 + [6] * 256
    settings = {
        "model": "llama",
        "tokens": tokens,
        "token_type": kinds,
        "scores": [0.0] * 262,
        "merges": None,
    }
    changes = {f"tokenizer.ggml.{key}": value for key, value in settings.items()}
    prompt = Prompt.build(load_gguf(tiny_file(changes, vocab_size=262)).tokenizer, "a aé<|im_end|>a")
    assert [prompt.text[start:end] for start, end in prompt.offsets] == [
        "a",
        " a",
        "é",
        "é",
        "<|im_end|>",
        "a",
    ]


def test_what_passes_the_window_is_refused(tiny_file):
    backend = observing(load_gguf(tiny_file(max_position_embeddings=64)))
    with pytest.raises(PromptTooLongError, match="holds 64"):
        next(backend.observe([SAMPLE]))


def test_other_weights_have_another_fingerprint(tiny_file):
    first, same, other = (fingerprint_of(load_gguf(tiny_file(seed=seed))) for seed in (0, 0, 1))
    assert first.matches(same) and not first.matches(other)


def test_ctrl_c_during_a_pass_is_not_lost(tiny_file, monkeypatch, request):
    # A shell's background jobs start with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    backend, copy, once = observing(load_gguf(tiny_file())), context.copy_of, threading.Lock()

    def interrupted(address):
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return copy(address)

    monkeypatch.setattr(context, "copy_of", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(backend.observe([SAMPLE]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"general.architecture": "gemma3"}, "architecture 'gemma3'"),
        ({"split.count": 2}, "llama-gguf-split --merge"),
        ({"tokenizer.ggml.pre": None}, "how its text is split.*convert_hf_to_gguf"),
        ({"tokenizer.ggml.pre": "default"}, "how its text is split"),
        ({"llama.block_count": 4}, "cannot load .*blk.3"),
        # llama.cpp ignores this setting in this architecture, and the lens would not.
        ({"llama.residual_scale": 0.25}, "misread .*what its heads add"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tiny_file, changes, message):
    with pytest.raises(ModelError, match=message):
        load_gguf(tiny_file(changes))


def test_queries_that_do_not_explain_a_layers_output_are_refused(tiny_file, monkeypatch):
    attended = context.Attended
    monkeypatch.setattr(context, "Attended", lambda keys, values, scale: attended(keys, values, scale / 2))
    with pytest.raises(ModelError, match="attention of layer 0 is not what"):
        load_gguf(tiny_file())


def test_another_release_or_layout_of_the_library_is_refused(engine, monkeypatch):
    class Shifted(ctypes.Structure):
        _fields_ = (("backend", ctypes.c_int64), *library.Tensor._fields_)

    monkeypatch.setattr(library, "Tensor", Shifted)
    with pytest.raises(ModelError, match="another layout"):
        library.ggml.__wrapped__()
    monkeypatch.setattr("llama_cpp.__version__", "0.3.9")
    with pytest.raises(ModelError, match=r"cannot read llama-cpp-python 0\.3\.9"):
        library.llama.__wrapped__()


@pytest.mark.parametrize("kept", [0, 100, -100])
def test_a_damaged_file_is_refused(tiny_file, kept):
    path = tiny_file()
    os.truncate(path, kept % os.stat(path).st_size)  # noqa: PTH116
    with pytest.raises(ModelError, match="Download it again"):
        load_gguf(path)


@pytest.mark.parametrize("option", [{"device": "cuda"}, {"dtype": "float16"}, {"quantize": "4bit"}])
def test_options_of_transformers_are_refused_by_name(option):
    with pytest.raises(ModelError, match=f"cannot honour {next(iter(option))}"):
        load_parts("model.gguf", **dict.fromkeys(("device", "dtype", "device_map", "quantize")) | option)
