"""How do an audit and its report grow with the rows? All but the model is real.

python benchmarks/audit_memory.py [--rows N] [--suffix .jsonl] [--keep FOLDER]

The model is left out, as its weights would hide any growth. Every row gets one stored result, which has a
contradicted claim, under a question, claims and quotes of random words, so that the report packs no better
than one of real text. The report is opened in Chromium, if that is on the PATH.
"""

import argparse
import json
import logging
import multiprocessing
import random
import resource
import shutil
import string
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from headtrace.audit import read_audit
from headtrace.audit.job import Audit
from headtrace.audit.report import write_report
from headtrace.audit.worker import Worker
from headtrace.request import Request
from headtrace.results import Result

SAMPLE = next(read_audit(Path(__file__).parents[1] / "tests" / "samples" / "audit-format-3.jsonl")).result
CHANCE = random.Random(0)
WORDS = ["".join(CHANCE.choices(string.ascii_lowercase, k=CHANCE.randint(2, 9))) for _ in range(5000)]


def words(count: int) -> str:
    return " ".join(CHANCE.choices(WORDS, k=count))


def result_for(request: Request) -> Result:
    claims = []
    for claim in SAMPLE.claims():
        cited = [citation.model_copy(update={"quote": words(15)}) for citation in claim.citations]
        claims.append(claim.model_copy(update={"text": words(12), "citations": cited}))
    own = {"question": request.question, "judged_claims": claims, "risk": round(CHANCE.random(), 4)}
    return SAMPLE.model_copy(update=own)


def measure(count: int, out: Path) -> dict[str, float]:
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    rows, page = out.with_name("rows.jsonl"), out.with_suffix(".html")
    with rows.open("w") as file:
        for _ in range(count):
            row = {"question": words(10), "documents": [words(100), words(100)], "response": SAMPLE.answer}
            print(json.dumps(row), file=file)
    times = [time.perf_counter()]

    def report(records, summary):
        times.append(time.perf_counter())
        write_report(records, summary, rows.name, page)

    with patch.multiple(Worker, _judge="none", _results=lambda _, requests: list(map(result_for, requests))):
        summary = Audit(rows, out, lambda: None, {}).run(lambda *_: None, restart=True, report=report)
    start, audited = times
    assert summary.flagged == summary.documents / 2 == count
    return {
        "peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "seconds to audit": audited - start,
        "seconds to write the report": time.perf_counter() - audited,
        "the report's size, MB": page.stat().st_size / 2**20,
    }


def browse(report: Path, count: int) -> dict[str, float]:
    if not (chromium := shutil.which("chromium")):
        return {}
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(120_000)
        last, search = page.locator(".pages input"), page.locator("[type=search]")
        steps = {
            "open it": (lambda: page.goto(report.as_uri()), "Showing 1 to"),
            "show its last page": (lambda: (last.fill(str(count)), last.press("Enter")), f"to {count:,} of"),
            "search every row": (lambda: search.fill("no such words"), "No row"),
        }
        seconds = {}
        for name, (act, status) in steps.items():
            start = time.perf_counter()
            act()
            page.locator(".controls [role=status]", has_text=status).wait_for()
            seconds[f"seconds to {name}"] = time.perf_counter() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--suffix", default=".jsonl", choices=[".jsonl", ".csv", ".parquet"])
    parser.add_argument("--keep", type=Path, help="Write the results and the reports in this folder.")
    given = parser.parse_args()
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (given.rows // 10, given.rows):
            out = (given.keep or Path(folder)).absolute() / f"out-{count}{given.suffix}"
            # A process for each, since a peak cannot be taken back.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                figures.append(pool.apply(measure, (count, out)) | browse(out.with_suffix(".html"), count))
    few, many = figures
    print(f"At {given.rows // 10:,} and {given.rows:,} rows:")
    for name in few:
        print(f"{name}: {few[name]:.1f} and {many[name]:.1f}, {many[name] / few[name]:.2f} times")


if __name__ == "__main__":
    main()
