"""What one check costs on a CPU, beside LettuceDetect's encoder and an earlier release.

python benchmarks/check_speed.py RAGTRUTH_FILE ... [--against SRC_FOLDER ...] [--sources N] [--only SIDE ...]

Each side is a process of its own, and they take turns on each answer. No two answers share documents.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

PEER, SMALL = "answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
SIDES = {
    "default": {},
    "no diagnosis": {"diagnose": False},
    "135M": {"model": SMALL},
    "ModernBERT": {"peer": "float32"},
    "ModernBERT in bfloat16": {"peer": "bfloat16"},
}
DOCUMENT_WORDS, ANSWER_WORDS = 1150, 150  # about 1,500 tokens and 200


def peer_check(dtype):
    """LettuceDetect base is one pass of this model over the question, the documents and the answer."""
    import torch
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    model = AutoModelForTokenClassification.from_pretrained(PEER, dtype=getattr(torch, dtype))
    tokenizer = AutoTokenizer.from_pretrained(PEER)

    @torch.inference_mode()
    def check(question, documents, answer):
        return model(**tokenizer("\n".join([question, *documents]), answer, return_tensors="pt"))

    return check


def serve(options):
    """For each line of input, print the seconds that its check took."""
    if "peer" in options:
        check = peer_check(options["peer"])
    else:
        from headtrace import Tracer

        check = Tracer.from_pretrained(device="cpu", **options).trace
    for line in sys.stdin:
        started = time.perf_counter()
        check(*json.loads(line))
        print(time.perf_counter() - started, flush=True)


def environment(source):
    return os.environ | ({"PYTHONPATH": source} if source else {})


def report(name, figures, unit, over):
    import numpy as np

    from headtrace.stats import measure

    def ratio(own, other):
        return measure(lambda pairs: np.divide(*pairs.sum(0)), range(len(own)), np.column_stack([own, other]))

    for side, own in figures.items():
        others = (other for other in over if other != side and other in figures)
        ratios = (f"over {other}: {ratio(own, figures[other])}" for other in others)
        print(name, side, f"{np.mean(own):.2f} {unit}", f"{len(own)} rows", *ratios, sep=" | ", flush=True)


def time_checks(rows, sides, releases):
    seconds = {name: [] for name in sides}
    with ExitStack() as stack:
        piped = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
            "text": True,
        }
        workers = {
            name: stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, "--serve", json.dumps(options)],
                    env=environment(name if name in releases else None),
                    **piped,
                )
            )
            for name, options in sides.items()
        }
        # These load the checkers for English and for other languages.
        warm_ups = [[said, [said], said] for said in ("It opened in May.", "Sie ist für alle geöffnet.")]
        for number, row in enumerate([*warm_ups, *rows]):
            for name in list(sides)[:: -1 if number % 2 else 1]:
                print(json.dumps(row), file=workers[name].stdin, flush=True)
                seconds[name] += [float(workers[name].stdout.readline())] * (row not in warm_ups)
    report("trace", seconds, "s", ["ModernBERT", "no diagnosis", *releases])


def time_commands(rows, releases, rounds):
    """From starting `headtrace ask` to its result, and its peak of memory."""
    question, _, answer = max(rows, key=lambda row: -abs(len(row[2].split()) - ANSWER_WORDS))
    words = " ".join(text for _, texts, _ in rows for text in texts if not text.startswith("{")).split()
    for size, count, said in (("small", 50, answer.partition(". ")[0]), ("usual", DOCUMENT_WORDS, answer)):
        seconds, peaks = ({name: [] for name in ("default", *releases)} for _ in range(2))
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as document:
            print(*words[:count], file=document, flush=True)
            command = [
                sys.executable,
                "-m",
                "headtrace",
                "ask",
                question,
                "--doc",
                document.name,
                "--answer",
                said,
            ]
            for number in range(rounds):
                for name in list(seconds)[:: -1 if number % 2 else 1]:
                    started, source = time.perf_counter(), name if name in releases else None
                    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(source)) as child:
                        assert child.stdout.read(1)
                        seconds[name].append(time.perf_counter() - started)
                        child.stdout.read()
                        peaks[name].append(os.wait4(child.pid, 0)[2].ru_maxrss / 2**20)
        report(f"first result, {size} input", seconds, "s", releases)
        report(f"peak memory, {size} input", peaks, "GiB", releases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--against", nargs="+", default=[], help="the src folders of other checkouts")
    parser.add_argument("--sources", type=int, default=8, help="of each task")
    parser.add_argument("--rounds", type=int, default=5, help="of starting the command")
    parser.add_argument("--only", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        serve(json.loads(given.serve))
        return
    from headtrace.datasets.claim_loading import load_claim_rows

    by_source = {}
    for row in load_claim_rows(given.files, limit=given.sources):
        by_source.setdefault(row.group, []).append(row)
    # The writers take turns too.
    chosen = [own[number % len(own)] for number, own in enumerate(by_source.values())]
    rows = [[row.question, [document.text for document in row.documents], row.answer] for row in chosen]
    time_checks(rows, {name: SIDES.get(name, {}) for name in (*given.only, *given.against)}, given.against)
    if given.rounds:
        time_commands(rows, given.against, given.rounds)


if __name__ == "__main__":
    main()
