"""Compare our AttnLRP input relevance with that of the lxt package, on SmolLM2-135M.

python benchmarks/lxt_agreement.py [--rows N]
"""

import argparse

import numpy as np
from peers import peer

from headtrace.engine import Model
from headtrace.engine.relevance import explain
from headtrace.studies.atlas import prepare

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8)
    rows = parser.parse_args().rows
    model = Model.from_pretrained(MODEL, device="cpu")
    bench, pairs = prepare(model), []
    with peer("lxt", MODEL) as lxt:
        for question in bench.questions("test", rows):
            ids = bench.posed(question, "counterfactual")[0].ids
            token = int(model.run(ids).logits[0].argmax())
            pairs.append(
                (explain(model, ids, token).inputs.numpy(), lxt("relevance", ids=ids, answer=[token]))
            )
    correlations = [np.corrcoef(*pair)[0, 1] for pair in pairs]
    gap = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
    print(f"{len(pairs)} prompts: lowest correlation {min(correlations):.6f}, largest relative gap {gap:.1e}")


if __name__ == "__main__":
    main()
