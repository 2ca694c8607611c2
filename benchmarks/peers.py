"""Run another attribution package in an environment of its own, and put cases to it."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from headtrace.prompts.prompt_format import document_span
from headtrace.text.sample import Sample

ENVIRONMENTS = Path(__file__).parents[1] / ".peers"
_OLDER = "transformers==4.52.4"
# Each package, and what it needs beside torch. torch is ours, so that both sides have the same build.
PACKAGES = {
    "context-cite": ("context-cite==0.0.4", _OLDER, "datasets", "scikit-learn"),
    "at2": ("at2==0.0.1", _OLDER, "datasets"),
    "lxt": ("lxt==2.1", _OLDER),
    "transformer-lens": (
        *("transformer-lens==4.5.0", "transformers<5.24", "datasets", "beartype", "einops", "fancy-einsum"),
        *("jaxtyping", "typeguard", "sentencepiece", "wandb"),
    ),
}


def environment(name: str) -> Path:
    # Under any other name, dill takes the packages for the user's code and `datasets` fails to pickle them.
    folder, (package, *needs) = ENVIRONMENTS / name / "site-packages", PACKAGES[name]
    if not (folder / "installed").exists():
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--upgrade",
            "--target",
            folder,
        ]
        subprocess.run([*install, "--no-deps", package], check=True)
        subprocess.run([*install, *needs], check=True)
        (folder / "installed").touch()
    return folder


@contextmanager
def peer(name: str, model: str, dtype: str = "float32") -> Iterator:
    """Gives `call(method, **arguments)`, which returns when the peer has answered. Loading is not in it."""
    command = [
        sys.executable,
        Path(__file__).with_name("peer_worker.py"),
        name,
        model,
        dtype,
        str(torch.get_num_threads()),
    ]
    variables = os.environ | {"PYTHONPATH": str(environment(name)), "TQDM_DISABLE": "1"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables
    ) as worker:

        def call(method: str, **arguments):
            print(json.dumps([method, arguments]), file=worker.stdin, flush=True)
            if not (line := worker.stdout.readline()):
                raise SystemExit(f"{name} failed; its message is above.")
            return json.loads(line)

        call("ready")
        yield call


def case_of(tracer, sample: Sample) -> dict:
    """Our prompt and our sentence boundaries, so that only the method differs."""
    prompt = tracer.pipeline.backend.prompt_format.prompt(sample.question, sample.documents)
    starts = [prompt.spans[document_span(sentence.document)][0] for sentence in sample.sentences]
    bounds = [
        (at + sentence.start, at + sentence.end)
        for at, sentence in zip(starts, sample.sentences, strict=True)
    ]
    return {"prompt": prompt.text, "sentences": bounds, "answer": sample.answer}
