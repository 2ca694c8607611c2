"""How quickly does a large report open, and search, beside that of another checkout?

python benchmarks/report_speed.py OTHER_CHECKOUT [--rows N] [--rounds N] [--keep FOLDER]

Each checkout writes its report of the same records, whose texts are random words. Chromium then takes the two
in turn, each time in a new page, so that no search gains from an earlier one. The figures are medians.
"""

import argparse
import inspect
import itertools
import os
import random
import shutil
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

CHANCE = random.Random(0)
WORDS = ["".join(CHANCE.choices(string.ascii_lowercase, k=CHANCE.randint(2, 9))) for _ in range(5000)]
# The rows with 7777 in their ids lie far apart, so that each must be unpacked on its own.
SEARCHES = {
    "a word that no row has": "xyzzy0",
    "a rare word": "7777",
    "a common word": WORDS[0],
    "one letter": "e",
}
# Resolves with the time at which the status line has the answer. A test tool's polling would blur it.
ANSWERED = """words => new Promise((resolve) => {
    const [box, status] = document.querySelectorAll(".controls :is([type=search], [role=status])");
    const isDone = () => /^(Showing|No row)/.test(status.textContent);
    const start = performance.now();
    new MutationObserver(() => isDone() && resolve(performance.now() - start))
        .observe(status, { childList: true });
    box.value = words;
    box.dispatchEvent(new Event("input", { bubbles: true }));
})"""
FIRST_ROWS = """window.firstRows = new Promise((resolve) => {
    const isShown = () => /^Showing/.test(document.querySelector(".controls [role=status]")?.textContent);
    new MutationObserver((_, observer) => isShown() && (observer.disconnect(), resolve(performance.now())))
        .observe(document, { childList: true, subtree: true });
})"""


def words(count: int) -> str:
    return " ".join(CHANCE.choices(WORDS, k=count))


def records(count: int) -> Iterator[object]:
    """Every answer has two supported claims and a contradicted one, on two documents of 100 words."""
    from headtrace.audit.record import AuditRecord
    from headtrace.results import Citation, Claim, DocumentUse, Result
    from headtrace.text.documents import Document

    for place in range(1, count + 1):
        quotes, texts = ([f"{words(length)}." for _ in range(3)] for length in (15, 12))
        documents = [Document(" ".join([*quotes, words(55)])), Document(words(100))]
        starts, claims = itertools.accumulate((len(text) + 1 for text in texts), initial=0), []
        for start, text, quote in zip(starts, texts, quotes, strict=False):
            at, is_wrong = documents[0].text.index(quote), text is texts[-1]
            cited = [Citation(document=0, id=None, start=at, end=at + len(quote), quote=quote, score=0.9)]
            verdict = {"support": "supported", "p_supported": CHANCE.uniform(0.7, 1), "citations": cited}
            if is_wrong:
                verdict = {"support": "contradicted", "p_supported": CHANCE.uniform(0, 0.7), "citations": []}
                verdict |= {"conflicts": cited}
            claims.append(Claim(start=start, end=start + len(text), text=text, spans=[], **verdict))
        uses = [DocumentUse(index=at, id=None, relevance=0.9, used=not at) for at in range(2)]
        said = {"question": words(10), "answer": " ".join(texts), "risk": 1 - claims[-1].p_supported}
        result = Result(model="none", spans=[], documents=uses, claims=claims, **said)
        result._texts = tuple(documents)  # the function that does this has moved between checkouts
        yield AuditRecord("run", "judge", place, place, result)


def write(count: int, path: Path) -> None:
    """This runs with either checkout's code."""
    from headtrace.audit.report import write_report
    from headtrace.audit.summary import Summary

    more = {"summary": Summary()} if "summary" in inspect.signature(write_report).parameters else {}
    start = time.process_time()
    write_report(records(count), name="rows.jsonl", path=path, **more)
    print(f"{path.name}: {path.stat().st_size / 2**20:.1f} MB, in {time.process_time() - start:.0f} s")


def visit(browser, report: Path, search: str) -> dict[str, float]:
    page = browser.new_page()
    page.add_init_script(FIRST_ROWS)
    page.goto(report.as_uri(), timeout=300_000)
    first_rows = page.evaluate("firstRows")
    loaded = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
    milliseconds = {
        "open, until the first rows show": first_rows,
        "open, until all is loaded": max(first_rows, loaded),
        f"search for {search}": page.evaluate(ANSWERED, SEARCHES[search]),
    }
    page.close()
    return milliseconds


def compare(reports: list[Path], rounds: int) -> None:
    from playwright.sync_api import sync_playwright

    times = defaultdict(lambda: defaultdict(list))
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for _, search, report in itertools.product(range(rounds), SEARCHES, reports):
            for name, taken in visit(browser, report, search).items():
                times[name][report].append(taken / 1000)
    for name, taken in times.items():
        other, ours = (statistics.median(taken[report]) for report in reports)
        print(f"{name}: {ours:.2f} s against {other:.2f} s, a ratio of {ours / other:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="The checkout to compare with.")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Write the reports here, and reuse any that are there.")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write:
        return write(given.rows, given.write)
    with tempfile.TemporaryDirectory() as folder:
        reports = []
        for name, checkout in (("other", given.other), ("ours", Path(__file__).parents[1])):
            reports.append(report := (given.keep or Path(folder)).absolute() / f"{name}-{given.rows}.html")
            if not report.exists():
                command = [sys.executable, __file__, checkout, "--rows", str(given.rows), "--write", report]
                subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout / "src")}, check=True)
        return compare(reports, given.rounds)


if __name__ == "__main__":
    main()
