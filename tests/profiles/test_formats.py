"""Profiles as each release stored them still open and judge.

The sample of format 2 is `calibrate --scenes 8` and then `--only claims --scenes 2`, on the tiny models.
That of format 3 is the same with a chooser, trained on the rows of `tests/answering/test_ranking.py`.
That of format 4 is made as that of format 2, with a tuned checker.
"""

import json
import shutil
from pathlib import Path

import pytest
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import Tracer
from headtrace.backends.local.identity import identify
from headtrace.profiles.profile import Profile
from headtrace.prompts.prompt_format import PromptFormat

SAMPLES = Path(__file__).parents[1] / "samples"
SHAPES = {1: {"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_size": 48}, 2: {}, 3: {}, 4: {}}
ANSWER = "The bridge opened in 1987. Its towers are granite. I don't know."


def adopted(version, folder):
    """A tracer on a tiny model of the sample's shape. Only the names of its weights and prompt change."""
    module, tokenizer = tiny_module(**SHAPES[version]), tiny_tokenizer()
    shutil.copytree(SAMPLES / f"profile-format-{version}", folder, dirs_exist_ok=True)
    stored = json.loads((folder / "profile.json").read_text())
    stored |= {"weights": identify(module).model_dump(), "prompt_format": PromptFormat(tokenizer).digest()}
    (folder / "profile.json").write_text(json.dumps(stored))
    return Tracer(module, tokenizer, profile=folder)


@pytest.mark.parametrize("version", SHAPES)
def test_a_stored_profile_opens_and_judges(version, tmp_path):
    profile = Profile.load(SAMPLES / f"profile-format-{version}")
    assert (profile.summary.format_version, profile.claim_judge.probe is None) == (version, version == 1)
    tracer = adopted(version, tmp_path)
    assert (profile.summary.chooser is not None) == (version == 3)
    assert [ranked.relevance > 0 for ranked in tracer.rerank(QUESTION, [BRIDGE, ""])] == [True, False]
    for check in (True, False):
        result = tracer.trace(QUESTION, [SOUP, BRIDGE], ANSWER, check=check)
        assert [claim.support == "no_claim" for claim in result.claims()] == [False, False, True]
        assert 0 < result.risk <= 1 and (result.checker is not None) == check
        assert tracer.ask(QUESTION, [SOUP, BRIDGE], 6, check=check).risk is not None
    assert [claim.support for claim in tracer.trace(QUESTION, [], ANSWER).claims()[:2]] == ["unsupported"] * 2


def test_a_claim_probe_has_a_say(tmp_path):
    tracer = adopted(2, tmp_path)
    for combiner in tracer.pipeline.profile.summary.claims.combiners.values():
        combiner.fault.inputs["probe"] = [1.0] * len(combiner.fault.outputs)
        combiner.fault.outputs = [1.0] * len(combiner.fault.outputs)
    supports = []
    for bias in (-1000, 1000):
        tracer.pipeline.profile.arrays["claims"][0, -1] = bias
        supports.append([claim.is_flagged for claim in tracer.trace(QUESTION, [BRIDGE], ANSWER).claims()])
    assert supports == [[False, False, False], [True, True, False]]


def test_saving_a_profile_of_format_1_gives_the_newest(tmp_path):
    older = Profile.load(SAMPLES / "profile-format-1")
    older.save(tmp_path)
    saved = Profile.load(tmp_path).summary
    assert (saved.format_version, saved.claims, saved.probes) == (4, None, older.summary.probes)
