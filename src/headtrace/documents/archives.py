"""What Word, PowerPoint, Excel and EPUB files share: each is a zip archive of XML parts."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from headtrace.errors import HeadtraceError, InputError, first_line

MAX_GROWTH_BYTES = 128 * 2**20  # on unpacking; pictures hardly grow, so this limits the XML
_CHUNK = 2**20
_COMPATIBILITY = "{http://schemas.openxmlformats.org/markup-compatibility/2006}"


@contextmanager
def damage_named(name: object) -> Iterator[None]:
    """Around the reading of an archive, or of its parts."""
    try:
        yield
    except HeadtraceError:
        raise
    except Exception as error:  # a damaged file can make its library raise nearly anything
        raise InputError(
            f"Cannot read {name}, which may be damaged: {first_line(error)}. Open it and save it again."
        ) from error


def checked_archive(content: bytes, name: object) -> zipfile.ZipFile:
    """Open it, unless it is locked or unpacks to too much. The sizes that it states are not believed."""
    archive, budget = zipfile.ZipFile(io.BytesIO(content)), len(content) + MAX_GROWTH_BYTES
    for entry in map(copy, archive.infolist()):
        if entry.flag_bits & 1:
            raise InputError(f"{name} has a password. Save a copy without one.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("its compression is not one that the format allows")
        entry.file_size = budget + 2 * _CHUNK
        with archive.open(entry) as part:
            while chunk := part.read(_CHUNK):
                if (budget := budget - len(chunk)) < 0:
                    raise InputError(
                        f"{name} grows by more than {MAX_GROWTH_BYTES // 2**20} MiB when unpacked. Split it."
                    )
    return archive


def unread_parts(archive: zipfile.ZipFile, name: object, kinds: Mapping[str, str]) -> list[str]:
    """A warning that names each of `kinds` whose pattern begins the name of a part."""
    found = [kind for kind, start in kinds.items() if any(map(re.compile(start).match, archive.namelist()))]
    return [f"{name} has {' and '.join(found)}, which are not read."] * bool(found)


def parsed(part: bytes) -> Any:
    """An XML part's root. Its entities are not expanded, and nothing is fetched."""
    from lxml import etree

    return etree.fromstring(part.lstrip(), etree.XMLParser(resolve_entities=False))


def keep_first_choices(root: Any) -> None:
    """Office writes a text box or an equation twice, the second time for older programs. Keep the first."""
    for both in list(root.iter(f"{_COMPATIBILITY}AlternateContent")):
        for child in [child for choice in both[:1] for child in choice]:
            both.addprevious(child)
        both.getparent().remove(both)
