"""An audit as one offline page. Its first rows are plain HTML, and the rest are packed until needed."""

import base64
import gzip
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path

from markupsafe import Markup

from headtrace.atomic_files import check_writable, real_path, replacing
from headtrace.audit.listing import Entry, Listing
from headtrace.audit.record import AuditRecord
from headtrace.audit.summary import Summary, summarise
from headtrace.errors import InputError
from headtrace.results.html import filled, fragment, shell

_PACK_ROWS = 500
_WHOLE_BYTES = 16 * 2**20  # of packed results with their documents
_PACKS_GO_HERE = "<!--packs-->"  # users' text cannot pass for it, since that is escaped
_OWN_PAGE = re.compile(
    rb'<!doctype html>.{,1000}<title>Audit of [^<]* - headtrace</title>.*<div class="audit"', re.S
)
_OPENING_BYTES = 2**18  # more than the style sheets, which come before the body


def check_report_path(path: Path) -> Path:
    """Refuse any file but an earlier report, and return the one that the path leads to."""
    real = real_path(path)
    if any(name.suffix.lower() not in (".html", ".htm") for name in (path, real)):
        raise InputError(f"Cannot write the report as {real}. Give a name that ends in .html.")
    if os.path.lexists(real) and not _is_replaceable(real):
        raise InputError(
            f"{path} exists and is not an audit's report, so it is left as it is. Give another --report."
        )
    check_writable(real.parent, real.name)
    return real


def remove_report(path: Path) -> None:
    """Delete an earlier report, which a run that stops halfway would otherwise leave to speak for it."""
    check_report_path(path).unlink(missing_ok=True)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    return not opening or bool(_OWN_PAGE.match(opening))


def write_report(records: Iterable[AuditRecord], summary: Summary, name: str, path: Path) -> None:
    """Add the records to the summary, and write the page for the log called `name`."""
    with closing(Listing()) as listing:
        summarise(listing.taking(records), summary)
        packs = _packs(listing)
        values = {"filters": listing.filters(), "letters": listing.letters(), "pack_rows": _PACK_ROWS}
        body = filled(_asset("report.html"), name=name, summary=summary, first_pack=next(packs), **values)
        page = shell(f"Audit of {name}", body, _asset("report.css"), _asset("report.js"))
        before, _, after = page.partition(_PACKS_GO_HERE)
        # The path is checked again, since the audit may have taken hours.
        with replacing(check_report_path(path)) as scratch, scratch.open("wb") as file:
            file.write(before.encode())
            for pack in packs:
                file.write(f'<script type="text/plain" class="pack">{_packed(pack)}</script>\n'.encode())
            file.write(after.encode())


def _packs(listing: Listing) -> Iterator[Markup]:
    rows = _with_documents(listing)
    while pack := list(islice(rows, _PACK_ROWS)):
        yield filled(_asset("rows.html"), rows=pack)


def _with_documents(listing: Listing) -> Iterator[tuple[Entry, str]]:
    room = _WHOLE_BYTES
    for entry, result in listing:
        whole = _packed(fragment(result)) if result and room > 0 else ""
        room -= len(whole)
        yield entry, whole


def _packed(markup: str) -> str:
    return base64.b64encode(gzip.compress(markup.encode(), compresslevel=6, mtime=0)).decode()


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
