"""headtrace ask and headtrace rerank"""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import RootModel
from rich.console import Console
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.console import complain
from headtrace.defaults import DEFAULT_CHECKER, DEFAULT_MODEL
from headtrace.documents.reading import MAX_PDF_BYTES, TEXT_SUFFIXES, read_bytes, read_documents
from headtrace.errors import InputError
from headtrace.results import printable

_OWN_PAGE = re.compile(rb"<!doctype html>.{,1000}<title>[^<]* - headtrace</title>", re.DOTALL)
_Documents = Annotated[
    list[Path] | None,
    Option(help="Text, HTML, PDF, Office or EPUB files, or folders of them.", metavar="PATH..."),
]
# An option takes one value, so the further paths of `--doc *.md` arrive as arguments.
_MoreDocuments = Annotated[list[Path] | None, Argument(hidden=True, metavar="")]


def ask(
    question: Annotated[
        str, Argument(help="With --answer it can be left out, as for a summary.", show_default=False)
    ] = "",
    more_documents: _MoreDocuments = None,
    doc: _Documents = None,
    answer: Annotated[
        str | None, Option(help="Trace this answer instead of generating.", metavar="TEXT")
    ] = None,
    trust: Annotated[
        Literal["context", "memory"] | None, Option(help="Which side wins where the two disagree.")
    ] = None,
    strength: Annotated[
        float, Option(min=0, help="Of --trust: 0 is off, 1 calibrated, more is harder.")
    ] = 1.0,
    focus: Annotated[
        bool, Option("--focus", help="Stress the documents that seem to answer the question.")
    ] = False,
    focus_on: Annotated[
        list[str] | None, Option(help="Stress the document of this name. Can be repeated.", metavar="NAME")
    ] = None,
    top_k: options.TopK = None,
    retriever: options.Retriever = None,
    verify: options.Verify = False,
    checker: options.Checker = DEFAULT_CHECKER,
    check: options.Check = True,
    flag_below: options.FlagBelow = None,
    reviewer: options.Reviewer = None,
    reviewer_model: options.ReviewerModel = None,
    diagnose: options.Diagnose = True,
    repair: options.Repair = False,
    cross_encoder: options.CrossEncoder = None,
    require_context: Annotated[
        bool, Option("--require-context", help="Withhold an answer that the documents do not support.")
    ] = False,
    as_json: options.AsJson = False,
    html: Annotated[Path | None, Option(help="Also write an offline page.", metavar="FILE")] = None,
    max_new_tokens: Annotated[int, Option(min=1, help="The longest answer, in tokens.")] = 128,
    temperature: Annotated[float, Option(min=0, help="0 is greedy; above 0 samples.")] = 0.0,
    top_p: Annotated[float, Option(help="Sample from this much of the probability.")] = 1.0,
    seed: Annotated[int | None, Option(help="Makes sampling repeatable.")] = None,
    system: options.System = None,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    calibrate: options.Calibrate = True,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    device_map: options.DeviceMap = None,
    quantize: options.Quantize = None,
    drafting: options.Drafting = False,
) -> None:
    """Answer from documents, check each claim against them, and show where its words came from."""
    if answer is not None and doc and _names_a_document(question, doc):
        question, more_documents = "", [Path(question), *(more_documents or [])]
    if answer is None and not question.strip():
        raise InputError("There is no question. Give one, or a text to check with --answer.")
    paths = _paths(doc, more_documents)
    if answer is not None and (trust or require_context or focus or focus_on):
        raise InputError(
            "--answer is traced as it is. Leave it out to use --trust, --focus or --require-context."
        )
    if strength != 1 and not trust:
        raise InputError("--strength does nothing alone. Add --trust context or --trust memory.")
    documents = read_documents(paths)
    if html:
        _check_page_path(html, paths)

    tracer = options.TracerOptions.among(locals()).load()
    if answer is None:
        result = tracer.ask(
            question,
            documents,
            max_new_tokens,
            trust,
            focus_on or focus,
            strength=strength,
            require_context=require_context,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            top_k=top_k or "auto",
            verify=verify,
            repair=repair,
        )
    else:
        judge = tracer.repair if repair else tracer.trace
        result = judge(question, documents, answer, top_k=top_k or "auto", verify=verify)
    if as_json:
        options.print_json(result)
    else:
        Console().print(result)
    if html:
        try:
            html.write_text(result.to_html(), encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {html}: {error.strerror}. Choose another place.") from error
        complain("Page", str(html))


def rerank(
    question: Annotated[str, Argument(help="The question.")],
    more_documents: _MoreDocuments = None,
    doc: _Documents = None,
    top_k: Annotated[
        int | None, Option(min=1, help="Read only the K best passages of each document.", metavar="K")
    ] = None,
    as_json: options.AsJson = False,
    cross_encoder: Annotated[bool, Option(help="Let a small cross-encoder help the heads.")] = True,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    calibrate: options.Calibrate = True,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    device_map: options.DeviceMap = None,
    quantize: options.Quantize = None,
) -> None:
    """Order documents by how likely each is to answer the question."""
    if not (documents := read_documents(_paths(doc, more_documents))):
        raise InputError("There is nothing to rank. Name files or folders with --doc.")
    tracer = options.TracerOptions.among(locals() | {"check": False}).load()
    ranked = tracer.rerank(question, documents, top_k=top_k or "auto")
    if as_json:
        options.print_json(RootModel(ranked))
    for document in () if as_json else ranked:
        print(f"{document.relevance:.3f}  {printable(str(document.id))}")


def _names_a_document(question: str, doc: list[Path]) -> bool:
    """With no question, the second path of `--doc a.md b.md` arrives in its place, even if it is misspelt."""
    is_alike = len(question.split()) == 1 and any(
        path.suffix and question.endswith(path.suffix) for path in doc
    )
    return is_alike or os.path.exists(question)  # noqa: PTH110 (Path raises on long text)


def _paths(doc: list[Path] | None, more: list[Path] | None) -> list[Path]:
    if more and not doc:
        raise InputError(f"Did not expect {str(more[0])!r}. Quote the question, and put --doc before files.")
    return [*(doc or []), *(more or [])]


def _check_page_path(html: Path, documents: list[Path]) -> None:
    if html.is_dir() or not html.parent.is_dir():
        raise InputError(f"Cannot write {html}. Give a file's name, in a folder that exists.")
    if html.suffix.lower() in TEXT_SUFFIXES or (html.is_file() and _is_read(html, documents)):
        raise InputError(
            f"{html} looks like a document, so it is not overwritten. Give a name such as answer.html."
        )


def _is_read(html: Path, inputs: list[Path]) -> bool:
    """Whether the file is one of these, or lies in one of their folders and is not an earlier page."""
    if any(map(html.samefile, inputs)):
        return True
    places = (html.resolve(), html.parent.resolve() / html.name)  # it may be a link
    is_within = any(place.is_relative_to(folder.resolve()) for folder in inputs for place in places)
    return is_within and not _OWN_PAGE.match(read_bytes(html, MAX_PDF_BYTES))
