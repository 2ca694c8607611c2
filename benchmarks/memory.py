"""Peak memory of `trace` beside a plain forward pass, as the prompt grows. Linux only.

python benchmarks/memory.py [--model MODEL]
"""

import argparse
import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from headtrace import Tracer
from headtrace.mapping.corpus import MARK, load_corpus

QUESTION, ANSWER = "Who wrote Hamlet?", "Hamlet was written by William Shakespeare."


def status(field: str) -> float:
    match = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) / 1024 if match else float("nan")


def extra_mebibytes(work: Callable[[], object]) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    # Have malloc return large blocks at once, so that one run's freed memory does not hide the next's.
    ctypes.CDLL(None).mallopt(-3, 2**16)
    tracer = Tracer.from_pretrained(parser.parse_args().model, device="cpu")
    module, tokenizer = tracer.model.module, tracer.model.tokenizer
    paragraphs = [
        MARK.sub(r"\2", text)
        for one in load_corpus().article
        if one.language == "en"
        for text in one.paragraphs
    ]
    tracer.trace(QUESTION, paragraphs[:1], ANSWER)

    for length in (2000, 4000, 8000):
        documents = list(paragraphs)
        while len(ids := tokenizer(tracer.render(QUESTION, documents), verbose=False)["input_ids"]) > length:
            documents.pop()
        with torch.inference_mode():
            plain = extra_mebibytes(partial(module, torch.tensor([ids]), use_cache=False, logits_to_keep=1))
        traced = extra_mebibytes(partial(tracer.trace, QUESTION, documents, ANSWER))
        print(f"{len(ids)} tokens: trace {traced:.0f} MiB, plain {plain:.0f} MiB, ratio {traced / plain:.2f}")


if __name__ == "__main__":
    main()
