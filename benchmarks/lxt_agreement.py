"""Compare our AttnLRP input relevance with that of the lxt package, on SmolLM2-135M.

python benchmarks/lxt_agreement.py LXT_PYTHON [--rows N]

LXT_PYTHON is the interpreter of another environment: pip install torch lxt==2.1 transformers==4.52.4
"""

import argparse
import json
import subprocess
import sys
from unittest.mock import MagicMock

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def with_lxt() -> None:
    """Runs in lxt's environment: prompts and tokens on standard input, relevance on standard output."""
    # lxt imports these at once, but needs them only for vision models.
    for name in ("torchvision", "torchvision.models", "zennit", "zennit.core", "zennit.rules"):
        sys.modules.setdefault(name, MagicMock(__spec__=MagicMock()))
    import torch
    from lxt.efficient import monkey_patch
    from transformers.models.llama import modeling_llama

    monkey_patch(modeling_llama)
    module = modeling_llama.LlamaForCausalLM.from_pretrained(MODEL, torch_dtype=torch.float32)
    module.requires_grad_(False)
    found = []
    for ids, token in json.load(sys.stdin):
        embedded = module.get_input_embeddings()(torch.tensor([ids])).requires_grad_()
        module(inputs_embeds=embedded, use_cache=False, logits_to_keep=1).logits[0, -1, token].backward()
        found.append((embedded * embedded.grad)[0].sum(-1).tolist())
    print(json.dumps(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--rows", type=int, default=10)
    given = parser.parse_args()

    import numpy as np

    from headtrace.engine import Model
    from headtrace.engine.relevance import explain
    from headtrace.studies.atlas import prepare

    model = Model.from_pretrained(MODEL, device="cpu")
    bench = prepare(model)
    prompts = [bench.posed(one, "counterfactual")[0].ids for one in bench.questions("test", given.rows)]
    cases = [(ids, int(model.run(ids).logits[0].argmax())) for ids in prompts]
    other = subprocess.run(
        [given.python, __file__, "lxt"],
        input=json.dumps(cases),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    ours = [explain(model, *case).inputs.numpy() for case in cases]
    pairs = list(zip(ours, json.loads(other.stdout.splitlines()[-1]), strict=True))
    correlations = [np.corrcoef(*pair)[0, 1] for pair in pairs]
    gap = max(np.abs(one - theirs).max() / np.abs(theirs).max() for one, theirs in pairs)
    print(f"{len(pairs)} prompts: lowest correlation {min(correlations):.6f}, largest relative gap {gap:.1e}")


if __name__ == "__main__":
    with_lxt() if sys.argv[1:] == ["lxt"] else main()
