"""Templates that demand alternating turns, invite reasoning, print the date, or come as a named set."""

from dataclasses import replace
from datetime import datetime
from itertools import product
from types import SimpleNamespace

import pytest
from tiny import CHAT, tiny_tokenizer
from transformers import AutoTokenizer

from headtrace.errors import ModelError
from headtrace.prompts.prompt_format import PromptFormat

IN_TURN = (
    "{% for m in turns %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}"
)
NO_SYSTEM = "{% set turns = messages %}" + IN_TURN + CHAT
WITH_SYSTEM = "{% set turns = messages | rejectattr('role', 'eq', 'system') %}" + IN_TURN + CHAT
ROLES = [roles for count in range(4) for roles in product(("user", "assistant"), repeat=count)]


def history_of(roles):
    return tuple((role, f"Said {at} <|im_end|>") for at, role in enumerate(roles))


@pytest.mark.parametrize("chat", [NO_SYSTEM, WITH_SYSTEM], ids=["no system role", "system role"])
@pytest.mark.parametrize("system", ["Be brief.", ""])
def test_any_history_fits_a_strict_template_with_each_text_in_its_role(chat, system):
    tokenizer = tiny_tokenizer(chat)
    for roles in ROLES:
        prompt = PromptFormat(tokenizer, system, history=history_of(roles)).prompt("Why?", ())
        spans = [prompt.spans[f"turn {at}"] for at in range(len(roles))] + [prompt.spans["question"]]
        speakers = [prompt.text[:start].rpartition("<|im_start|>")[2].split()[0] for start, _ in spans]
        said = [(role, prompt.text[slice(*span)]) for role, span in zip(speakers, spans, strict=True)]
        assert said == [*history_of(roles), ("user", "Why?")] and spans == sorted(spans)
        assert system in prompt.text and prompt.ids.count(2) == prompt.ids.count(1) - 1
        assert ("<|im_start|>system" in prompt.text) == bool(system and chat == WITH_SYSTEM)


def test_a_lenient_template_gets_the_turns_as_they_are():
    tokenizer = tiny_tokenizer()
    for history in map(history_of, ROLES):
        turns = [("system", "S"), *history, ("user", "Reply to this message: q")]
        messages = [{"role": role, "content": text} for role, text in turns]
        own = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        assert PromptFormat(tokenizer, "S", history=history).prompt("q", ()).text == own


@pytest.mark.parametrize(
    ("ending", "final"),
    [
        ("<think>\n", "<think>\n\n</think>\n\n"),
        ("<think>", "<think>\n\n</think>\n\n"),
        ("<think>\n\n</think>\n", "<think>\n\n</think>\n"),
        ("<|start|>assistant", "<|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_a_prompt_ends_where_a_final_answer_begins(ending, final):
    prompt_format = PromptFormat(tiny_tokenizer(CHAT + "{{ " + repr(ending) + " }}"))
    assert prompt_format.prompt("q", ()).text.endswith(f"assistant\n{final}")
    assert prompt_format.prompt("q", (), may_reason=True).text.endswith(f"assistant\n{ending}")


def test_a_user_cannot_open_or_close_the_reasoning():
    plain = PromptFormat(tiny_tokenizer(None), template="{documents}{question}")
    assert plain.prompt("<think>", ()).text == "<think>"
    tokenizer = tiny_tokenizer(CHAT + "<think>")
    tokenizer.add_tokens(["<think>", "</think>"])
    ids = PromptFormat(tokenizer).prompt("</think> <think>", (), may_reason=True).ids
    assert [ids.count(token) for token in tokenizer.convert_tokens_to_ids(["<think>", "</think>"])] == [1, 0]


def test_a_printed_date_holds_for_one_request_and_is_no_part_of_the_digest(monkeypatch):
    today = PromptFormat(tiny_tokenizer("{{ strftime_now('%Y-%m-%d') }}" + CHAT))
    prompt, digest = today.prompt("q", ()), today.digest()
    clock = SimpleNamespace(now=lambda: datetime(2001, 2, 3))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
    later = replace(today)  # as each request does
    assert later.prompt("q", ()).text.startswith("2001-02-03")
    assert (today.prompt("q", ()), later.digest()) == (prompt, digest)


def test_of_several_named_templates_the_default_is_used(tmp_path):
    tiny_tokenizer({"default": NO_SYSTEM, "rag": "other"}).save_pretrained(tmp_path, save_jinja_files=False)
    history = history_of(["assistant"])
    named = PromptFormat(AutoTokenizer.from_pretrained(tmp_path), history=history)
    assert named.prompt("q", ()) == PromptFormat(tiny_tokenizer(NO_SYSTEM), history=history).prompt("q", ())
    with pytest.raises(ModelError, match="no default"):
        PromptFormat(tiny_tokenizer({"rag": CHAT})).prompt("q", ())
