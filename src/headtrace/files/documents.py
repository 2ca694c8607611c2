"""Read users' files as documents."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from headtrace.errors import InputError
from headtrace.files.decoding import decoded, plain_text_of
from headtrace.files.extraction import Extracted, html_document, pdf_document
from headtrace.text.documents import Document

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_SUFFIXES = (*TEXT_SUFFIXES, *_HTML_SUFFIXES, ".pdf")
MAX_PDF_BYTES = 256 * 2**20
MAX_DOCUMENT_BYTES = 16 * 2**20  # several times the longest window of any model
_log = logging.getLogger("headtrace")


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's content. One of more than `limit` bytes is refused before it is read whole."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB. Split it.")
    return content


def read_text(path: Path) -> str:
    """A text file's content, decoded and with its line ends kept."""
    return str(decoded(read_bytes(path, MAX_DOCUMENT_BYTES), path))


def extract(content: bytes, name: str) -> Extracted:
    """A file's document and its warnings. A PDF is told by its content, and HTML by its name."""
    if content.startswith(b"%PDF"):
        return pdf_document(content, name)
    if name.lower().endswith(_HTML_SUFFIXES):
        return html_document(content, name)
    text, warnings = plain_text_of(content, name)
    return Extracted(Document(text), warnings)


def document_from(content: bytes, name: str) -> Document:
    """The same, with the warnings logged."""
    document, warnings = extract(content, name)
    for warning in warnings:
        _log.warning("%s", warning)
    return document


def read_documents(paths: Iterable[str | os.PathLike[str]]) -> list[Document]:
    """One document per file; a folder gives its text, HTML and PDF files, at any depth, in order of name.

    A document's id is its file's name, or its path within the folder. Where ids clash, paths are used.
    """
    found: dict[Path, tuple[Path, str]] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        # Path.is_dir raises on a name that is too long, as when a document's text is given for its path.
        is_folder = os.path.isdir(path)  # noqa: PTH112
        for file in _files_in(path) if is_folder else [path]:
            name = file.relative_to(path).as_posix() if is_folder else file.name
            found.setdefault(Path(os.path.realpath(file)), (file, name))
    names = [name for _, name in found.values()]
    documents = [
        replace(_read(file), id=_readable(name if names.count(name) == 1 else file.as_posix()))
        for file, name in found.values()
    ]
    for document in documents:
        if not document.text.strip():
            _log.warning("%s is empty.", document.id)
    return documents


def _read(file: Path) -> Document:
    limit = MAX_PDF_BYTES if file.suffix.lower() == ".pdf" else MAX_DOCUMENT_BYTES
    return document_from(read_bytes(file, limit), str(file))


def _readable(name: str) -> str:
    return os.fsencode(name).decode("utf-8", errors="backslashreplace")


def _files_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    texts = sorted(file for file in files if file.suffix.lower() in _SUFFIXES)
    if not texts:
        raise InputError(f"{folder} has no {', '.join(_SUFFIXES)} files. Name the files to read.")
    if skipped := sorted(set(files) - set(texts)):
        shown = ", ".join(file.name for file in skipped[:3]) + (", ..." if len(skipped) > 3 else "")
        _log.warning("Left out of %s, as not text, HTML or PDF: %s (%d in all).", folder, shown, len(skipped))
    return texts
