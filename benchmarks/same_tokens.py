"""Compare `ask` with transformers' greedy `generate` on real passages: the same tokens, and the time ratio.

python benchmarks/same_tokens.py XQUAD_FILE [--rows N] [--model MODEL]
"""

import argparse
import logging
import statistics
import time
from pathlib import Path

from headtrace import Tracer
from headtrace.defaults import DEFAULT_MODEL
from headtrace.evaluation.tasks import load_rows

NEW_TOKENS = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows_file", type=Path)
    parser.add_argument("--rows", type=int, default=24)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    tracer = Tracer.from_pretrained(arguments.model)
    module, tokenizer = tracer.model.module, tracer.model.tokenizer
    by_documents = {
        row.documents: row for row in load_rows([arguments.rows_file], task="citations", split="test")
    }

    same, ratios = 0, []
    for row in list(by_documents.values())[: arguments.rows]:
        text = tracer.render(row.question, row.documents)
        inputs = tokenizer(text, add_special_tokens=False, return_tensors="pt").to(module.device)
        started = time.perf_counter()
        plain = module.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        between = time.perf_counter()
        result = tracer.ask(row.question, row.documents, NEW_TOKENS)
        ratios.append((time.perf_counter() - between) / (between - started))
        new = plain[0, inputs["input_ids"].shape[1] :]
        same += result.answer == tokenizer.decode(new, skip_special_tokens=True).strip()
        print(f"{row.question}\n  {result.answer}\n  {[(span.text, span.source) for span in result.spans]}")
    low, median, high = statistics.quantiles(ratios, n=4)
    print(f"Same answer: {same} of {len(ratios)}")
    print(f"Time of ask / generate: median {median:.2f}, quartiles {low:.2f} to {high:.2f}")


if __name__ == "__main__":
    main()
