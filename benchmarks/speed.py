"""Time headtrace beside plain generation and its peers. Each figure is a ratio of two sides that take turns.

python benchmarks/speed.py [--only NAME ...] [--data XQUAD_FILE] [--rounds N]

Without --data, the passages are calibration's own, which are model-written.
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextvars import copy_context
from functools import cached_property, partial
from itertools import groupby, islice
from pathlib import Path
from uuid import uuid4

import numpy as np
import torch
from peers import case_of, peer
from speed_cases import Case, contested, long_cases, short_rows

from headtrace import Tracer
from headtrace.audit import read_audit
from headtrace.audit.job import Audit
from headtrace.callers import caller
from headtrace.defaults import DEFAULT_MODEL
from headtrace.engine import Model
from headtrace.jobs.runner import no_progress
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.studies.competition import load_facts, prepare
from headtrace.studies.competition.steering import Sweep
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample
from headtrace.text.sentences import split_sentences

NEW_TOKENS, QUOTED_TOKENS, STREAMED_TOKENS = 32, 96, 200
Side = Callable[[], object]


def timed(side: Side) -> tuple[float, object]:
    started = time.perf_counter()
    result = side()
    return time.perf_counter() - started, result


def report(name: str, ratios: list[float], note: str = "") -> None:
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{name} | {statistics.median(ratios):.2f} ({spread}) | {len(ratios)} | {note}", flush=True)


def compare(name: str, rounds: Iterable[tuple[Side, Side]], same: bool = False) -> None:
    """The time of each round's first side over its second's. They take turns to go first."""
    ratios, alike = [], 0
    for number, sides in enumerate(rounds):
        order = -1 if number % 2 else 1
        (above, ours), (below, theirs) = [timed(side) for side in sides[::order]][::order]
        ratios.append(above / below)
        alike += ours == theirs
    report(name, ratios, f"the same result in {alike}" if same else "")


class Benchmarks:
    def __init__(self, given: argparse.Namespace) -> None:
        self.given = given

    @cached_property
    def model(self) -> Model:
        return Model.from_pretrained(self.given.model)

    @cached_property
    def cases(self) -> list[Case]:
        return long_cases(self.given.data, self.model.tokenizer)

    @cached_property
    def tracer(self) -> Tracer:
        """With no entailment model: `run_check` measures what that adds."""
        tracer = Tracer(self.model.module, self.model.tokenizer, check=False, cross_encoder=True)
        warm_up = self.cases[-1]
        tracer.ask(warm_up.questions[0], warm_up.documents[:2], 4)
        self.generate(tracer, warm_up.questions[0], warm_up.documents[:2], 4)
        return tracer

    def forgetting(self, call: Callable, *arguments, **options):
        """Call it with no documents read before. Only the system prompt stays read, as it would in use."""
        kept = self.tracer.pipeline.backend.prefixes._cache._kept
        for key in [key for key in kept if len(key[1]) > 100]:
            del kept[key]
        return call(*arguments, **options)

    def ask(self, *arguments, **options) -> str:
        return self.forgetting(self.tracer.ask, *arguments, **options).answer

    def generate(self, tracer: Tracer, question: str, documents: list[str], most: int, **options) -> str:
        module, tokenizer = self.model.module, self.model.tokenizer
        inputs = tokenizer(tracer.render(question, documents), add_special_tokens=False, return_tensors="pt")
        tokens = module.generate(**inputs.to(module.device), max_new_tokens=most, do_sample=False, **options)
        return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    def questions(self, most: int = NEW_TOKENS) -> list[tuple[str, list[str], int]]:
        return [(case.questions[0], case.documents, most) for case in self.cases[: self.given.rounds]]

    def against_generate(self, name: str, asked: Iterable[tuple], **options) -> None:
        plain = partial(self.generate, self.tracer, **options)
        compare(name, ((partial(self.ask, *case), partial(plain, *case)) for case in asked), same=True)

    def run_ask(self) -> None:
        self.against_generate("ask / generate", self.questions())

    def run_check(self) -> None:
        tracer = Tracer(self.model.module, self.model.tokenizer, cache_tokens=0)
        tracer.trace("Ready?", ["It is ready."], "It is ready.")

        def ask(question: str, documents: list[str], most: int, check: bool) -> str:
            return tracer.ask(question, documents, most, check=check).answer

        rounds = ((partial(ask, *asked, True), partial(ask, *asked, False)) for asked in self.questions(128))
        compare("ask with the check / without", rounds, same=True)

    def run_check_length(self) -> None:
        """The same answers over 1,000 tokens, and with other documents before those that make 8,000."""
        tracer, first = Tracer(self.model.module, self.model.tokenizer, cache_tokens=0), self.cases[0]
        padded, tokenizer = list(first.documents), self.model.tokenizer
        for text in dict.fromkeys(text for case in self.cases for text in case.documents):
            if text not in padded and len(tokenizer.encode(tracer.render("?", [text, *padded]))) <= 7900:
                padded.insert(0, text)
        sentences = [text[slice(*at)] for text in first.documents for at in split_sentences(text)]
        answers = [" ".join(sentences[3 * at : 3 * at + 3]) for at in range(self.given.rounds)]

        def seconds(observed: tuple[Sample, ClaimInputs], checkers) -> float:
            (context := copy_context()).run(caller.set, uuid4().hex)  # for whom nothing is indexed yet
            return timed(
                partial(context.run, tracer.pipeline.profile.claim_judge.judge, *observed, checkers)
            )[0]

        def observed(texts: list[str]) -> list[tuple[Sample, ClaimInputs]]:
            samples = [Sample("What is said?", as_documents(texts), said) for said in answers]
            mixes = tracer.pipeline.profile.origin_probes.mixes
            pairs = zip(samples, tracer.pipeline.backend.observe(samples), strict=True)
            return [(sample, ClaimInputs.of(sample, observation, mixes)) for sample, observation in pairs]

        short, long = observed(first.documents), observed(padded)
        own, whole = [], []
        for pair in zip(short, long, strict=True):
            on, off = (
                np.median([[seconds(inputs, checkers) for inputs in pair] for _ in range(3)], 0)
                for checkers in (tracer.pipeline.checkers, None)
            )
            own.append((on[1] - off[1]) / (on[0] - off[0]))
            whole.append(on[1] / on[0])
        tokens = len(tokenizer.encode(tracer.render("?", padded)))
        report(f"what the check adds, at {tokens} tokens / at 1,000", own)
        report("the same for all judging of claims, with locating", whole, f"{on[0]:.2f} s at 1,000")

    def run_stream(self) -> None:
        """Long answers on documents that are already read, since reading them would hide the difference."""
        tracer = Tracer(self.model.module, self.model.tokenizer)
        question = "Write a long report on all of these documents in your own words, in at least 300 words."

        def answer(is_streamed: bool, documents: list[str]) -> str:
            if is_streamed:
                return list(tracer.stream(question, documents, STREAMED_TOKENS))[-1].answer
            return tracer.ask(question, documents, STREAMED_TOKENS).answer

        def rounds() -> Iterable[tuple[Side, Side]]:
            for case in self.cases:
                said = answer(False, documents := case.documents[:2])
                if len(self.model.tokenizer.encode(said)) >= 0.9 * STREAMED_TOKENS:
                    yield partial(answer, True, documents), partial(answer, False, documents)

        compare(f"stream / ask, {STREAMED_TOKENS} tokens", islice(rounds(), self.given.rounds), same=True)

    @cached_property
    def quotations(self) -> list[tuple]:
        """Requests on which the model does quote 60 tokens or more in a row."""
        found, tokenizer = [], self.model.tokenizer
        for case in self.cases:
            asked = (case.request_to_quote, case.documents, QUOTED_TOKENS)
            ids = tokenizer.encode(self.ask(*asked))
            runs = (tokenizer.decode(ids[at : at + 60]).strip() for at in range(len(ids) - 59))
            if any(run in text for run in runs for text in case.documents):
                found.append(asked)
            if len(found) == (self.given.rounds + 1) // 2:
                break
        return found

    def run_quoting(self) -> None:
        self.against_generate("quoting: ask / generate", self.quotations)
        self.against_generate("quoting: ask / prompt lookup", self.quotations, prompt_lookup_num_tokens=10)

    def run_second_question(self) -> None:
        """Each question is asked first and asked second, so that the lengths of answers cancel."""
        ratios = []
        for case in self.cases[: self.given.rounds]:
            times = []
            for first, second in (case.questions[:2], case.questions[1::-1]):
                times.append(timed(partial(self.ask, first, case.documents, NEW_TOKENS))[0])
                times.append(timed(partial(self.tracer.ask, second, case.documents, NEW_TOKENS))[0])
            ratios.append(sum(times[1::2]) / sum(times[::2]))
        report("second question / first", ratios)

    def run_controls(self) -> None:
        settings = {
            "trust=context": ({"trust": "context"}, self.questions()),
            "trust=memory": ({"trust": "memory"}, self.questions()),
            "trust=memory, against a false document": (
                {"trust": "memory"},
                [(*case, NEW_TOKENS) for case in contested(self.cases[: self.given.rounds])],
            ),
        }
        for name, (options, asked) in settings.items():
            self.against_off(name, asked, **options)

    def against_off(self, name: str, asked: Iterable[tuple], **options) -> None:
        rounds = ((partial(self.ask, *case, **options), partial(self.ask, *case)) for case in asked)
        compare(f"{name} / off", rounds, same=True)

    def run_focus(self) -> None:
        """Focus changes the answer. Here both sides stop at the shorter one's length."""

        def evened(question: str, documents: list[str], most: int) -> tuple:
            answers = (self.tracer.ask(question, documents, most, focus=on).answer for on in (False, True))
            return question, documents, min(len(self.model.tokenizer.encode(answer)) for answer in answers)

        self.against_off(
            "focus=True, as many tokens", [evened(*case) for case in self.questions()], focus=True
        )

    def run_audit(self) -> None:
        def audit(rows: Path, size: int) -> list:
            out = rows.with_name("out.jsonl")
            Audit(
                rows, out, lambda: self.tracer, {}, max_new_tokens=NEW_TOKENS, batch_rows=size, generate=True
            ).run(no_progress, restart=True)
            return [[(span.text, span.source) for span in record.result.spans] for record in read_audit(out)]

        with tempfile.TemporaryDirectory() as folder:
            for name, is_answered in (("logged answers", True), ("generating", False)):
                rows = Path(folder, "rows.jsonl")
                rows.write_text("\n".join(map(json.dumps, short_rows(32, is_answered))))
                sides = partial(audit, rows, 16), partial(audit, rows, 1)
                compare(f"audit of 32 short rows, {name}: batched / one by one", [sides] * 3, same=True)

    def against_peer(self, name: str) -> None:
        samples = [case.sample for case in self.cases[: min(3, self.given.rounds)]]
        with peer(name, self.given.model) as call:

            def sides(sample: Sample) -> tuple[Side, Side]:
                ours = partial(
                    self.forgetting, self.tracer.trace, sample.question, sample.documents, sample.answer
                )
                return partial(call, "scores", **case_of(self.tracer, sample)), ours

            compare(f"{name} / trace", map(sides, samples))

    def run_lxt(self) -> None:
        self.against_peer("lxt")

    def run_context_cite(self) -> None:
        self.against_peer("context-cite")

    def run_transformer_lens(self) -> None:
        """The peer gets its rows in batches too."""
        model, alphas = Model.from_pretrained("openai-community/gpt2", device="cpu"), list(range(1, 11))
        trials = prepare(model, load_facts(self.given.facts), limit=64)
        sweep, rows = (
            Sweep.of(trials, "L10H7,L11H10", alphas, "scores"),
            sorted(trials.rows, key=lambda row: len(row.ids)),
        )
        batches = [
            [(row.ids, (row.attribute.start, row.attribute.stop)) for row in alike]
            for _, alike in groupby(rows, key=lambda row: len(row.ids))
        ]
        with peer("transformer-lens", model.name) as call:
            theirs = partial(call, "sweep", batches=batches, heads=[(10, 7), (11, 10)], alphas=alphas)
            sides = theirs, lambda: sweep.next_tokens(model, rows)["tokens"].tolist()
            compare(f"transformer-lens / our sweep of ten alphas on {len(rows)} rows", [sides] * 3, same=True)

    def run_memory(self) -> None:
        """Each side in a process of its own, since a peak cannot be taken back."""

        def peak(side: str, tokens: int) -> int:
            command = [
                sys.executable,
                Path(__file__).with_name("peak_memory.py"),
                self.given.model,
                side,
                str(tokens),
            ]
            return int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

        for tokens, rounds in ((800, 3), (8000, 1)):
            ratios = [peak("trace", tokens) / peak("forward", tokens) for _ in range(rounds)]
            report(f"peak memory at {tokens} tokens: trace / forward", ratios)


def main() -> None:
    names = [
        name.removeprefix("run_").replace("_", "-") for name in vars(Benchmarks) if name.startswith("run_")
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--data", type=Path, help="passages and questions in SQuAD's format")
    parser.add_argument("--facts", help="for the sweep, in the comp-mech format")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--no-onednn", action="store_true", help="give both sides torch's default products")
    benchmarks = Benchmarks(parser.parse_args())
    torch.backends.mkldnn.enabled = not benchmarks.given.no_onednn
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    print("Ratio | Median (lowest to highest) | Rounds | Note")
    for name in benchmarks.given.only:
        getattr(benchmarks, f"run_{name.replace('-', '_')}")()


if __name__ == "__main__":
    main()
