"""What a study leaves in its folder: results.json, each figure as PNG and PDF, and report.html."""

import base64
import hashlib
import io
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from headtrace.atomic_files import check_writable, write_whole
from headtrace.backends.engines import fingerprint_of
from headtrace.engine import Model
from headtrace.errors import InputError

FORMAT_VERSION = 1
RESULTS_FILE, REPORT_FILE = "results.json", "report.html"
Results = dict[str, Any]
_STYLE: Any = {
    "text.parse_math": False,  # a user's $ is a dollar sign
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Table:
    """Cells that are ready to show, on the page and in a terminal."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Section:
    """How one part of a study shows."""

    title: str
    text: str
    table: Table
    draw: Callable[[Any, Figure], None]  # from the part's own results


Builders = Mapping[str, Callable[[Any], Section]]  # by part


@dataclass(frozen=True)
class Report:
    """A study's results, and how to put each part into words."""

    title: str
    introduction: Sequence[str]
    results: Results
    builders: Builders

    def sections(self) -> dict[str, Section]:
        """One for each part that has been run."""
        parts = self.results
        return {name: build(parts[name]) for name, build in self.builders.items() if name in parts}


def digest_of(value: object) -> str:
    """Stands in results.json for something large."""
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:16]


def model_setting(model: Model) -> Results:
    """The part of a setting that is known as soon as the model has loaded."""
    named = {"model": model.name, "weights": fingerprint_of(model).signs}
    return named | {"dtype": model.precision, "layers": list(model.layers)}


def setting_of(study: str, model: Model, rows: object, /, **data: object) -> Results:
    """The top of results.json. Parts are kept together only while it stays the same, `rows` included."""
    return {"study": study, **model_setting(model), "data": data | {"digest": digest_of(rows)}}


def earlier_results(folder: Path) -> Results:
    """What the folder holds already. Call it first: it refuses a folder that the study must not write in."""
    check_writable(folder)
    path = folder / RESULTS_FILE
    if not path.exists():
        if (page := folder / REPORT_FILE).exists():
            raise InputError(f"{page} would be overwritten, and is no study's. Give --out another folder.")
        return {}
    try:
        earlier = json.loads(path.read_bytes())
        if earlier["study"] and earlier["format_version"] == FORMAT_VERSION:
            return earlier
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path} is not a study's result that this release reads. Give --out another folder.")


def check_same_run(folder: Path, setting: Results, options: Results | None = None) -> Results:
    """Refuse a folder that holds another run's results, and otherwise return what it holds.

    `setting` may be a part of one. `options` has, for parts that are to be run, what else they depend on.
    """
    earlier = earlier_results(folder)
    setting, options = json.loads(json.dumps([setting, options or {}]))
    others = [key for key in setting if earlier.get(key, setting[key]) != setting[key]]
    made_with = earlier.get("options", {})
    others += [
        f"options of {part}" for part in options if part in earlier and made_with.get(part) != options[part]
    ]
    if others:
        raise InputError(
            f"{folder} holds the results of another run, which differs in its {others[0]}. "
            "Give --out another folder, or move that one away."
        )
    return earlier


def write_results(
    folder: Path, setting: Results, parts: Results, names: Sequence[str], options: Results | None = None
) -> Results:
    """Write `parts`, and keep the other parts that the folder holds."""
    options = {part: own for part, own in (options or {}).items() if part in parts}
    earlier = check_same_run(folder, setting, options)  # again, since another run may have come in between
    results = {"format_version": FORMAT_VERSION, **setting, "options": earlier.get("options", {}) | options}
    parts = earlier | parts
    results |= {name: parts[name] for name in names if name in parts}
    write_whole(folder / RESULTS_FILE, json.dumps(results, indent=1, allow_nan=False).encode() + b"\n")
    return results


def write_report(folder: Path, report: Report) -> Report:
    """One page that works offline, with the figures inside it."""
    sections = report.sections()
    pictures = {name: _save_figure(folder, name, sections[name], report.results[name]) for name in sections}
    source = (files(__package__) / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True).render(vars(report), sections=sections, pictures=pictures)
    write_whole(folder / REPORT_FILE, page.encode(errors="backslashreplace"))
    return report


def _save_figure(folder: Path, name: str, section: Section, part: object) -> str:
    """Return the PNG in base 64."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table beside the figure has the text
        figure = Figure()
        section.draw(part, figure)
        for suffix in ("pdf", "png"):
            content = io.BytesIO()
            figure.savefig(content, format=suffix, dpi=150)
            write_whole(folder / f"{name}.{suffix}", content.getvalue())
    return base64.b64encode(content.getvalue()).decode()
