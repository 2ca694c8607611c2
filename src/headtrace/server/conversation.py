"""Find the question and the documents in a chat, also where a front end has put them inside messages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from headtrace.text.documents import Document, check_text
from headtrace.text.reasoning import split_reasoning

_SOURCE = re.compile(r"<source\b([^<>]{0,500})>")  # Open WebUI
_ATTRIBUTE = re.compile(r'\b(id|name)="([^"]*)"')
_RULE = re.compile(r"^-{10,}\r?$", re.MULTILINE)  # LlamaIndex
_QUESTION = re.compile(r"^[ \t]*(?:Question|Query):", re.MULTILINE)  # most other templates


@dataclass(frozen=True)
class Conversation:
    """A chat's messages, sorted into the fields of a `Request`."""

    system: str | None
    history: tuple[tuple[str, str], ...]
    question: str
    documents: tuple[Document, ...]


def conversation_of(
    messages: Sequence[tuple[str, str]], documents: tuple[Document, ...] | None
) -> Conversation:
    """With no `documents`, those inside the messages; failing that, the earlier messages themselves."""
    texts = [check_text(text, f"messages[{at}]") for at, (_, text) in enumerate(messages)]
    for at, (role, _) in enumerate(messages):
        if role == "assistant":
            texts[at] = split_reasoning(texts[at]).answer
    instructing = [at for at, (role, _) in enumerate(messages) if role in ("system", "developer")]
    for at in [len(texts) - 1, *instructing] if documents is None else ():
        if found := _between_tags(texts[at]) or _between_rules(texts[at]):
            texts[at], documents = found
            break
    if documents is None and (labels := list(_QUESTION.finditer(texts[-1]))):
        before, after = texts[-1][: labels[-1].start()], texts[-1][labels[-1].end() :]
        texts[-1] = after.strip().removesuffix("Answer:").strip()
        documents = tuple(_paragraphs(before)) or None
    if documents is None:
        earlier = (Document(text, f"message {at}") for at, text in enumerate(texts[:-1]))
        return Conversation(None, (), texts[-1], tuple(earlier))
    system = "\n\n".join(texts[at] for at in instructing if texts[at]) or None
    history = tuple((messages[at][0], text) for at, text in enumerate(texts[:-1]) if at not in instructing)
    return Conversation(system, history, texts[-1], documents)


def _between_tags(text: str) -> tuple[str, tuple[Document, ...]] | None:
    """What is left of the message, and its documents."""
    *closed, rest = text.split("</source>")
    documents, kept = [], []
    for piece in closed:
        # The last opening tag, since instructions may mention the tag before the first source.
        if tags := list(_SOURCE.finditer(piece)):
            named = dict(_ATTRIBUTE.findall(tags[-1][1]))
            documents.append(Document(piece[tags[-1].end() :].strip(), named.get("id"), named.get("name")))
        kept.append(piece[: tags[-1].start()] if tags else piece)
    left = re.sub(r"<context>\s*</context>", "", "".join([*kept, rest]))
    asked, is_closed, _ = left.rpartition("<user_query>")[2].partition("</user_query>")
    return ((asked if is_closed else left).strip(), tuple(documents)) if documents else None


def _between_rules(text: str) -> tuple[str, tuple[Document, ...]] | None:
    rules = list(_RULE.finditer(text))
    if len(rules) < 2:
        return None
    documents = tuple(_paragraphs(text[rules[0].end() : rules[-1].start()]))
    before, after = text[: rules[0].start()], text[rules[-1].end() :]
    _, has_query, query = after.partition("Query: ")
    left = query.strip().removesuffix("Answer:") if has_query else before + after
    return (left.strip(), documents) if documents else None


def _paragraphs(text: str) -> Iterator[Document]:
    return (Document(part.strip()) for part in text.split("\n\n") if part.strip())
