"""For speed.py: print this process's peak memory after one `trace`, or one plain pass over the same tokens.

python benchmarks/peak_memory.py MODEL trace|forward TOKENS
"""

import argparse
import resource
from itertools import cycle
from pathlib import Path

import torch
from speed_cases import prose

from headtrace import Tracer

QUESTION, ANSWER = "When was it built?", "It was built in 1987."


def main(model: str, side: str, tokens: int) -> None:
    tracer, documents, size = (
        Tracer.from_pretrained(model, device="cpu", dtype="float32", check=False),
        [],
        50,
    )
    tokenizer = tracer.model.tokenizer
    for text in cycle(prose()):
        if (size := size + len(tokenizer.encode(text)) + 4) > tokens:
            break
        documents.append(text)
    # Loading has a higher peak than a short pass, and would hide it. Linux can forget it.
    if (marks := Path("/proc/self/clear_refs")).exists():
        marks.write_text("5")
    if side == "trace":
        tracer.trace(QUESTION, documents, ANSWER)
    else:  # as lean as it gets: no cache, and logits for the last token alone
        ids = tokenizer(tracer.render(QUESTION, documents) + ANSWER, return_tensors="pt")["input_ids"]
        with torch.inference_mode():
            tracer.model.module(ids, use_cache=False, logits_to_keep=1)
    if marks.exists():
        print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    else:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("side", choices=["trace", "forward"])
    parser.add_argument("tokens", type=int)
    main(**vars(parser.parse_args()))
