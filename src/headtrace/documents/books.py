"""The text of an EPUB book, whose chapters are HTML files."""

import posixpath
from functools import partial
from urllib.parse import unquote
from zipfile import ZipFile

from headtrace.documents.archives import parsed
from headtrace.documents.extraction import Extracted
from headtrace.documents.web.reading import html_document
from headtrace.errors import InputError
from headtrace.text.documents import Document

_LOCKS = "META-INF/encryption.xml"


def book_document(_: bytes, archive: ZipFile, name: object) -> Extracted:
    """Its chapters in reading order, and then pages that are only linked to, such as notes."""
    path = parsed(archive.read("META-INF/container.xml")).find(".//{*}rootfile").get("full-path")
    package = parsed(archive.read(path))
    items = {item.get("id"): item for item in package.iterfind("{*}manifest/{*}item")}
    spine = [items[entry.get("idref")] for entry in package.iterfind("{*}spine/{*}itemref")]
    linked = [item for item in items.values() if "nav" not in item.get("properties", "").split()]
    pages = [item for item in spine + linked if "html" in item.get("media-type", "html")]
    folder, present = posixpath.dirname(path), set(archive.namelist())
    listed = dict.fromkeys(
        posixpath.normpath(posixpath.join(folder, unquote(item.get("href")))) for item in pages
    )
    files, missing = [file for file in listed if file in present], sorted(listed.keys() - present)
    # A book without DRM may still list its fonts here.
    locks = parsed(archive.read(_LOCKS)).iter("{*}CipherReference") if _LOCKS in present else ()
    if any(unquote(lock.get("URI")) in listed for lock in locks):
        raise InputError(f"{name} is locked by DRM. Get a copy without it.")

    def beside(file: str, address: str) -> bytes:
        linked = posixpath.normpath(posixpath.join(posixpath.dirname(file), unquote(address)))
        return archive.read(linked) if linked in present else b""

    chapters = [
        html_document(archive.read(file), f"{file} in {name}", partial(beside, file)) for file in files
    ]
    text = "\n\n".join(chapter.document.text for chapter in chapters if chapter.document.text)
    title = " ".join(package.findtext("{*}metadata//{*}title", "").split())
    warnings = [warning for chapter in chapters for warning in chapter.warnings]
    warnings += [f"{name} lists {', '.join(missing)}, which it does not hold."] * bool(missing)
    return Extracted(Document(text, title=title or None), warnings)
