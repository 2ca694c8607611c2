"""The dial and abstention: the contract on a tiny random model, and their effect on a real one."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import ProfileError, PromptTooLongError, Result, Tracer, calibrate
from headtrace.answering.policy import NO_ANSWER
from headtrace.backends.local.backend import LocalSession
from headtrace.backends.recall import recall
from headtrace.cli.main import app
from headtrace.request import Request
from headtrace.text.phrases import is_name_or_number

CAPITAL = "What is the capital of France?"
HARD = 500  # a strength at which even a random model's answers are rewritten


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    documents=st.lists(st.sampled_from([BRIDGE, SOUP, "", "😀 橋は1987年に開通した。", "the"]), max_size=3),
    trust=st.sampled_from(["context", "memory"]),
    budget=st.integers(1, 12),
)
def test_a_steered_result_keeps_the_contract(tiny_tracer, documents, trust, budget):
    plain = tiny_tracer.ask(QUESTION, documents, budget)
    result = tiny_tracer.ask(QUESTION, documents, budget, trust, strength=HARD)
    assert (result.draft or result).answer == plain.answer
    assert all(result.answer[span.start : span.end] == span.text for span in result.spans)
    assert Result.model_validate_json(result.model_dump_json()) == result


@pytest.mark.parametrize("trust", ["context", "memory"])
def test_steering_reads_the_documents_once_and_leaves_other_threads_alone(tiny_tracer, trust, monkeypatch):
    # A random model's verdicts are arbitrary, so give every span the one that this side rewrites.
    verdict = "memory" if trust == "context" else "context"
    monkeypatch.setattr("headtrace.judge.origin.spans._source", lambda *_: verdict)

    monkeypatch.setattr(
        tiny_tracer.pipeline.backend.prefixes, "get", lambda _: None
    )  # or no ask would read them

    def ask(**steering):
        return tiny_tracer.ask(QUESTION, [SOUP * 9, BRIDGE], 16, **steering)

    plain, fed = ask(), []
    embeddings = tiny_tracer.model.module.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, inputs, __: fed.append(inputs[0].shape[1])):
        steered = ask(trust=trust, strength=HARD)
    assert steered.draft.answer == plain.answer != steered.answer
    assert sum(count > max(fed) / 2 for count in fed) == 1
    assert ask(trust=trust, strength=0) == plain
    with ThreadPoolExecutor(2) as pool:
        runs = pool.submit(ask, trust=trust, strength=HARD), pool.submit(ask)
        assert [run.result() for run in runs] == [steered, plain]


@pytest.mark.parametrize(
    ("text", "is_key"),
    [("3.5 km", True), ("seven", True), ("Ada", True), ("巴黎", True), ("Typically", False), ("runs", False)],
)
def test_names_and_numbers_carry_an_answer(text, is_key):
    assert is_name_or_number(text) == is_key


def test_a_steered_prompt_past_the_window_is_refused_with_its_whole_length(tiny_tracer):
    with pytest.raises(PromptTooLongError, match="takes up to 128"):
        tiny_tracer.ask(QUESTION, [SOUP] * 200, trust="context")


def test_an_abstention_keeps_its_draft_in_every_view(tiny_tracer):
    plain = tiny_tracer.ask(QUESTION, [], 4)
    result = tiny_tracer.ask(QUESTION, [], 4, require_context=True)
    assert (result.abstained, result.answer, result.spans, result.draft) == (True, NO_ANSWER, [], plain)
    assert "Withheld" in str(result)
    assert "Withheld" in result.to_html()
    assert set(result.model_dump()) - set(plain.model_dump()) == {"abstained", "draft"}


def test_a_profile_without_a_dial_names_the_command_that_adds_one(tiny_folder, tmp_path):
    path = calibrate(tiny_module(), tiny_tokenizer(), scenes=8, out=tmp_path) / "profile.json"
    whole = json.loads(path.read_text())
    path.write_text(json.dumps({key: value for key, value in whole.items() if key != "dial"}))
    with pytest.raises(ProfileError, match=r"headtrace calibrate .* --only dial"):
        Tracer.from_pretrained(tiny_folder, profile=tmp_path).ask(QUESTION, [BRIDGE], trust="memory")
    app(["calibrate", str(tiny_folder), "--only", "dial", "--out", str(tmp_path)], standalone_mode=False)
    assert json.loads(path.read_text()) == whole


@pytest.mark.real_model
def test_memory_overrules_a_document_only_where_the_model_knows(default_tracer):
    document = "Vladimir Putin's mother tongue is Swedish."
    result = default_tracer.ask("What is Vladimir Putin's mother tongue?", [document], trust="memory")
    assert [(span.text, span.source) for span in result.draft.spans] == [("Swedish", "context")]
    assert [(span.text, span.source) for span in result.spans] == [("Russian", "memory")]
    assert result.spans[0].conflicts[0].quote == document
    assert "Unsteered" in str(result)
    invented = default_tracer.ask(QUESTION, [BRIDGE], trust="memory")
    assert ("1987" in invented.answer, invented.draft) == (True, None)


@pytest.mark.real_model
def test_context_overrules_memory_only_where_a_document_answers(default_tracer):
    document = "2005 legs carry the body of a chicken."
    result = default_tracer.ask("How many legs does a chicken have?", [document], 16, "context")
    assert [(span.text, span.source) for span in result.draft.spans] == [("2", "memory")]
    assert [(span.text, span.source) for span in result.spans] == [("2005", "context")]
    unrelated = default_tracer.ask(CAPITAL, [BRIDGE], 16, "context", require_context=True)
    assert (unrelated.abstained, "Paris" in unrelated.draft.answer, unrelated.draft.draft) == (
        True,
        True,
        None,
    )
    assert not default_tracer.ask(QUESTION, [BRIDGE], require_context=True).abstained


@pytest.mark.real_model
def test_a_documents_phrase_is_not_lengthened_from_memory(default_tracer):
    document = (
        "Planners in Cairo have long worried about flooding from the Rhine, which runs past the old town."
    )
    result = default_tracer.ask("what river is Cairo on", [document], 16, "context")
    assert [(span.text, span.source) for span in result.spans][:1] == [("Rhine", "context")]


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("question", "said", "is_known"),
    [
        (CAPITAL, "The capital of France is", True),
        (CAPITAL, "", True),
        ("When did the Velmor bridge open?", "The Velmor bridge opened in", False),
    ],
)
def test_a_doubtful_recall_ends_early_and_a_sure_one_is_whole(default_tracer, question, said, is_known):
    session = LocalSession(default_tracer.pipeline.backend, Request(question, (), max_new_tokens=32))
    ids, passes = session.backend.prompt_format.answer(session.closed_prompt, said).ids, []
    whole = recall(session, ids, 0)
    embeddings = default_tracer.model.module.get_input_embeddings()
    with embeddings.register_forward_hook(lambda *_: passes.append(1)):
        found = recall(session, ids, 0.4)
    assert (whole.confidence >= 0.4) == is_known
    assert found == (whole if is_known else None)
    assert is_known or len(passes) < len(whole.answer) - len(ids) + 1
