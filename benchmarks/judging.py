"""The time of judging alone, with no model: made-up attention on real text, with the default profile.

    python benchmarks/judging.py xquad.en.json [--tokens 32000] [--against FOLDER]

With --against, the `src` folder of another checkout takes turns with this one, and the ratio is given.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from headtrace.defaults import DEFAULT_MODEL
from headtrace.judge.judging import Judge
from headtrace.judge.observation import Observation
from headtrace.judge.profile import SHIPPED, Profile
from headtrace.text.documents import as_documents
from headtrace.text.prompt_format import PromptFormat, idle_rows
from headtrace.text.sample import Sample

ANSWER_TOKENS, HIDDEN = 128, 960


def cases(data, tokens, rounds, profile):
    """Each round has other documents than the one before, and is judged twice with different answers."""
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    prompt_format, chance = PromptFormat(tokenizer), np.random.default_rng(0)
    paragraphs = [own for article in json.loads(data.read_text())["data"] for own in article["paragraphs"]]
    for turn in range(rounds):
        chance.shuffle(paragraphs)
        sizes = np.cumsum([len(tokenizer.encode(own["context"])) + 4 for own in paragraphs])
        documents = as_documents(
            [own["context"] + " " * turn for own in paragraphs[: np.searchsorted(sizes, tokens)]]
        )
        for own in paragraphs[:2]:
            said = tokenizer.decode(tokenizer.encode(" ".join([own["context"]] * 3))[:ANSWER_TOKENS])
            sample = Sample(own["qas"][0]["question"], documents, said)
            prompt = prompt_format.prompt(sample.question, documents)
            answer, heads = prompt_format.answer(prompt, said), len(profile.summary.observed_heads)
            count, width = len(answer.ids), len(prompt.ids)
            shapes = {
                "attention": (heads, width - idle_rows(prompt).start + count, width),
                "logit_shares": (heads, count),
                "shares": (count + 1, len(profile.arrays["score.copy"]), 3),
                "states": (count + 1, 2, HIDDEN),
            }
            arrays = {name: chance.random(shape, np.float32) for name, shape in shapes.items()}
            arrays["attention"] *= 2 / width
            arrays |= {"log_probs": -np.ones((2, count, 2)), "closed_book_choices": np.zeros(count)}
            yield sample, Observation(prompt, answer, **arrays)


def seconds(given):
    """[rounds, 2]: on new documents, and on the same again."""
    profile, times = Profile.load(SHIPPED / DEFAULT_MODEL.partition("/")[2]), []
    for sample, observation in cases(given.data, given.tokens, given.rounds + 1, profile):
        started = time.process_time()
        Judge("", profile).findings(sample, observation)
        times.append(time.process_time() - started)
    return np.reshape(times, (-1, 2))[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tokens", type=int, default=32_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--raw", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    ours = seconds(given)
    if given.raw:
        return print(json.dumps(ours.tolist()))
    theirs = ours
    if given.against:
        command = [
            sys.executable,
            __file__,
            given.data,
            f"--tokens={given.tokens}",
            f"--rounds={given.rounds}",
        ]
        environment = os.environ | {"PYTHONPATH": str(given.against)}
        theirs = np.array(json.loads(subprocess.check_output([*command, "--raw"], env=environment)))
    for name, own, other in zip(("New documents", "The same again"), ours.T, theirs.T, strict=True):
        ratios, line = own / other, f"{name}: {np.median(own):.2f} s"
        if given.against:
            line += f" against {np.median(other):.2f} s, a ratio of {np.median(ratios):.2f}"
            line += f" ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line)
    return None


if __name__ == "__main__":
    main()
