"""Read users' text files as documents."""

import codecs
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from charset_normalizer import from_bytes

from headtrace.errors import InputError
from headtrace.text.documents import Document

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
MAX_DOCUMENT_BYTES = 16 * 2**20  # several times the longest window of any model
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_log = logging.getLogger("headtrace")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB. Split it.")
    return content


def decode_text(content: bytes, name: object) -> str:
    """Decode a file. Line ends are kept, so offsets count the file's own characters after any BOM."""
    encoding = next((encoding for bom, encoding in _BOMS if content.startswith(bom)), "utf-8")
    if encoding == "utf-8" and b"\0" in content:
        encoding = "utf-16-be" if content[::2].count(0) > content[1::2].count(0) else "utf-16-le"
        text = content.decode(encoding, errors="replace")
        # Without a BOM, only text that is mostly Latin can be told from a binary file.
        if 2 * sum(" " <= character < "\u0250" for character in text) < len(text):
            encoding = "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        text = _as_windows_1252(content) if encoding == "utf-8" else ""
        if not text and b"\0" not in content:
            raise InputError(
                f"{name} is not valid {encoding.upper()} (at byte {error.start}), and its encoding is "
                "unclear. Save it as UTF-8."
            ) from None
    if "\0" in text or content.startswith(b"%PDF") or (not text and b"\0" in content):
        raise InputError(f"{name} is not a text file. Convert it to plain text or Markdown.")
    return text


def _as_windows_1252(content: bytes) -> str:
    """The text, if that encoding is plausible; a wrong guess would garble it silently."""
    damaged_utf8 = any(ord(character) > 127 for character in content.decode("utf-8", errors="ignore"))
    mostly_ascii = 5 * sum(byte > 127 for byte in content) < len(content)
    match = from_bytes(content, cp_isolation=["cp1252"], threshold=0.5).best()
    return str(match) if match and mostly_ascii and not damaged_utf8 else ""


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path, MAX_DOCUMENT_BYTES), path)


def read_documents(paths: Iterable[str | os.PathLike[str]]) -> list[Document]:
    """One document per file; a folder gives its text and Markdown files, at any depth, in order of name.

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
        Document(read_text(file), id=_readable(name if names.count(name) == 1 else file.as_posix()))
        for file, name in found.values()
    ]
    for document in documents:
        if not document.text.strip():
            _log.warning("%s is empty.", document.id)
    return documents


def _readable(name: str) -> str:
    return os.fsencode(name).decode("utf-8", errors="backslashreplace")


def _files_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    texts = sorted(file for file in files if file.suffix.lower() in TEXT_SUFFIXES)
    if not texts:
        raise InputError(f"{folder} has no {', '.join(TEXT_SUFFIXES)} files. Name the files to read.")
    if skipped := sorted(set(files) - set(texts)):
        shown = ", ".join(file.name for file in skipped[:3]) + (", ..." if len(skipped) > 3 else "")
        _log.warning(
            "Left out of %s, as neither text nor Markdown: %s (%d in all).", folder, shown, len(skipped)
        )
    return texts
