"""An audit's summary as one offline page."""

from importlib.resources import files

from headtrace.audit.summary import Summary
from headtrace.results.html import filled, fragment, shell


def report_page(summary: Summary, name: str) -> str:
    template, style = (
        (files(__package__) / f"report.{kind}").read_text(encoding="utf-8") for kind in ("html", "css")
    )
    worst = [(record, fragment(record.result)) for record in summary.worst if record.result]
    return shell(f"Audit of {name}", filled(template, name=name, summary=summary, worst=worst), style)
