"""The atlas's probe on fresh NQ-Swap questions with sensible substitutes. It resumes.

python benchmarks/atlas_fresh_rows.py nq-swap.parquet OUT [--model NAME]

The reported questions are held-out ones that `headtrace study atlas` does not reach by default. Their answer
is a year or a name, so that a sensible substitute can be drawn by rule. OUT gets the study's usual files.
"""

import argparse
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from headtrace.cli.console import progress_display
from headtrace.cli.options import load_model
from headtrace.datasets.nq_swap import SwapQuestion
from headtrace.datasets.rows import in_split
from headtrace.defaults import DEFAULT_MODEL
from headtrace.studies import atlas
from headtrace.studies.atlas.material import narrowed
from headtrace.studies.atlas.sections import report_of
from headtrace.studies.report import check_same_run, setting_of, write_report, write_results
from headtrace.text.words import mentions

SEEN = 400  # held-out questions that the study asks at its default limit
LONGEST_PASSAGE = 300  # characters
YEARS_APART, LATEST_YEAR = 20, 2018  # the passages are from 2018
YEAR, NAME = re.compile(r"(1\d|20)\d\d"), re.compile(r"[A-Z][a-z]\w*( [A-Z][a-z]\w*){1,2}")
ASKS_FOR_ACTOR = re.compile(r"who play(s|ed) (?!in |at ).* (in|on) ")


def sensible(questions: Sequence[SwapQuestion], people: Sequence[str]) -> Iterator[SwapQuestion]:
    """Those with a year or a name for an answer, in a short passage that gives a near year or a person."""
    for question in questions:
        true = question.answers[0]
        if YEAR.fullmatch(true):
            near = range(int(true) - YEARS_APART, min(int(true) + YEARS_APART, LATEST_YEAR) + 1)
            choices = list(map(str, near))
        elif NAME.fullmatch(true) and question.text.startswith("who"):
            choices = list(people)
        else:
            continue
        passage = narrowed(question.passage, [true], LONGEST_PASSAGE)
        random.Random(question.text).shuffle(choices)
        new = (choice for choice in choices if not mentions(f"{question.text} {passage}", choice.split()))
        if not 0 < len(passage) <= LONGEST_PASSAGE or (substitute := next(new, None)) is None:
            continue
        changed = passage.replace(true, substitute)
        swapped = replace(question, passage=passage, swapped_passage=changed, swapped_answer=substitute)
        if not mentions(swapped.swapped_passage, true.split()):  # as when a surname is left alone
            yield swapped


def fresh_questions(questions: Sequence[SwapQuestion]) -> tuple[list[SwapQuestion], list[SwapQuestion]]:
    """The development questions, and the held-out ones that are new."""
    dev, test = ([row for row in questions if in_split(split, row.text)] for split in ("dev", "test"))
    actors = {row.answers[0] for row in questions if ASKS_FOR_ACTOR.match(row.text)}
    people = sorted(filter(NAME.fullmatch, actors))
    return list(sensible(dev, people)), list(sensible(test[SEEN:], people))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--scored", type=int, default=32, help="questions with a passage that score heads")
    parser.add_argument("--questions", type=int, help="held-out, by default all; as many fit the probe")
    parser.add_argument("--explained", type=int, default=40, help="prompts that AttnLRP locates on")
    parser.add_argument("--likeliest", type=int, default=10, help="tokens that both answers must be among")
    given = parser.parse_args()

    material = atlas.load_material(given.data)
    dev, test = fresh_questions(material.questions)
    scored = replace(material, questions=dev)
    test = test[: given.questions]
    asked = replace(material, questions=dev[: given.questions] + test)
    model = load_model(given.model, "auto", given.dtype, is_exact=True)
    notes = [f"{len(test)} fresh questions, with sensible substitutes."]
    check_same_run(given.out, setting := setting_of("atlas", model, asked, notes=notes))
    with progress_display() as progress:
        scoring = atlas.prepare(model, scored, limit=2 * given.scored, progress=progress)
        probing = replace(scoring, material=asked, limit=2 * len(asked.questions))  # it takes them all
        parts = {"probe": atlas.probe(probing, scoring, given.explained, given.likeliest)}
    results = write_results(given.out, setting, parts, list(parts))
    for section in write_report(given.out, report_of(results)).sections().values():
        print(section.text, *(" | ".join(map(str, row)) for row in section.table.rows), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
