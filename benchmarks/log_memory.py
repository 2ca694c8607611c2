"""Do the peak memory and the time of reading a log grow faster than they must, at ten times the size?

python benchmarks/log_memory.py [--traces N]

Each file is read in a process of its own, with its address space capped at 1 GiB.
"""

import argparse
import json
import logging
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from headtrace.audit.log_rows import log_rows


def spans(count: int) -> Iterator[str]:
    """Every retriever comes before every model's call, so no trace is whole until late in the file."""
    for kind in ("RETRIEVER", "LLM"):
        for number in range(count):
            own = {"output.value": "It opened in 1987."}
            if kind == "RETRIEVER":
                own = {"retrieval.documents.0.document.content": f"Document {number}. " * 2000}
            attributes = {"openinference.span.kind": kind, "input.value": "When did it open?"} | own
            typed = [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]
            yield json.dumps({"traceId": str(number), "spanId": kind, "attributes": typed})


def written(shape: str, count: int) -> Iterator[str]:
    if shape == "spans.jsonl":
        yield from (span + "\n" for span in spans(count))
    elif shape == "otlp.json":
        yield '{"resourceSpans": [{"scopeSpans": [{"spans": ['
        yield from ("," * bool(place) + span for place, span in enumerate(spans(count)))
        yield "]}]}]}"
    else:
        yield "question,context\nWhen?,"
        yield from ("x" * 100_000 for _ in range(count))


def measured(path: Path) -> tuple[int, float, int]:
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    start = time.process_time()
    good = sum(not row.fault for row in log_rows(path))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, time.process_time() - start, good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=2000)
    count = parser.parse_args().traces
    for shape in ("spans.jsonl", "otlp.json", "one-line.csv"):
        for size in (count // 10, count):
            with (
                tempfile.TemporaryDirectory() as folder,
                multiprocessing.get_context("spawn").Pool(1) as pool,
            ):
                path = Path(folder, shape)
                with path.open("w") as file:
                    file.writelines(written(shape, size))
                peak, seconds, good = pool.apply(measured, [path])
                megabytes = path.stat().st_size / 1e6
            print(f"{shape} of {megabytes:.0f} MB: {good:,} good rows, peak {peak} MiB, {seconds:.1f} CPU-s")


if __name__ == "__main__":
    main()
