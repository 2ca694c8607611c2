import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headtrace.text.reasoning import MARKERS, final_answer, split_reasoning

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|start|>assistant<|channel|>final<|message|>"
pieces = st.sampled_from([*MARKERS, ANALYSIS, FINAL, "final", "a", "B.", " ", "\n", "`", "<", "<|", "😀"])


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("<think>Hm.</think>Yes.", "Hm.", "Yes."),
        (" \n<think>\nHm.\n\nSo.\n</think>\n\nYes.\n", "Hm.\n\nSo.", "Yes."),
        ("<think>\n\n</think>\n\nYes.", None, "Yes."),
        ("<think>Hm.</think>\n<think>So.</think>Yes.", "Hm.\n\nSo.", "Yes."),
        ("<think>Hm.</think>\n", "Hm.", ""),
        ("<thought>Hm.</thought>Yes.", "Hm.", "Yes."),
        ("<think>Hm.</think>Write `</think>` last.", "Hm.", "Write `</think>` last."),
        (f"{ANALYSIS}Hm.<|end|>{FINAL}Yes.<|return|>\n", "Hm.", "Yes."),
        (f"{ANALYSIS}Hm.<|end|><|channel|>commentary<|message|>So.{FINAL}Yes.", "Hm.\n\nSo.", "Yes."),
        ("<|channel|>final<|message|>Yes.<|end|> And no.", None, "Yes.<|end|> And no."),
    ],
)
def test_reasoning_is_told_from_the_answer(text, reasoning, answer):
    split = final_answer(text)
    assert split[:2] == (reasoning, answer) and text[split.start :].startswith(answer)


@pytest.mark.parametrize(
    "text",
    [
        " Plain text. ",
        "<think>Hm, it was",
        "<think>Hm.</think><think>It was",
        "<thought>Hm.</think>Yes.",
        "Hm.\n</think>\n\nyes",
        "It opened in 1978.</think>",
        f"{ANALYSIS}Hm, it",
        "`<think>` opens it, and `</think>` closes it.",
        "It writes <think>its thoughts</think> First.",
        "Close it with `</think>`.",
        'The tag "</think>" Closes it.',
        "It stops at </think> and then answers.",
        "The last tag is </think>",
        "For example:\n```\nHm.\n</think>\nYes.\n```",
        "<|channel|> is a token of gpt-oss.",
        f"It begins with {ANALYSIS} as a rule.",
    ],
)
def test_a_mention_or_an_unpaired_marker_hides_nothing(text):
    assert final_answer(text) == (None, text, 0)


def test_an_open_prompt_makes_the_first_words_reasoning():
    assert split_reasoning("Hm, it", is_open=True)[:2] == ("Hm, it", "")
    assert split_reasoning("<think>Hm.</think>Yes.", is_open=True)[:2] == ("Hm.", "Yes.")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(text=st.lists(pieces, max_size=8).map("".join), is_open=st.booleans())
def test_the_parts_of_a_growing_text_only_get_longer(text, is_open):
    splits = [split_reasoning(text[:end], is_open=is_open, is_growing=True) for end in range(len(text) + 1)]
    for earlier, later in zip(splits, [*splits[1:], split_reasoning(text, is_open=is_open)], strict=True):
        assert (later.reasoning or "").startswith(earlier.reasoning or "")
        assert later.answer.startswith(earlier.answer) and text[later.start :].startswith(later.answer)
