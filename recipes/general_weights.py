"""Fit judge/general_weights.json: the locator, and the combiners for a profile that has no claim probe.

    python recipes/general_weights.py DATA

DATA holds the public sets that docs/data.md lists. Refit the shipped claim probes afterwards.
"""

import argparse
from pathlib import Path

from headtrace.backends.checkers import Checkers
from headtrace.datasets.claim_loading import load_claim_rows, written_rows
from headtrace.defaults import DEFAULT_CHECKER, DEFAULT_MODEL
from headtrace.engine import Model
from headtrace.jobs.runner import no_progress
from headtrace.judge.support.weights import GENERAL_FILE, GeneralWeights
from headtrace.text.prompt_format import PromptFormat
from headtrace.training.finding import find_profile
from headtrace.training.stored_checker import stored_checkers
from headtrace.training.support.calibration import observed_rows
from headtrace.training.support.combiners import fit_combiners
from headtrace.training.support.examples import examples_of
from headtrace.training.support.locator import fit_locator


def main(data: Path) -> None:
    model = Model.from_pretrained(DEFAULT_MODEL, dtype="bfloat16")
    prompt_format = PromptFormat(model.tokenizer)
    profile = find_profile(model, prompt_format)

    def observed(rows):
        return observed_rows(model, prompt_format, profile, rows, no_progress)

    qed = load_claim_rows([data / "qed/qed-dev.jsonl.gz"], split="dev", limit=80)
    wice = load_claim_rows([data / "wice/tokens_train.jsonl.gz"], limit=200)
    short_pages = [row for row in wice if len(row.documents[0].text) < 3000 and row.evidence][:30]
    locator = fit_locator(observed(written_rows() + qed + short_pages))

    ragtruth = load_claim_rows(sorted(data.glob("ragtruth/train-*")))
    checkers = stored_checkers(Checkers(DEFAULT_CHECKER, model.module))
    examples = list(examples_of(observed(ragtruth + written_rows()), locator, checkers))
    combiners = fit_combiners(examples, [example.signs for example in examples])
    GENERAL_FILE.write_text(GeneralWeights(locator=locator, combiners=combiners).model_dump_json() + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
