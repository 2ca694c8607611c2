"""Read users' files as documents."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from urllib.parse import unquote

from headtrace.documents.archives import checked_archive, damage_named
from headtrace.documents.decoding import decoded, plain_text_of
from headtrace.documents.extraction import MAX_DOCUMENT_BYTES, Extracted
from headtrace.documents.folders import files_in
from headtrace.documents.web.reading import html_document
from headtrace.errors import HeadtraceError, InputError
from headtrace.text.documents import Document


class Format(NamedTuple):
    """A file is told by its `magic`, by a `part` if it is a zip archive, or else by its suffix."""

    reader: str  # imported when needed; it takes the content, any archive and the name, and gives `Extracted`
    suffixes: tuple[str, ...]
    magic: bytes = b""  # how its content begins
    part: str = ""  # how the name of one of its parts begins

    def read(self, *given: object) -> Extracted:
        return resolve_name(f"headtrace.documents.{self.reader}")(*given)


FORMATS = (
    Format("pdf.reading:pdf_document", (".pdf",), magic=b"%PDF"),
    Format("office.word:word_document", (".docx", ".docm"), part="word/"),
    Format("office.slides:slides_document", (".pptx", ".pptm"), part="ppt/"),
    Format("office.sheets:sheets_document", (".xlsx", ".xlsm"), part="xl/"),
    Format("books:book_document", (".epub",), part="META-INF/container.xml"),
)
TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_SUFFIXES = (*TEXT_SUFFIXES, *_HTML_SUFFIXES, *(suffix for own in FORMATS for suffix in own.suffixes))
MAX_PDF_BYTES = 256 * 2**20  # and of the other `FORMATS`, which hold pictures too
_log = logging.getLogger("headtrace")


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's content. One of more than `limit` bytes is refused before it is read whole."""
    try:
        with path.open("rb") as file:
            # Asking for `limit` bytes would set that much memory aside, for each small file.
            content = file.read(min(size := os.fstat(file.fileno()).st_size, limit) + 1)
            if len(content) > size:  # a pipe has no size
                content += file.read(limit + 1 - len(content))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB. Split it.")
    return content


def read_text(path: Path) -> str:
    """A text file's content, decoded and with its line ends kept."""
    return str(decoded(read_bytes(path, MAX_DOCUMENT_BYTES), path))


def extract(content: bytes, name: str, folder: Path | None = None) -> Extracted:
    """A file's document and its warnings. HTML is told by its name, and the rest by their content.

    A page's style sheets are sought in `folder`. Without it, nothing is read from the disk.
    """
    named = next((own for own in FORMATS if name.lower().endswith(own.suffixes)), None)
    for own in FORMATS:
        if content.startswith(own.magic) if own.magic else own is named and not own.part:
            return own.read(content, name)
    if content.startswith((b"\xd0\xcf\x11\xe0", b"{\\rtf")):  # Office's container for both, and RTF
        raise InputError(
            f"{name} has a password, or is in an older Office format. Save it as .docx, .pptx or .xlsx, "
            "without a password."
        )
    if content.startswith(b"PK\x03\x04") or (named and named.part):
        return _unpacked(content, name)
    if name.lower().endswith(_HTML_SUFFIXES):
        return html_document(content, name, partial(_style_sheet, folder))
    text, warnings = plain_text_of(content, name)
    return Extracted(Document(text), warnings)


def _style_sheet(folder: Path | None, address: str) -> bytes:
    """Only a .css file at a relative address is read, and nothing is fetched."""
    path = unquote(address.partition("?")[0])
    if folder is None or ":" in path or path.startswith(("/", "\\")) or not path.lower().endswith(".css"):
        return b""
    return read_bytes(folder / path, MAX_DOCUMENT_BYTES) if os.path.isfile(folder / path) else b""  # noqa: PTH113


def _unpacked(content: bytes, name: str) -> Extracted:
    packed = [own for own in FORMATS if own.part]
    with damage_named(name):
        archive = checked_archive(content, name)
        for own in packed:
            if any(part.startswith(own.part) for part in archive.namelist()):
                return own.read(content, archive, name)
    *others, last = (own.suffixes[0] for own in packed)
    raise InputError(f"{name} is no {', '.join(others)} or {last} file. Save it as one, or unpack it.")


def read_documents(paths: Iterable[str | os.PathLike[str]]) -> list[Document]:
    """One document per file: text, HTML, PDF, .docx, .pptx, .xlsx or .epub.

    A folder gives its files at any depth, in order of name. A warning names any that cannot be read.
    A document's id is its file's name, or its path within the folder. Where ids clash, paths are used.
    """
    found: dict[str, tuple[Path, str, Document]] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        # Path.is_dir raises on a name that is too long, as when a document's text is given for its path.
        is_folder = os.path.isdir(path)  # noqa: PTH112
        files, failures = files_in(path, _SUFFIXES) if is_folder else [path], []
        for file in files:
            name = "/".join(file.parts[len(path.parts) :]) if is_folder else file.name
            try:
                if (real := os.path.realpath(file)) not in found:
                    found[real] = file, name, _read(file)
            except HeadtraceError as error:
                failures.append(error)
        if len(failures) == len(files):
            raise failures[0]
        for failure in failures:
            _log.warning("Left out of %s: %s", path, failure)
    names = Counter(name for _, name, _ in found.values())
    documents = [
        replace(document, id=_readable(name if names[name] == 1 else file.as_posix()))
        for file, name, document in found.values()
    ]
    for document in documents:
        if not document.text.strip():
            _log.warning("%s is empty.", document.id)
    return documents


def _read(file: Path) -> Document:
    is_rich = any(file.suffix.lower() in own.suffixes for own in FORMATS)
    limit = MAX_PDF_BYTES if is_rich else MAX_DOCUMENT_BYTES
    document, warnings = extract(read_bytes(file, limit), str(file), file.parent)
    for warning in warnings:
        _log.warning("%s", warning)
    return document


def _readable(name: str) -> str:
    return os.fsencode(name).decode("utf-8", errors="backslashreplace")
