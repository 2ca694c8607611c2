"""Train a shipped profile's focus directions, and choose their strength.

    python recipes/focus_directions.py DATA MODEL

DATA holds lost-in-the-middle and nq-20docs. The first's questions from line 501 train the directions, and the
second's development questions choose alpha. `focus=True` is left as it is.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from headtrace.datasets.retrieval import load_retrievals
from headtrace.engine import Model
from headtrace.profiles.profile import SHIPPED, Profile
from headtrace.studies.focus import load_material, prepare, train_directions
from headtrace.studies.focus.study import with_directions
from headtrace.studies.focus.training import choose_strength

QUESTIONS = 60  # to train on; half as many choose alpha
KEPT_FOR_TESTS = 500  # lines


def main(data: Path, name: str) -> None:
    oracle = data / "lost-in-the-middle" / "nq-open-oracle.jsonl.gz"
    material = load_material(data / "nq-20docs" / "nq-20docs.jsonl.gz", train=oracle)
    kept = {row.question for row in load_retrievals([oracle])[:KEPT_FOR_TESTS]}
    material = replace(material, training=[row for row in material.training if row.question not in kept])
    bench = prepare(Model.from_pretrained(name), material, limit=QUESTIONS)
    print(best := choose_strength(bench, train_directions(bench)))
    folder = SHIPPED / name.rpartition("/")[2]
    with_directions(bench, Profile.load(folder), best, joins_stress=False).save(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", metavar="model")
    main(**vars(parser.parse_args()))
