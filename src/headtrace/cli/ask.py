"""headtrace ask"""

from pathlib import Path
from typing import Annotated, Literal

from rich.console import Console
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.console import complain
from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError
from headtrace.text.files import TEXT_SUFFIXES, read_documents


def ask(
    question: Annotated[str, Argument(help="The question.")],
    more_documents: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    doc: Annotated[
        list[Path] | None, Option(help="Text or Markdown files, or folders of them.", metavar="PATH...")
    ] = None,
    answer: Annotated[
        str | None, Option(help="Trace this answer instead of generating.", metavar="TEXT")
    ] = None,
    trust: Annotated[
        Literal["context", "memory"] | None, Option(help="Which side wins where the two disagree.")
    ] = None,
    strength: Annotated[
        float, Option(min=0, help="Of --trust: 0 is off, 1 calibrated, more is harder.")
    ] = 1.0,
    require_context: Annotated[
        bool, Option("--require-context", help="Withhold an answer that rests on memory.")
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
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
) -> None:
    """Answer from documents, and show where each part of the answer came from."""
    if more_documents and not doc:
        raise InputError(
            f"Did not expect {str(more_documents[0])!r}. Quote the question, and put --doc before files."
        )
    if answer is not None and (trust or require_context):
        raise InputError("--answer is traced as it is. Leave it out to use --trust or --require-context.")
    if strength != 1 and not trust:
        raise InputError("--strength does nothing alone. Add --trust context or --trust memory.")
    # An option takes one value, so the further paths of `--doc *.md` arrive as arguments.
    paths = [*(doc or []), *(more_documents or [])]
    documents = read_documents(paths)
    if html:
        _check_page_path(html, paths)

    from headtrace.answering.tracer import Tracer

    options.quiet_transformers()
    tracer = Tracer.from_pretrained(
        model,
        device=device,
        dtype=dtype,
        system=system,
        template=options.template_text(template),
        profile=profile,
    )
    if answer is None:
        result = tracer.ask(
            question,
            documents,
            max_new_tokens,
            trust,
            strength=strength,
            require_context=require_context,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
        )
    else:
        result = tracer.trace(question, documents, answer)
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


def _check_page_path(html: Path, documents: list[Path]) -> None:
    if html.is_dir() or not html.parent.is_dir():
        raise InputError(f"Cannot write {html}. Give a file's name, in a folder that exists.")
    if html.suffix.lower() in TEXT_SUFFIXES or (html.exists() and any(map(html.samefile, documents))):
        raise InputError(
            f"{html} looks like a document, so it is not overwritten. Give a name such as answer.html."
        )
