"""Do the time and memory of reading documents grow faster than they must, at ten times the size?

python benchmarks/growth.py [WORD ...]

Words choose the cases whose names hold them. Each run has a process of its own, which may take a minute of
CPU time and 1 GiB more address space than it starts with. It needs Linux.
"""

import argparse
import logging
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import docx
import openpyxl
import pptx
from fastapi.testclient import TestClient
from speed_cases import prose

from headtrace import PromptTooLongError, Tracer, read_documents
from headtrace.answering.pipeline import Task
from headtrace.judge.passages.splitting import find_passages
from headtrace.request import Request
from headtrace.server import Settings, create_app
from headtrace.text.sentences import split_sentences

QUESTION, ANSWER = "When did the Velmor bridge open?", "It opened in 1987."
ROW = ["Velmor", "lorry", "9 euros"]
UNITS = {
    "Chinese": ["这座桥于{}年开通。它有四百米长，很漂亮！"],
    "prose": [text.replace("{", "").replace("}", "") + " See page {}.\n\n" for text in prose()],
    "transcript": ["so we went over bridge {} and then on to the old market by the river "],
    "CSV": ["Velmor,lorry,{},paid at the northern gate\n"],
}
Work = Callable[[], object]


def text_of(kind: str, size: int) -> str:
    """About this many bytes. The numbers keep its vocabulary growing."""
    units = UNITS[kind]
    count = size * len(units) // len("".join(units).format(*[12345] * len(units)).encode())
    return "".join(unit.format(at) for at, unit in enumerate(islice(cycle(units), count)))


def files(size: int, folder: Path) -> Work:
    for number in range(size):
        (folder / f"{number}.{'txt' if number % 2 else 'conf'}").write_text(ANSWER)
    return partial(read_documents, folder)


def office(suffix: str, size: int, folder: Path) -> Work:
    """A file with this many rows of a table."""
    path = folder / f"tolls.{suffix}"
    if suffix == "html":
        path.write_text("<table>" + ("<tr><td>" + "<td><p>a</p><p>b</p>".join(ROW)) * size)
    elif suffix == "xlsx":
        sheet = (file := openpyxl.Workbook(write_only=True)).create_sheet()
        for number in range(size):
            sheet.append([*ROW, number])
    else:
        file = docx.Document() if suffix == "docx" else pptx.Presentation()
        if suffix == "docx":
            table = file.add_table(1, 3)
        else:
            table = file.slides.add_slide(file.slide_layouts[6]).shapes.add_table(1, 3, 0, 0, 9, 9).table
        for at, text in enumerate(ROW):
            table.cell(0, at).text = text
        table._tbl.extend(table._tbl[-1].__copy__() for _ in range(size))
    if suffix != "html":
        file.save(path)
    return partial(read_documents, path)


def refusing(call: Callable[[list[str]], object], size: int, _: Path) -> Work:
    documents = [text_of("prose", size)]

    def work() -> None:
        try:
            reply = call(documents)
        except PromptTooLongError:
            return
        assert reply.status_code == 400

    return work


def cases(tracer: Tracer) -> dict[str, tuple[int, Callable[[int, Path], Work]]]:
    """By name, the larger size and what prepares the work."""

    def choosing(kind: str, size: int, folder: Path) -> Work:
        (folder / "a.txt").write_text(text_of(kind, size), encoding="utf-8")
        return lambda: Task(tracer.pipeline, Request.checked(QUESTION, read_documents(folder), top_k="auto"))

    def served(documents: list[str]) -> object:
        body = {"question": QUESTION, "documents": documents, "answer": ANSWER}
        with TestClient(
            create_app(tracer, Settings(max_body_bytes=2**25)), base_url="http://localhost"
        ) as client:
            return client.post("/v1/trace", json=body)

    entries = {
        "ask": partial(tracer.ask, QUESTION),
        "trace": partial(tracer.trace, QUESTION, answer=ANSWER),
        "rerank": partial(tracer.rerank, QUESTION),
        "the server": served,
    }
    return {
        "split one line of Chinese, bytes": (
            600_000,
            lambda size, _: partial(split_sentences, text_of("Chinese", size)),
        ),
        "find evidence in Chinese, bytes": (
            600_000,
            lambda size, _: partial(find_passages, text_of("Chinese", size)),
        ),
        "read a folder, files": (20_000, files),
        **{
            f"read .{kind}, rows": (10_000, partial(office, kind))
            for kind in ("docx", "pptx", "xlsx", "html")
        },
        **{
            f"refuse in {name}, bytes": (15_000_000, partial(refusing, call))
            for name, call in entries.items()
        },
        **{f"read and choose in {kind}, bytes": (15_000_000, partial(choosing, kind)) for kind in UNITS},
    }


def kibibytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def measure(prepare: Callable[[int, Path], Work], size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = prepare(size, Path(folder))
        resource.setrlimit(resource.RLIMIT_AS, (kibibytes("VmSize") * 1024 + 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60,) * 2)
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        before, start = kibibytes("VmRSS"), time.process_time()
        work()
        seconds, grown = time.process_time() - start, (kibibytes("VmHWM") - before) // 1024
    print(f"{size:>12,} {seconds:6.2f} s {grown:4} MiB", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    words = parser.parse_args().words
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    tracer = Tracer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu", check=False)
    for name, (size, prepare) in cases(tracer).items():
        if any(word in name for word in words):
            print(f"{name:40}", end="", flush=True)
            for own in (size // 10, size):
                (
                    run := multiprocessing.get_context("fork").Process(target=measure, args=(prepare, own))
                ).start()
                run.join()
                print(f"{own:>12,} failed" * bool(run.exitcode), end="", flush=True)
            print()


if __name__ == "__main__":
    main()
