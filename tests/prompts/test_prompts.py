import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import BRIDGE, CHAT, QUESTION, tiny_tokenizer

from headtrace.errors import InputError
from headtrace.prompts.prompt import Named, Prompt
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.documents import as_documents

TOKENIZER, PIECES = tiny_tokenizer(), tiny_tokenizer(kind="pieces")
seeded = settings(derandomize=True, deadline=None, max_examples=100)
awkward = st.lists(
    st.sampled_from(
        ["😀", "橋は", "\r\n", "\u00a0", "e\u0301", "  ", "user", "<|im_end|>", "<|im_", "{question}", "a. B"]
    )
    | st.text(max_size=6),
    max_size=8,
).map("".join)


def prompt_for(question, documents, tokenizer=TOKENIZER, **options):
    return PromptFormat(tokenizer, **options).prompt(question, as_documents(documents))


def controls(prompt):
    return [token for token in prompt.ids if token < 3]


@seeded
@given(question=awkward, documents=st.lists(awkward, max_size=3), system=awkward.filter(bool))
def test_users_text_stays_text_at_its_own_span(question, documents, system):
    prompt = prompt_for(question, documents, system=system)
    assert controls(prompt) == controls(prompt_for("q", []))
    assert TOKENIZER.decode(prompt.ids, clean_up_tokenization_spaces=False) == prompt.text
    named = {"question": question if question.strip() else "Summarize the documents."} | {
        f"document {i}": text for i, text in enumerate(documents) if text.strip()
    }
    for name, text in named.items():
        assert prompt.text[slice(*prompt.spans[name])] == text
        assert text in TOKENIZER.decode([prompt.ids[position] for position in prompt.span(name)])


@seeded
@given(text=awkward)
def test_decoded_offsets_agree_with_the_tokenizers(text):
    text = text.replace("\ufffd", "").replace("<|im_end|>", "").replace("<s>", "").strip()
    encoded = Prompt.build(TOKENIZER, text)
    decoded = Prompt.from_ids(TOKENIZER, encoded.ids)
    assert (decoded.text, decoded.offsets) == (text, encoded.offsets)


def test_an_ordinary_prompt_has_the_tokens_of_its_text():
    prompt = prompt_for(QUESTION, [BRIDGE, {"text": "More.", "title": "A title"}])
    assert list(prompt.ids) == TOKENIZER(prompt.text, add_special_tokens=False)["input_ids"]
    assert "A title\nMore." in prompt.text


def test_repeated_and_quoted_text_gets_its_own_span():
    prompt = prompt_for(f"Is this true: {BRIDGE}", ["user", BRIDGE, BRIDGE])
    spans = [prompt.span(name) for name in ("document 0", "document 1", "document 2", "question")]
    assert [span.start for span in spans] == sorted({span.start for span in spans})
    assert prompt.spans["document 0"][0] > prompt.text.index("user\n")


@pytest.mark.parametrize("chat", [CHAT, None])
@pytest.mark.parametrize("bos", [True, False])
def test_bos_comes_once_or_not_at_all(chat, bos):
    prompt = prompt_for(QUESTION, ["<s>" + BRIDGE], tiny_tokenizer(chat, bos))
    assert prompt.ids.count(0) == bos
    assert (prompt.ids[0] == 0) == bos


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("chat", [CHAT, None])
def test_an_answer_is_tokenised_as_a_continuation(kind, chat):
    tokenizer = tiny_tokenizer(chat, kind=kind)
    prompt_format = PromptFormat(tokenizer)
    prompt = prompt_format.prompt(QUESTION, ())
    answer = prompt_format.answer(prompt, "It opened in 1987.")
    whole = prompt.text + ("" if chat else " ") + answer.text
    assert list(prompt.ids + answer.ids) == tokenizer(whole, add_special_tokens=False)["input_ids"]
    assert tokenizer.decode([answer.ids[i] for i in answer.tokens(13, 17)]).strip().startswith("1987")
    assert 2 not in prompt_format.answer(prompt, "a<|im_end|>b").ids


def test_a_tokenizer_set_to_truncate_does_not():
    tokenizer = tiny_tokenizer()
    tokenizer.model_max_length = 8
    tokenizer(BRIDGE, truncation=True)
    assert Prompt.build(tokenizer, BRIDGE).ids == Prompt.build(TOKENIZER, BRIDGE).ids


def test_a_template_without_a_system_role_gets_the_system_prompt_in_the_turn():
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + CHAT
    assert (
        "user\nBe brief.\n\nReply to this message: q"
        in prompt_for("q", [], tiny_tokenizer(strict), system="Be brief.").text
    )


def test_the_users_template_and_system_prompt_are_used():
    text = prompt_for(
        "{x}?", ["d"], system="Be brief.", template='Q: {question} {"json": 1}\n{documents}'
    ).text
    assert 'system\nBe brief.<|im_end|>\n<|im_start|>user\nQ: {x}? {"json": 1}\nDocument: d<|im_end|>' in text


@pytest.mark.parametrize("template", ["{question}", "{documents}", "{documents}{question}{question}"])
def test_a_template_needs_each_field_once(template):
    with pytest.raises(InputError, match="once each"):
        PromptFormat(TOKENIZER, template=template)


def test_an_unknown_span_is_named():
    with pytest.raises(InputError, match="no span 'b'. It has: a".replace(".", r"\.")):
        Prompt.build(TOKENIZER, Named("a", "text")).span("b")


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        (BRIDGE, "must be a list"),
        (None, "must be a list"),
        ([3], r"documents\[0\] must be"),
        (["a", {"content": "b"}], r'documents\[1\] has no "text"'),
        ([{"text": None}], "must be a string"),
        (["a\ud800"], "unpaired surrogate"),
    ],
)
def test_bad_documents_are_named(documents, message):
    with pytest.raises(InputError, match=message):
        as_documents(documents)


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@seeded
@given(data=st.data())
def test_an_earlier_result_changes_nothing_in_decoding(kind, data):
    tokenizer = TOKENIZER if kind == "bytes" else PIECES
    words = awkward.map(lambda text: tokenizer(text)["input_ids"])
    strays = st.lists(st.integers(0, len(tokenizer) - 1), max_size=4)  # control tokens and loose bytes too
    ids = [token for run in data.draw(st.lists(words | strays, max_size=4)) for token in run]
    earlier, step = None, data.draw(st.integers(1, 5))
    for count in [*range(0, len(ids), step), len(ids)]:
        earlier = Prompt.from_ids(tokenizer, ids[:count], earlier)
        assert earlier == Prompt.from_ids(tokenizer, ids[:count])
