"""Compare the competition study on GPT-2 with the reproduction's published results. It resumes.

python benchmarks/competition_published.py FOLDER [NAME...]

FOLDER holds gpt2-NAME.json for each row of the poster's table, and published/*.csv.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from headtrace.cli.console import progress_display
from headtrace.engine import Model
from headtrace.studies.competition import (
    Trials,
    attribution,
    domain,
    factual_heads,
    lens,
    load_facts,
    prepare,
    steer,
)

HEADS, LAST_POSITION = "L10H7,L11H10", "13"
# The poster of OpenReview 15keyzQj9h: factual and counterfactual answers, at the baseline and at alpha 5.
POSTER = {
    "redefine": (304, 5794, 2722, 3177),
    "assess": (388, 5688, 2843, 2945),
    "fact-check": (206, 5861, 1883, 3980),
    "review": (116, 5986, 1824, 4093),
    "validate": (380, 5676, 2888, 2870),
    "verify": (259, 5818, 2487, 3332),
    "qna": (2158, 2171, 2751, 175),
}


def published(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row.get("position", LAST_POSITION) == LAST_POSITION]


def compare_mechanisms(trials: Trials, folder: Path) -> None:
    read, shares = lens(trials), attribution(trials)["heads"]
    gaps = {
        "lens": [
            read[ours][int(row["layer"])][-1] - float(row[theirs])
            for row in published(folder / "logit-lens.csv")
            for ours, theirs in (("factual", "mem"), ("counterfactual", "cp"))
        ],
        "head": [
            shares[row["label"]] - float(row["diff_mean"])
            for row in published(folder / "logit-attribution.csv")
            if row["label"] in shares
        ],
    }
    steered = {entry["domain"]: entry["steer"][1] for entry in domain(trials, HEADS, [5])}
    gaps["domain"] = [
        steered[row["domain"]][ours] - float(row[theirs])
        for row in published(folder / "domains-alpha5.csv")
        for ours, theirs in (("factual", "mem_win"), ("counterfactual", "cp_win"))
    ]
    for name, values in gaps.items():
        print(f"  largest gap in {len(values)} {name} values: {np.abs(values).max():.3f}")
    print(f"  heads found unaided: {factual_heads(trials)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=POSTER)
    folder, names = vars(parser.parse_args()).values()
    model = Model.from_pretrained("openai-community/gpt2", dtype="float32")
    with progress_display() as progress:
        for name in names:
            trials = prepare(model, load_facts(folder / f"gpt2-{name}.json"), progress=progress)
            sweep = steer(trials, HEADS, [5])
            ours = tuple(counts[outcome] for counts in sweep for outcome in ("factual", "counterfactual"))
            print(f"{name}: {ours}, poster {POSTER[name]}, other {[counts['other'] for counts in sweep]}")
            for half in ("spelled_out", "not_spelled_out"):
                print(f"  {half}: {[counts[half] for counts in sweep]}", flush=True)
            if name == "redefine":
                compare_mechanisms(trials, folder / "published")


if __name__ == "__main__":
    main()
