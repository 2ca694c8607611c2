"""Speed and memory beside transformers, on random weights of a real shape. It downloads nothing.

make bench GPU=1
python benchmarks/gpu.py --shape tiny --device cpu --tokens 500  # a rehearsal
"""

import argparse
import logging
import os
import random
import statistics
import tempfile
import time
from functools import partial

import torch
from synchronising import synchronisations
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

from headtrace import Tracer
from headtrace.datasets.built_in.corpus import MARK, load_corpus

# Width, MLP width, layers, heads, key heads and vocabulary: of Llama 3 8B, Llama 3.2 1B, and a toy.
SHAPES = {
    "8b": (4096, 14336, 32, 32, 8, 128_256),
    "1b": (2048, 8192, 16, 32, 8, 128_256),
    "tiny": (64, 128, 32, 8, 2, 8000),
}
CHAT = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}<s>assistant\n"
QUESTION, NEW_TOKENS = "What should I know about the bridge?", 128
PARAGRAPHS = [
    MARK.sub(r"\2", text) for own in load_corpus().article if own.language == "en" for text in own.paragraphs
]


def new_tokenizer():
    backend, special = Tokenizer(models.BPE()), ["<s>", "</s>"]
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    trainer = trainers.BpeTrainer(
        vocab_size=8000,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(PARAGRAPHS, trainer)
    backend.post_processor = processors.TemplateProcessing(
        "$A", "<s> $A </s> $B </s>", [("<s>", 0), ("</s>", 1)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="</s>", chat_template=CHAT)


def new_model(shape, tokenizer, device, dtype):
    names = (
        "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
    )
    sizes = dict(zip(names.split(), SHAPES[shape], strict=True))
    config = AutoConfig.for_model("llama", **sizes, max_position_embeddings=2**17, eos_token_id=None)
    with torch.device(device):
        module = AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)
    # It says only whole words and never ends, so that both sides write as much and there is a text to judge.
    words = [token for text, token in tokenizer.get_vocab().items() if text[0] == "Ġ" and text[1:].isalpha()]
    is_word = torch.zeros(config.vocab_size, 1, device=device)
    is_word[words] = 1
    module.lm_head.weight *= is_word.to(dtype)
    return module


def new_checker(shape, tokenizer, folder):
    """Of the shape of DeBERTa-v3-base."""
    width, layers = (32, 2) if shape == "tiny" else (768, 12)
    config = AutoConfig.for_model(
        "deberta-v2", vocab_size=len(tokenizer), hidden_size=width, pooler_hidden_size=width,
        intermediate_size=4 * width, num_hidden_layers=layers, num_attention_heads=layers,
        relative_attention=True, share_att_key=True, pos_att_type=["p2c", "c2p"], position_buckets=256,
        norm_rel_ebd="layer_norm", position_biased_input=False,
        id2label=dict(enumerate(["entailment", "neutral", "contradiction"])),
    )  # fmt: skip
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class Bench:
    def __init__(self, given, folder):
        self.given, self.tokenizer, self.chance = given, new_tokenizer(), random.Random(0)
        self.module = new_model(given.shape, self.tokenizer, given.device, getattr(torch, given.dtype))
        checker = new_checker(given.shape, self.tokenizer, folder)
        self.tracer = Tracer(self.module, self.tokenizer, checker=checker, cache_tokens=0)
        self.is_cuda = self.module.device.type == "cuda"

    def documents(self, tokens):
        """New ones each time, so that no index of them is kept."""
        documents = []
        while tokens > 0:
            documents.append(f"{self.chance.choice(PARAGRAPHS)} Note {self.chance.randrange(10**6)}.")
            tokens -= len(self.tokenizer.encode(documents[-1])) + 4
        return documents

    def ids(self, documents, answer=""):
        text = self.tracer.render(QUESTION, documents) + answer
        return self.tokenizer(text, return_tensors="pt").input_ids.to(self.module.device)

    def asking(self, tokens, check):
        documents = self.documents(tokens)
        generate = partial(
            self.module.generate, self.ids(documents), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        return partial(self.tracer.ask, QUESTION, documents, NEW_TOKENS, check=check), generate

    def tracing(self, tokens, check):
        documents = self.documents(tokens)
        answer = self.tokenizer.decode(self.tokenizer.encode(" ".join(documents[:3]))[:NEW_TOKENS])
        forward = partial(
            self.module, self.ids(documents, answer), logits_to_keep=NEW_TOKENS + 1, use_cache=False
        )
        return partial(self.tracer.trace, QUESTION, documents, answer, check=check), forward

    def seconds(self, side):
        wait = torch.cuda.synchronize if self.is_cuda else lambda: None
        wait()
        started = time.perf_counter()
        side()
        wait()
        return time.perf_counter() - started

    def peak(self, side):
        torch.cuda.reset_peak_memory_stats()
        side()
        return torch.cuda.max_memory_allocated()

    def compare(self, name, sides, measure):
        """The first round warms both sides up, and is left out."""
        _, *pairs = [[measure(side) for side in sides()] for _ in range(self.given.rounds + 1)]
        ratios, (ours, theirs) = [first / second for first, second in pairs], pairs[-1]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name} | {spread} | {len(ratios)} | {ours:.4g} against {theirs:.4g}", flush=True)

    def run(self, check):
        lengths, note = self.given.tokens, ", checked" if check else ""
        counted = partial(synchronisations, is_cuda=self.is_cuda)
        self.compare(
            f"synchronisations: ask / generate{note}", partial(self.asking, lengths[0], check), counted
        )
        for tokens in lengths:
            self.compare(
                f"ask / generate at {tokens}{note}", partial(self.asking, tokens, check), self.seconds
            )
            self.compare(
                f"trace / forward at {tokens}{note}", partial(self.tracing, tokens, check), self.seconds
            )
        if self.is_cuda:
            sides = partial(self.asking, lengths[-1], check)
            self.compare(f"peak memory: ask / generate at {lengths[-1]}{note}", sides, self.peak)

    def run_static(self):
        """On CUDA, `generate` then compiles its steps into graphs."""
        self.module.generation_config.cache_implementation = "static"
        for tokens in self.given.tokens:
            for check in (False, True):
                name = f"static cache: ask / generate at {tokens}{', checked' * check}"
                self.compare(name, partial(self.asking, tokens, check), self.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1000, 8000, 32_000])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if given.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("There is no CUDA device. Rehearse with --shape tiny --device cpu.")
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    torch.backends.cuda.enable_cudnn_sdp(False)  # as headtrace does, since it plans anew for each length
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HEADTRACE_CACHE"] = folder
        bench = Bench(given, f"{folder}/checker")
        print("Ratio | Median (lowest to highest) | Rounds | The last round")
        bench.run(check=False)
        bench.run(check=True)
        bench.run_static()


if __name__ == "__main__":
    main()
