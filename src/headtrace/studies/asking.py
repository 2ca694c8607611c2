"""The prompt of the studies that score short answers."""

from collections.abc import Sequence
from typing import Any

from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.documents import Document

_SYSTEM, _TURN = "Reply with the answer alone, in a few words.", "{documents}\n\n{question}"


def brief_prompt(
    tokenizer: Any, question: str, documents: Sequence[Document], lead: str = "Answer:"
) -> Prompt:
    """`lead` is put in the model's mouth, so that it does not spend its few tokens restating the question."""
    if not tokenizer.chat_template:
        return PromptFormat(tokenizer, None, f"{_TURN}\n{lead}").prompt(question, documents)
    return PromptFormat(tokenizer, _SYSTEM, _TURN).prompt(question, documents).extended(tokenizer, lead)
