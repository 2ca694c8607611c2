"""Find the documents, the question and the answer among the tokens that vLLM really read and wrote."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokenizers.decoders import DecodeStream

from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import document_span, title_span
from headtrace.text.documents import Offsets
from headtrace.vllm_plugin.wire import Answered, UnobservedError


def located_prompt(tokenizer: Any, ids: Sequence[int], answered: Answered, ending: str = "") -> Prompt:
    """The prompt with the spans that `PromptFormat` names. `ending` is what its template ends a turn with.

    The search runs backwards, since earlier turns may repeat the question or quote the documents.
    """
    prompt = _decoded(tokenizer, ids)
    text = prompt.text.removesuffix(ending)
    spans = {"question": _last(text, answered.question, len(text), "The question")}
    before = spans["question"][0]
    for index, document in reversed(list(enumerate(answered.documents))):
        if document.text.strip() or document.title:
            found = spans[document_span(index)] = _last(text, document.text, before, f"Document {index + 1}")
            if document.title:
                found = _last(text, document.title, found[0], f"The title of document {index + 1}")
                spans[title_span(index)] = found
            before = found[0]
    return replace(prompt, spans=dict(sorted(spans.items(), key=lambda span: span[1])))


def located_answer(tokenizer: Any, prompt_ids: Sequence[int], ids: Sequence[int], text: str) -> Prompt:
    """The generated tokens that spell `text`, without the stop token or stop string that may follow."""
    written = _decoded(tokenizer, ids, prompt_ids[-1:])
    if not written.text.lstrip().startswith(text):
        raise UnobservedError("The generator wrote something before its answer, such as reasoning.")
    lead = len(written.text) - len(written.text.lstrip())
    count = written.tokens(lead, lead + len(text)).stop
    offsets = [(max(start - lead, 0), min(max(end - lead, 0), len(text))) for start, end in written.offsets]
    return Prompt(text, tuple(ids[:count]), tuple(offsets[:count]))


def _decoded(tokenizer: Any, ids: Sequence[int], context: Sequence[int] = ()) -> Prompt:
    """Encoding the text again could give other tokens. Tokens that share a character share their offsets."""
    stream, backend = DecodeStream(skip_special_tokens=False), tokenizer.backend_tokenizer
    for token in context:  # some tokenizers drop a space at the start of a text
        stream.step(backend, token)
    pieces, offsets, length = [], list[Offsets](), 0
    for count, token in enumerate(ids, 1):
        if piece := stream.step(backend, token):
            offsets += [(length, length + len(piece))] * (count - len(offsets))
            pieces.append(piece)
            length += len(piece)
    if unfinished := ids[len(offsets) :]:  # the limit on tokens fell inside a character
        pieces.append(backend.decode(list(unfinished), skip_special_tokens=False))
        offsets += [(length, length + len(pieces[-1]))] * len(unfinished)
    return Prompt("".join(pieces), tuple(ids), tuple(offsets))


def _last(text: str, part: str, before: int, name: str) -> Offsets:
    """Where `part` last stands before a position, or else after it. Templates trim a message's ends."""
    core = part.strip()
    if (start := text.rfind(core, 0, before)) < 0 and (start := text.rfind(core)) < 0:
        raise UnobservedError(f"{name} does not stand word for word in the generator's prompt.")
    return start - (len(part) - len(part.lstrip())), start + len(core)
