"""The product's one class."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from headtrace.answering.choosing import shortened
from headtrace.answering.pipeline import Pipeline, Response, Task, warn_of_limit
from headtrace.answering.ranking import SHORTLIST, best_first
from headtrace.answering.reviewing import reviewer_at
from headtrace.backends.engines import as_model, backend_for, load_parts
from headtrace.backends.protocols import Written
from headtrace.defaults import CACHE_TOKENS, DEFAULT_CHECKER, DEFAULT_MODEL
from headtrace.encoders import checkers_for, passage_scorer_for
from headtrace.encoders.cross_encoder import CrossEncoder
from headtrace.errors import InputError
from headtrace.profiles.finding import find_profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.request import Request, TopK, Trust, check_threshold
from headtrace.results import Claim, RankedDocument, Result
from headtrace.text.documents import DocumentLike
from headtrace.text.stress import Focus
from headtrace.training.quick import found_or_calibrated

if TYPE_CHECKING:
    import torch


class Tracer:
    """Answers from documents, checks each claim against them, and tells where its words came from.

    One tracer can serve several threads. The model is left as it was between calls.

    Args:
        model: A transformers causal language model.
        tokenizer: Its tokenizer.
        system: The system prompt. None gives the default, and "" leaves it to the chat template.
        template: The user's turn, with `{documents}` and `{question}`.
        profile: A profile's folder. By default it is found from the weights and the prompt format. One that
            was made for related weights or another template is used if it passes a self-check.
        cache_tokens: How many tokens of recent documents stay read, for further questions. 0 keeps none.
        checker: The entailment model that checks claims, as a hub name or a folder. By default one is chosen
            by language. It is loaded on first use; a failure raises `ModelError`.
        check: False never uses an entailment model, whatever a call asks for.
        calibrate: Where no profile fits, make one now and keep it. False raises `ProfileError` instead.
        drafting: Read quotations ahead in half precision and on quantised weights too. That is faster, but
            rounds otherwise, and so may change a token. In float32 it is always done, and changes none.
        retriever: An embedding model or a cross-encoder, as a hub name or a folder, that chooses passages for
            `top_k` in place of BM25. It is loaded on first use, and passages' embeddings are kept on disk.
        cross_encoder: Whether a small cross-encoder helps the heads in `rerank`, `focus=True` and the
            diagnosis. By default it does, unless `check` is False. A failure to load it raises `ModelError`.
        flag_below: A claim is flagged where its `p_supported` is below this. 0 flags nothing. By default it
            is the profile's own threshold.
        reviewer: The address of an OpenAI-compatible API, whose model gives a second opinion on doubtful
            claims. It is sent those with their evidence. Its key is read from `HEADTRACE_REVIEWER_KEY`.
        reviewer_model: The name of that model. It can be left out where the API lists only one.
        diagnose: False leaves out `p_answerable`, `diagnosis` and `missed`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        system: str | None = None,
        template: str | None = None,
        profile: str | os.PathLike[str] | None = None,
        cache_tokens: int = CACHE_TOKENS,
        checker: str | os.PathLike[str] | None = None,
        check: bool = True,
        calibrate: bool = True,
        drafting: bool = False,
        cross_encoder: bool | None = None,
        retriever: str | os.PathLike[str] | None = None,
        flag_below: float | None = None,
        reviewer: str | None = None,
        reviewer_model: str | None = None,
        diagnose: bool = True,
    ) -> None:
        check_threshold(flag_below)
        second_opinion = reviewer_at(reviewer, reviewer_model)
        prompt_format = PromptFormat(tokenizer, system, template)
        self.model: Any = as_model(model, tokenizer)
        backend = replace(
            backend_for(self.model, prompt_format).with_prefix_cache(cache_tokens), drafting=drafting
        )
        if not isinstance(checker, str | os.PathLike | None):
            raise InputError(f"checker is {checker!r}. Give a model's name or folder, or use check=False.")
        checkers = checkers_for(self.model, os.fspath(checker or DEFAULT_CHECKER)) if check else None
        if not isinstance(retriever, str | os.PathLike | None):
            raise InputError(f"retriever is {retriever!r}. Give a model's name or folder.")
        scorer = passage_scorer_for(self.model, os.fspath(retriever)) if retriever else None
        if not isinstance(cross_encoder, bool | None):
            raise InputError(f"cross_encoder is {cross_encoder!r}. Give True or False, or leave it out.")
        if calibrate and profile is None:
            found = found_or_calibrated(self.model, prompt_format)
        else:
            found = find_profile(self.model, prompt_format, None if profile is None else Path(profile))
        encoder = CrossEncoder(self.model) if (check if cross_encoder is None else cross_encoder) else None
        # For headtrace's own server and audit. It is no part of the released interface.
        self.pipeline = Pipeline(
            found.applied_to(backend),
            found,
            checkers,
            cross_encoder=encoder,
            retriever=scorer,
            flag_below=flag_below,
            reviewer=second_opinion,
            diagnoses=diagnose,
        )

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: "str | torch.device | None" = None,
        dtype: "str | torch.dtype | None" = None,
        system: str | None = None,
        template: str | None = None,
        profile: str | os.PathLike[str] | None = None,
        cache_tokens: int = CACHE_TOKENS,
        checker: str | os.PathLike[str] | None = None,
        check: bool = True,
        calibrate: bool = True,
        drafting: bool = False,
        cross_encoder: bool | None = None,
        retriever: str | os.PathLike[str] | None = None,
        flag_below: float | None = None,
        reviewer: str | None = None,
        reviewer_model: str | None = None,
        diagnose: bool = True,
        device_map: str | dict[str, Any] | None = None,
        quantize: Any = None,
    ) -> Self:
        """Load a hub name or a folder: on the best device, in the fastest precision that it runs well.

        On a CPU with AVX2 that is "int8". `dtype="float32"` gives exact products.
        `FILE.gguf` and `ollama:NAME` are run on llama.cpp instead, which needs the `llamacpp` extra.
        `device_map` spreads the model over devices, as in transformers. `quantize` is "8bit", "4bit" or a
        quantization config of transformers.
        """
        check_threshold(flag_below)  # these two fail before the model loads, which is slow
        reviewer_at(reviewer, reviewer_model)
        return cls(
            *load_parts(model, device, dtype, device_map, quantize),
            system=system,
            template=template,
            profile=profile,
            cache_tokens=cache_tokens,
            checker=checker,
            check=check,
            calibrate=calibrate,
            drafting=drafting,
            cross_encoder=cross_encoder,
            retriever=retriever,
            flag_below=flag_below,
            reviewer=reviewer,
            reviewer_model=reviewer_model,
            diagnose=diagnose,
        )

    def ask(
        self,
        question: str,
        documents: Iterable[DocumentLike],
        max_new_tokens: int = 128,
        trust: Trust | None = None,
        focus: Focus = False,
        *,
        strength: float = 1.0,
        require_context: bool = False,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        top_k: TopK = None,
        verify: bool = False,
        check: bool = True,
        flag_below: float | None = None,
        repair: bool = False,
    ) -> Result:
        """Generate an answer, greedily unless `temperature` is above 0, and trace it on the way.

        Args:
            trust: Which side wins where they disagree. "context" replaces a remembered span with the
                documents' answer; "memory" replaces a read one where the model is sure of another. If the
                answer changes, `result.draft` is the unsteered one.
            strength: 0 is off, 1 is the calibrated setting, and more replaces on weaker evidence.
            require_context: Withhold an answer that has a contradicted or unsupported claim, or no supported
                one. `result.abstained` is then true, `result.answer` says why, and `result.draft` keeps it.
            focus: What to stress: indices or ids of documents, `(document, start, end)` spans of them, or a
                float for each, such as a retriever's scores. True goes by the scores of `rerank`.
            top_k: Cut the documents into passages, and read only this many. "auto" reads the documents whole
                if the window holds them, and otherwise a few passages, with a warning.
            verify: Give each citation a `fall`: what its span loses in log-probability without it.
            check: False judges claims by heads alone, without the entailment model.
            flag_below: In place of the tracer's own, for this call.
            repair: Correct or remove the flagged claims, as `Tracer.repair` does.
        """
        request = Request.checked(
            question, documents, max_new_tokens=max_new_tokens, trust=trust, focus=focus, strength=strength,
            require_context=require_context, temperature=temperature, top_p=top_p, seed=seed, top_k=top_k,
            verify=verify, check=check, flag_below=flag_below, repair=repair,
        )  # fmt: skip
        warn_of_limit([response := self.pipeline.respond(request)])
        return response.result

    def stream(
        self, question: str, documents: Iterable[DocumentLike], max_new_tokens: int = 128, **options: Any
    ) -> Iterator[str | Claim | Result]:
        """Yield the answer in pieces of text, each claim once its sentence is over, and last the `Result`.

        It takes the options of `ask`, by name. With `trust`, `repair` or `require_context` the answer may
        still be replaced, so nothing is yielded until it is settled. Leave the loop to stop generating.
        """
        request = Request.checked(question, documents, max_new_tokens=max_new_tokens, **options)
        return _pieces(Task(self.pipeline, request))

    def trace(
        self,
        question: str | None,
        documents: Iterable[DocumentLike],
        answer: str,
        *,
        top_k: TopK = None,
        verify: bool = False,
        check: bool = True,
        flag_below: float | None = None,
    ) -> Result:
        """Trace an answer that already exists. This model is the judge, whichever model wrote it.

        The options are as for `ask`. Passages are sought by the words of the answer too.
        Reasoning before the answer, in a closed `<think>` block, is not read, but offsets still count it.
        A text that answers no question, such as a summary, takes None or "" for it.
        """
        request = Request.checked(
            question, documents, answer=answer, top_k=top_k, verify=verify, check=check, flag_below=flag_below
        )
        return self.pipeline.respond(request).result

    def repair(
        self,
        question: str | None,
        documents: Iterable[DocumentLike],
        answer: str,
        *,
        top_k: TopK = None,
        verify: bool = False,
        check: bool = True,
        flag_below: float | None = None,
    ) -> Result:
        """Trace an answer, correct or remove its flagged claims, and check it again.

        `result.repairs` lists the changes, and `result.draft` is the result before them. An answer with no
        flagged claim comes back as it is. One with no supported claim left is withheld.
        """
        request = Request.checked(
            question, documents, answer=answer, top_k=top_k, verify=verify, check=check,
            flag_below=flag_below, repair=True,
        )  # fmt: skip
        return self.pipeline.respond(request).result

    def rerank(
        self, question: str, documents: Iterable[DocumentLike], *, top_k: TopK = None
    ) -> list[RankedDocument]:
        """All documents, best first. `relevance` is how likely each is to answer the question.

        The model reads the 8 that the cross-encoder likes best, or all if that has no say. Those that
        together pass the window are scored in groups that fit.
        `top_k` reads only that many passages of each, and "auto" a few of any that passes the window.
        """
        request, pipeline = (
            replace(Request.checked(question, documents, top_k=top_k), answer=""),
            self.pipeline,
        )
        given = shortened(request, pipeline.backend, pipeline.retriever)
        logits = pipeline.ranker.logits(pipeline.backend.session(Request(question, given)), SHORTLIST)
        return [RankedDocument(index=at, id=given[at].id, relevance=own) for at, own in best_first(logits)]

    def render(self, question: str, documents: Iterable[DocumentLike]) -> str:
        """The exact text that the model reads."""
        return Task(self.pipeline, Request.checked(question, documents)).session.writing_prompt.text


def _pieces(task: Task) -> Iterator[str | Claim | Result]:
    sent = judged = 0  # characters of the answer

    def up_to(text: str) -> Iterator[str]:
        nonlocal sent
        if len(text) > sent:
            piece, sent = text[sent:], len(text)
            yield piece

    for event in task.events():
        if isinstance(event, Written):
            yield from up_to(event.text)
            continue
        for claim in event.result.claims():
            if claim.end > judged:
                yield from up_to(event.result.answer[: (judged := claim.end)])
                yield claim
        if isinstance(event, Response):
            warn_of_limit([event])
            yield from up_to(event.result.answer)
            yield event.result
