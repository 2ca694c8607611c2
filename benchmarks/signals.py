"""How much do the heads add to the words? Refit the probes with one kind of signal at a time.

python benchmarks/signals.py XQUAD_FILE NQ_SWAP_FILE COUNTERFACT_FILE

It reuses the recordings of `headtrace calibrate` and of the verdict command in docs/accuracy.md.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np

from headtrace.defaults import DEFAULT_MODEL, DEFAULT_SCENES
from headtrace.engine import Model
from headtrace.evaluation.tasks import load_rows
from headtrace.mapping import fitting
from headtrace.mapping.built_in_rows import built_in_rows
from headtrace.mapping.examples import examples_of
from headtrace.mapping.features import VIEWS
from headtrace.mapping.recorded import record_rows
from headtrace.mapping.scores import auc, measure
from headtrace.text.prompt_format import PromptFormat

FROM_THE_MODEL = (*VIEWS, "lens", "open_", "closed_", "gain")
KINDS: dict[str, Callable[[str], bool]] = {
    "words alone": lambda name: not name.startswith((*FROM_THE_MODEL, "caused")),
    "model alone": lambda name: name.startswith(FROM_THE_MODEL),
    "both": lambda name: True,
}


def main() -> None:
    model = Model.from_pretrained(DEFAULT_MODEL)
    real_rows = load_rows([Path(name) for name in sys.argv[1:]], task="verdicts", split="test", limit=130)
    built_in, real = (
        examples_of(rows, record_rows(model, PromptFormat(model.tokenizer), rows))
        for rows in (built_in_rows(DEFAULT_SCENES), real_rows)
    )
    # Only the source probe is scored, so what the model recalls does not matter here.
    recalled = {one.row.question: "" for one in built_in}
    for kind, keep in KINDS.items():
        source, citation = (
            {name: sign for name, sign in signs.items() if keep(name)}
            for signs in (fitting._SOURCE, fitting._CITATION)
        )
        with patch.multiple(fitting, _SOURCE=source, _CITATION=citation):
            scored = {"real": [(fitting.fit_judge(built_in, recalled)[0], real)], "built-in, held out": []}
            for part in sorted({one.row.part for one in built_in}):
                judge, _ = fitting.fit_judge([one for one in built_in if one.row.part != part], recalled)
                scored["built-in, held out"].append(
                    (judge, [one for one in built_in if one.row.part == part])
                )
        for name, pairs in scored.items():
            main_examples = [(judge, one) for judge, examples in pairs for one in examples if one.is_main]
            read = np.array([judge.phrase(one.features, one.phrase).read for judge, one in main_examples])
            groups, stated = zip(*((one.row.group, one.stated) for _, one in main_examples), strict=True)
            print(f"{kind}, {name}: AUC {measure(auc, groups, stated, read)} on {len(read)} rows")


if __name__ == "__main__":
    main()
