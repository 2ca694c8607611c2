"""Make all the shipped weights of the claim check. A run resumes, and two can share the work by `--only`.

    python recipes/checker DATA WORK

DATA holds the public sets that docs/data.md lists. WORK takes about 6 GB.
"""

import argparse
from functools import cached_property
from pathlib import Path

import adapters
import fitting
from observations import Observations
from rows import Rows

import headtrace
from headtrace.cli.console import progress_display
from headtrace.defaults import DEFAULT_MODEL, ENGLISH_CHECKER, MULTILINGUAL_CHECKER
from headtrace.judge.origin.rewording import PROBE_FILE
from headtrace.judge.support.no_claim import WEIGHTS_FILE
from headtrace.judge.support.weights import GENERAL_FILE, GeneralWeights
from headtrace.profiles.profile import SHIPPED, Profile
from headtrace.training.support.locator import fit_locator
from headtrace.training.support.pairs import labelled_in

STAGES = (
    "reading",
    "no_claim",
    "english",
    "multilingual",
    "more_english",
    "more_multilingual",
    "combiners",
    "borrowers",
    "rewording",
)
MODELS = [DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"]
BASES = [
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7",
]
BORROWERS = ("SmolLM3-3B", "granite-4.0-350m")  # they have probes, but too few kinds of row for combiners
_STOCK_EVERY, _REWORDING_EVERY = 5, 9  # held-out rows; these two have few weights


class Recipe:
    """The first model's heads choose the evidence that the checkers read."""

    def __init__(self, given: argparse.Namespace, progress) -> None:
        self._given, self._progress, self._rows = given, progress, Rows(given.data, given.most)
        self._models = [Observations(model, given.work) for model in given.models]

    def reading(self) -> None:
        rows = self._rows
        self._models[0].make(rows.for_locator + rows.for_checker + rows.for_probes, self._progress)
        for smaller in self._models[1:]:
            smaller.make(rows.for_smaller_probes, self._progress)

    def no_claim(self) -> None:
        fitting.fit_no_claim(
            labelled_in(self._rows.for_words + self._rows.sentences), self._out(WEIGHTS_FILE)
        )

    def english(self) -> None:
        first = adapters.first_round(self._given.bases[0], adapters.ENGLISH, *self._for_tuning)
        adapters.second_round(first, *self._for_tuning).save(self._unfinished(ENGLISH_CHECKER))

    def multilingual(self) -> None:
        first = adapters.first_round(self._given.bases[1], adapters.MULTILINGUAL, *self._for_tuning)
        first.save(self._unfinished(MULTILINGUAL_CHECKER))

    def more_english(self) -> None:
        self._finish(ENGLISH_CHECKER, adapters.ENGLISH, adapters.MORE_ENGLISH)

    def more_multilingual(self) -> None:
        self._finish(MULTILINGUAL_CHECKER, adapters.MULTILINGUAL, adapters.MORE_MULTILINGUAL)

    def combiners(self) -> None:
        held_out = self._rows.for_readings
        tuned = self._readings([self._out(ENGLISH_CHECKER), self._out(MULTILINGUAL_CHECKER)], held_out)
        stock = self._readings(self._given.bases, held_out[::_STOCK_EVERY])
        for model in self._models:
            rows = self._rows.for_probes if model is self._models[0] else self._rows.for_smaller_probes
            probe, examples = fitting.probed(rows, model, self._locator)
            combiners = fitting.combiners_of(examples, tuned, stock, reads_probe=True)
            profile = fitting.profile_with(model, probe, examples, combiners)
            profile.save(self._out(SHIPPED / Path(model.model).name))
            if model is self._models[0]:
                combiners = fitting.combiners_of(examples, tuned, stock, reads_probe=False)
                general = GeneralWeights(locator=self._locator, combiners=combiners)
                self._out(GENERAL_FILE).write_text(general.model_dump_json() + "\n")

    def borrowers(self) -> None:
        lent = Profile.load(self._out(SHIPPED / Path(self._models[0].model).name)).summary.claims.combiners
        for name in BORROWERS:
            own = Profile.load(SHIPPED / name)
            settings = own.summary.claims.model_copy(update={"combiners": lent})
            own.with_claims(None, settings).save(self._out(SHIPPED / name))

    def rewording(self) -> None:
        rows = [row for row in self._rows.for_combiners[::_REWORDING_EVERY] if row.is_complete]
        cases = fitting.rewording_cases(self._models[0].pipeline, rows, self._progress)
        fitting.fit_rewording(cases, self._out(PROBE_FILE))

    @cached_property
    def _locator(self):
        return fit_locator((row, self._models[0](row)) for row in self._rows.for_locator)

    @cached_property
    def _labelled(self):
        return labelled_in(self._rows.for_checker + self._rows.sentences)

    @property
    def _for_tuning(self):
        return self._labelled, self._models[0], self._locator, self._given.work, self._progress

    def _finish(self, shipped, *quotas) -> None:
        adapters.last_round(self._unfinished(shipped), *quotas, *self._for_tuning).save(self._out(shipped))

    def _unfinished(self, shipped) -> Path:
        return self._given.work / Path(shipped).name

    def _readings(self, names, rows):
        english, other = map(adapters.checker_of, names)
        return fitting.readings_by(
            lambda is_english: english if is_english else other,
            rows,
            self._models[0],
            self._locator,
            self._progress,
        )

    def _out(self, shipped) -> Path:
        path = self._given.out / Path(shipped).relative_to(Path(headtrace.__file__).parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--bases", nargs=2, default=BASES, help="For English, and for other languages.")
    parser.add_argument("--most", type=int, help="Sources of each set, for a trial.")
    parser.add_argument("--out", type=Path, default=Path(headtrace.__file__).parent)
    arguments = parser.parse_args()
    with progress_display() as report:
        recipe = Recipe(arguments, report)
        for stage in arguments.only:
            getattr(recipe, stage)()
