"""Tokens a second that each model reads in `trace`, on one thread, with no claim check.

python benchmarks/reading_speed.py MODEL...
"""

import argparse
import statistics
import time

import torch

from headtrace import Tracer
from headtrace.datasets.built_in.corpus import MARK, load_corpus

ROUNDS = 3


def speeds(name, dtype):
    tracer = Tracer.from_pretrained(name, device="cpu", dtype=dtype, check=False, cache_tokens=0)
    prose = [MARK.sub(r"\2", text) for article in load_corpus().article[:6] for text in article.paragraphs]
    read = []
    tracer.trace("Ready?", prose[:1], "Yes.")
    for turn in range(ROUNDS):
        documents, started = prose[4 * turn : 4 * turn + 4], time.process_time()
        tracer.trace("What is said?", documents, "Nothing new.")
        seconds = time.process_time() - started
        read.append(len(tracer.model.tokenizer.encode(tracer.render("What is said?", documents))) / seconds)
    return read


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--dtype", default="float32")
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.models:
        read = speeds(name, given.dtype)
        print(f"{name} | {statistics.median(read):.0f} ({min(read):.0f} to {max(read):.0f})", flush=True)


if __name__ == "__main__":
    main()
