"""Time headtrace on llama.cpp, and compare its verdicts with those on transformers.

python benchmarks/llamacpp.py speed CHECKPOINT FILE.gguf [--data XQUAD_FILE] [--rounds N] [--only ask]
python benchmarks/llamacpp.py agreement CHECKPOINT FILE.gguf ... --data FILE [--rows N] [--split dev]

Times are processor time, so set OMP_NUM_THREADS=1. The sides of a ratio take turns to go first.
"""

import argparse
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import ttest_1samp
from speed_cases import long_cases

from headtrace import Tracer
from headtrace.datasets.claim_loading import has_claim_labels, load_claim_rows
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.request import Request
from headtrace.stats import measure

NEW_TOKENS, QUOTED_TOKENS = 32, 96
Side = Callable[[str, list[str], int], tuple[float, str]]  # of a request: the seconds, and the answer


def compare(sides: dict[str, Side], ratios: list[tuple[str, str]], kind: str, requests: list[tuple]) -> None:
    """For each ratio, the geometric mean of its first side's time over the second's, with a t interval."""
    times, answers = defaultdict(list), defaultdict(list)
    for number, request in enumerate(requests):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            seconds, answer = sides[name](*request)
            times[name].append(seconds)
            answers[name].append(answer)
    for above, below in ratios:
        logs = np.log(np.divide(times[above], times[below]))
        ratio, low, high = np.exp([logs.mean(), *ttest_1samp(logs, 0).confidence_interval()])
        alike = sum(map(str.__eq__, answers[above], answers[below]))
        print(
            f"{above} / {below}, {kind} | {ratio:.2f} ({low:.2f} to {high:.2f}) | {len(logs)} rounds | "
            f"{np.mean(times[above]):.3f} s and {np.mean(times[below]):.3f} s | the same answer in {alike}",
            flush=True,
        )


def asked(tracer: Tracer, question: str, documents: list[str], most: int) -> tuple[float, str]:
    started = time.process_time()
    answer = tracer.ask(question, documents, most).answer
    return time.process_time() - started, answer


def plain(llm, tracer: Tracer, question: str, documents: list[str], most: int) -> tuple[float, str]:
    """Greedy decoding with no callback and no sampler, in a context that is there already."""
    import llama_cpp

    text, answer = tracer.render(question, documents), []
    started = time.process_time()
    llm.reset()
    unread = llm.tokenize(text.encode(), add_bos=False, special=True)
    while len(answer) < most:
        llm.eval(unread)
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llm.ctx, -1), (llm.n_vocab(),))
        if tracer.model.tokenizer.ends_turn(token := int(logits.argmax())):
            break
        answer += (unread := [token])
    return time.process_time() - started, llm.detokenize(answer).decode(errors="replace").strip()


def decoded(tracer: Tracer, question: str, documents: list[str], most: int) -> tuple[float, str]:
    """The time for each token after the first, while heads are being recorded."""
    session = tracer.pipeline.backend.session(Request.checked(question, documents, max_new_tokens=most))
    steps = session.generation().write()
    next(steps)
    started = time.process_time()
    written = list(steps)
    return (time.process_time() - started) / len(written), written[-1].text


def speed(given: argparse.Namespace) -> None:
    from llama_cpp import Llama

    model = Tracer.from_pretrained(given.files[0], check=False, calibrate=False).model
    on_llama = partial(Tracer, model, model.tokenizer, check=False)
    warm_up, *cases = long_cases(given.data, model.tokenizer)[: given.rounds + 1]
    kinds = {
        "questions": [(case.questions[0], case.documents, NEW_TOKENS) for case in cases],
        "quotations": [(case.request_to_quote, case.documents, QUOTED_TOKENS) for case in cases],
    }

    def warmed(sides: dict[str, Side]) -> dict[str, Side]:
        for side in sides.values():
            side(warm_up.questions[0], warm_up.documents[:1], 4)
        return sides

    if given.only != "decoding":
        threads = {"n_threads": model.threads, "n_threads_batch": model.threads}
        llm = Llama(given.files[0], n_ctx=1536, flash_attn=True, verbose=False, **threads)
        for kind, requests in kinds.items():
            ours = on_llama()  # which has not read these documents
            sides = warmed({"ask": partial(asked, ours), "plain llama.cpp": partial(plain, llm, ours)})
            compare(sides, [("ask", "plain llama.cpp")], kind, requests)
    if given.only != "ask":
        cached = {
            "cache_tokens": 2**11 * given.rounds
        }  # reading the documents is not timed, so they stay read
        tracers = {
            "transformers": Tracer.from_pretrained(given.checkpoint, device="cpu", check=False, **cached),
            "llama.cpp": on_llama(**cached),
            "llama.cpp with drafting": on_llama(drafting=True, **cached),
        }
        sides = warmed({name: partial(decoded, tracer) for name, tracer in tracers.items()})
        for kind, requests in kinds.items():
            compare(
                sides, [("transformers", name) for name in list(sides)[1:]], f"a token of {kind}", requests
            )


def verdicts(tracer: Tracer, rows: list) -> list[list[tuple]]:
    """For each claim of each row's given answer: its support, and the sentence that it cites first."""
    results = (tracer.trace(row.question, row.documents, row.answer) for row in rows)
    return [
        [(claim.support, [(at.document, at.start) for at in claim.citations[:1]]) for claim in own.claims()]
        for own in results
    ]


def agreement(given: argparse.Namespace) -> None:
    load = load_claim_rows if has_claim_labels(given.data) else partial(load_origin_rows, task="verdicts")
    rows = load([given.data], split=given.split, limit=given.rows)[: given.rows]
    options = {"device": "cpu", "check": given.check, "calibrate": False}
    theirs = verdicts(Tracer.from_pretrained(given.checkpoint, **options), rows)
    groups = [row.group for row, claims in zip(rows, theirs, strict=True) for _ in claims]
    for file in given.files:
        ours = verdicts(Tracer.from_pretrained(file, **options), rows)
        pairs = [pair for own in zip(ours, theirs, strict=True) for pair in zip(*own, strict=True)]
        for name, own_groups, same in (
            ("rows, in every claim", [row.group for row in rows], list(map(list.__eq__, ours, theirs))),
            ("claims, in verdict and first citation", groups, [first == second for first, second in pairs]),
            ("claims, in verdict", groups, [first[0] == second[0] for first, second in pairs]),
        ):
            print(
                f"{Path(file).name} | {len(same)} {name} | {measure(np.mean, own_groups, same)}", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "agreement"])
    parser.add_argument("checkpoint")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--only", choices=["ask", "decoding"])
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--check", action="store_true", help="Use the entailment model too.")
    arguments = parser.parse_args()
    if arguments.what == "agreement" and not arguments.data:
        parser.error("agreement needs --data")
    logging.getLogger("headtrace").setLevel(logging.ERROR)  # answers are cut short on purpose
    (speed if arguments.what == "speed" else agreement)(arguments)
