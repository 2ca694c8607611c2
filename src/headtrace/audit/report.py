"""An audit as one offline page. Its first rows are plain HTML, and the rest are packed until needed."""

import base64
import gzip
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from markupsafe import Markup

from headtrace.atomic_files import check_writable, real_path, replacing
from headtrace.audit.listing import FILTERS, Listing
from headtrace.audit.record import AuditRecord
from headtrace.audit.report_index import WordIndex
from headtrace.audit.report_rows import Row, asset, markable_of, row_of, whole_of
from headtrace.audit.summary import Summary, summarise
from headtrace.errors import InputError
from headtrace.results.html import filled, shell
from headtrace.text.documents import well_formed

_FIRST_ROWS, _INDEX_ROWS = 500, 5000
_PACK_ROWS = 100  # few, since each row that a search finds may be in a pack of its own
_WHOLE_BYTES = 16 * 2**20  # of packed results with their documents
_SCRIPTS = ("packs.js", "marks.js", "threshold.js", "list.js", "keys.js")  # each uses those before it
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
        (wholes, markable), rows = _wholes(listing), map(row_of, listing)
        first = list(islice(rows, _FIRST_ROWS))
        values = {
            "filters": FILTERS,
            "counts": listing.counts,
            "markable": len(markable),
            "first_rows": _FIRST_ROWS,
        }
        values |= {"table": _table(listing, markable), "first_pack": _pack(first)}
        body = filled(asset("report.html"), name=name, summary=summary, **values)
        script = "(async () => {\n" + "".join(map(asset, _SCRIPTS)) + "})();"
        # The packs follow the script, so that the first rows can show while they load.
        before, end, after = shell(f"Audit of {name}", body, asset("report.css"), script).rpartition(
            "</body>"
        )
        # The path is checked again, since the audit may have taken hours.
        with replacing(check_report_path(path)) as scratch, scratch.open("wb") as file:
            for part in chain([before], wholes, _packs(first, rows), [end, after]):
                file.write(part.encode())


def _wholes(listing: Listing) -> tuple[list[Markup], dict[int, object]]:
    """The rows that come with their documents, as far as there is room, and their claims by their places."""
    packed, markable, room = [], dict[int, object](), _WHOLE_BYTES
    for place, record in listing.whole():
        assert record.result is not None
        packed.append(
            _packed(f"whole-{place}", json.dumps(whole_of(record.id, record.result), ensure_ascii=False))
        )
        markable[place] = markable_of(record.result)
        if (room := room - len(packed[-1])) <= 0:
            break
    return packed, markable


def _table(listing: Listing, markable: dict[int, object]) -> Markup:
    """All that the filters, the slider and the marks need before any pack has loaded."""
    claims = [[*kind, number] for kind, number in listing.claims.items()]
    table = {
        **listing.columns(),
        "packRows": _PACK_ROWS,
        "markable": markable,
        "claims": claims,
        "flagBelow": listing.flag_below,
    }
    return _packed("table", json.dumps(table, separators=(",", ":")))


def _packs(first: list[Row], rows: Iterator[Row]) -> Iterator[Markup]:
    """The markup of the rows that follow the first ones, and an index of words for every few thousand."""
    index, pack = WordIndex(), first
    while pack:
        index.add(row.words for row in pack)
        if pack := list(islice(rows, _PACK_ROWS)):
            yield _packed("pack", _pack(pack))
        if index.rows >= _INDEX_ROWS or not pack:
            yield _packed("words", index.words())
            yield Markup(f'<p hidden class="packed-steps" data-rows="{index.rows}">{index.steps()}</p>\n')
            index = WordIndex()


def _pack(rows: Iterable[Row]) -> Markup:
    return Markup("<!--row-->").join(row.markup for row in rows)  # users' text is escaped, so it has none


def _packed(kind: str, text: str) -> Markup:
    """A browser reads the text of an element more quickly than that of a script."""
    packed = gzip.compress(well_formed(text).encode(), compresslevel=6, mtime=0)
    return Markup(f'<p hidden class="packed-{kind}">{base64.b64encode(packed).decode()}</p>\n')
