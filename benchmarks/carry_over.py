"""Which changes to a model its profile survives: the self-check's verdict beside accuracy on real rows.

python benchmarks/carry_over.py xquad.en.json
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from headtrace import ProfileError
from headtrace.backends.local.backend import LocalBackend
from headtrace.datasets.built_in.corpus import load_corpus
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.engine import Model
from headtrace.engine.loading import load
from headtrace.jobs.runner import no_progress
from headtrace.judge.origin.examples import examples_of
from headtrace.profiles import self_check
from headtrace.profiles.finding import find_profile
from headtrace.profiles.profile import SHIPPED, Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.stats import auc, measure
from headtrace.training.recording import record_origins

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION_FIRST = "Use the context to answer.\nQuestion: {question}\nContext: {documents}\nAnswer:"


def loaded(name=NAME, **options):
    return load(name, "cpu", "float32", **options)


def tuned(module, tokenizer, rate):
    """Thirty steps of training on chats."""
    optimiser = torch.optim.AdamW([weight for weight in module.parameters() if weight.requires_grad], rate)
    for talk in (load_corpus().small_talk * 30)[:30]:
        turns = [{"role": "user", "content": talk.ask}, {"role": "assistant", "content": talk.say.upper()}]
        ids = tokenizer.apply_chat_template(turns, return_tensors="pt")["input_ids"]
        module(ids, labels=ids).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return module.eval(), tokenizer


def with_lora():
    module, tokenizer = loaded()
    config = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    return tuned(get_peft_model(module, config), tokenizer, 2e-4)


def at_random():
    module, tokenizer = loaded()
    return AutoModelForCausalLM.from_config(module.config, dtype=torch.float32).eval(), tokenizer


def with_heads_moved():
    """It computes the same, but each head has another number, as in a model trained from another seed."""
    module, tokenizer = loaded()
    groups = module.config.num_key_value_heads
    for layer in module.model.layers:
        for name, axis in (("q_proj", 0), ("k_proj", 0), ("v_proj", 0), ("o_proj", 1)):
            weight = getattr(layer.self_attn, name).weight
            weight.data = weight.data.roll(weight.shape[axis] // groups, axis)
    return module, tokenizer


CHANGES = {
    "None": (loaded, None),
    "Another template": (loaded, "Context:\n{documents}\n\nQuestion: {question}"),
    "The question first": (loaded, QUESTION_FIRST),
    "8 bits": (lambda: loaded(quantize="8bit"), None),
    "4 bits": (lambda: loaded(quantize="4bit"), None),
    "A LoRA": (with_lora, None),
    "A light fine-tune": (lambda: tuned(*loaded(), 2e-5), None),
    "The base model": (lambda: loaded(NAME.removesuffix("-Instruct")), None),
    "Heads renumbered": (with_heads_moved, None),
    "Random weights": (at_random, None),
}


def accuracy(backend, profile, rows):
    """With the profile forced on the model, whatever the self-check says."""
    examples = examples_of(rows, [features for features, _ in record_origins(backend, rows, no_progress)])
    main = [example for example in examples if example.is_main]
    read = [profile.origin_probes.phrase(example.features, example.phrase).read for example in main]
    groups, stated = np.array([own.row.group for own in main]), np.array([own.stated for own in main])
    right = (np.array(read) >= 0.5) == stated
    return f"{measure(auc, groups, stated, np.array(read))} | {measure(np.mean, groups, right)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", nargs="+", default=CHANGES)
    given = parser.parse_args()
    rows = given.data and load_origin_rows(given.data, task="verdicts", split=given.split, limit=given.rows)
    folder = SHIPPED / NAME.partition("/")[2]
    profile = Profile.load(folder)
    print("Change | Carries over | Seconds | Likeness | Lead kept | Claims misjudged | AUC | Accuracy")
    for name in given.only:
        torch.manual_seed(0)
        make, template = CHANGES[name]
        model = Model(*make())
        prompt_format, started = PromptFormat(model.tokenizer, template=template), time.perf_counter()
        try:
            verdict = find_profile(model, prompt_format, folder) and "yes"
        except ProfileError:
            verdict = "no"
        seconds, backend = (
            time.perf_counter() - started,
            profile.applied_to(LocalBackend(model, prompt_format, ())),
        )
        observed = self_check.observed_rows(backend)
        kept = self_check.lead_on(observed, profile) / self_check.calibrated_lead(profile, model)
        wrong = self_check.mistakes_on(observed, profile, profile.claim_judge)
        figures = f"{seconds:.1f} | {self_check.likeness_to(model, profile):.2f} | {kept:.2f} | {wrong}"
        print(f"{name} | {verdict} | {figures} | {rows and accuracy(backend, profile, rows)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HEADTRACE_CACHE"] = cache
        main()
