"""Speed and memory beside transformers, on random weights of a real shape. It downloads nothing.

make bench GPU=1
make bench GPU=1 BENCH="--shape tiny --device cpu --tokens 300 --rounds 1"  # a rehearsal
"""

import argparse
import gc
import logging
import os
import random
import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from synchronising import synchronisations
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    PreTrainedTokenizerFast,
)

from headtrace import Tracer
from headtrace.backends.engines import as_model, fingerprint_of
from headtrace.datasets.built_in.corpus import MARK, load_corpus
from headtrace.defaults import DEFAULT_MODEL
from headtrace.encoders import cross_encoder
from headtrace.encoders.adapters import Adapter
from headtrace.profiles.profile import SHIPPED, Profile
from headtrace.prompts.prompt_format import PromptFormat

# Width, MLP width, layers, heads, key heads, head size and vocabulary: of Llama 3 8B, 3.2 1B, and a toy.
SHAPES = {
    "8b": (4096, 14336, 32, 32, 8, 128, 128_256),
    "1b": (2048, 8192, 16, 32, 8, 64, 128_256),
    "tiny": (64, 128, 32, 8, 2, 8, 8000),
}
# The default model's, and a toy that its profile fits too.
DEFAULT_SHAPE, TINY_DEFAULT_SHAPE = (960, 2560, 32, 15, 5, 64, 49_152), (960, 16, 32, 15, 5, 4, 8000)
CHECKED_TOKENS = 1500  # of the documents, beside ModernBERT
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
    names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim"
    sizes = dict(zip([*names.split(), "vocab_size"], shape, strict=True))
    config = AutoConfig.for_model("llama", **sizes, max_position_embeddings=2**17, eos_token_id=None)
    with torch.device(device):
        module = AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)
    # It says only whole words and never ends, so that both sides write as much and there is a text to judge.
    words = [token for text, token in tokenizer.get_vocab().items() if text[0] == "Ġ" and text[1:].isalpha()]
    is_word = torch.zeros(config.vocab_size, 1, device=device)
    is_word[words] = 1
    module.lm_head.weight *= is_word.to(dtype)
    return module


def encoder_config(kind, tokenizer, is_tiny, width, mlp, layers, **more):
    width, mlp, layers = (48, 48, 2) if is_tiny else (width, mlp, layers)
    sizes = {"hidden_size": width, "intermediate_size": mlp, "num_hidden_layers": layers}
    return AutoConfig.for_model(kind, vocab_size=len(tokenizer), num_attention_heads=12, **sizes, **more)


def saved_classifier(config, tokenizer, folder):
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def new_checker(tokenizer, is_tiny, folder):
    """As our own: an adapter on the shape of DeBERTa-v3-base."""
    config = encoder_config(
        "deberta-v2", tokenizer, is_tiny, 768, 3072, 12, pooler_hidden_size=48 if is_tiny else 768,
        relative_attention=True, share_att_key=True, pos_att_type=["p2c", "c2p"], position_buckets=256,
        norm_rel_ebd="layer_norm", position_biased_input=False,
    )  # fmt: skip
    classifier = {"classifier.weight": torch.randn(4, config.hidden_size), "classifier.bias": torch.zeros(4)}
    Adapter(saved_classifier(config, tokenizer, folder), classifier).save(folder / "adapter.safetensors")
    return folder / "adapter.safetensors"


def new_cross_encoder(tokenizer, is_tiny, folder):
    """Of the shape of ms-marco-MiniLM-L6-v2, which the diagnosis uses."""
    config = encoder_config("bert", tokenizer, is_tiny, 384, 1536, 6, num_labels=1)
    return saved_classifier(config, tokenizer, folder)


def new_peer(tokenizer, is_tiny, device, dtype):
    """Of the shape of ModernBERT-base. LettuceDetect's check is one pass of it."""
    special = dict.fromkeys((f"{name}_token_id" for name in ("pad", "bos", "eos", "cls", "sep")), 1)
    config = encoder_config("modernbert", tokenizer, is_tiny, 768, 1152, 22, **special)
    module = AutoModelForTokenClassification.from_config(config, dtype=dtype)
    return module.to(device).eval().requires_grad_(False)


def default_profile(module, tokenizer, folder):
    """The shipped one, under these weights' name. One that was made now would lack its claim probe."""
    profile = Profile.load(SHIPPED / Path(DEFAULT_MODEL).name)
    ours = {
        "weights": fingerprint_of(as_model(module, tokenizer)),
        "prompt_format": PromptFormat(tokenizer).digest(),
    }
    replace(profile, summary=profile.summary.model_copy(update=ours)).save(folder)
    return folder


class Bench:
    def __init__(self, given, module, tokenizer, **options):
        self.given, self.module, self.tokenizer, self.chance = given, module, tokenizer, random.Random(0)
        self.tracer = Tracer(module, tokenizer, cache_tokens=0, **options)
        self.is_cuda = module.device.type == "cuda"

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

    def answer_to(self, documents):
        return self.tokenizer.decode(self.tokenizer.encode(" ".join(documents[:3]))[:NEW_TOKENS])

    def beside(self, peer, tokens):
        """The peer comes first, so that the ratio of the times is our answers a second over its."""
        answer = self.answer_to(documents := self.documents(tokens))

        def classify():
            ids = self.tokenizer("\n".join([QUESTION, *documents]), answer, return_tensors="pt").input_ids
            return peer(ids.to(peer.device)).logits.argmax(-1).tolist()

        return classify, partial(self.tracer.trace, QUESTION, documents, answer)

    def asking(self, tokens, check):
        documents = self.documents(tokens)
        generate = partial(
            self.module.generate, self.ids(documents), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        return partial(self.tracer.ask, QUESTION, documents, NEW_TOKENS, check=check), generate

    def tracing(self, tokens, check):
        documents = self.documents(tokens)
        answer = self.answer_to(documents)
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
        name = f"peak memory: ask / generate at {lengths[-1]}{note}"
        if self.is_cuda:
            self.compare(name, partial(self.asking, lengths[-1], check), self.peak)
        else:
            print(f"{name} | needs a GPU")

    def run_static(self):
        """On CUDA, `generate` then compiles its steps into graphs."""
        self.module.generation_config.cache_implementation = "static"
        for tokens in self.given.tokens:
            for check in (False, True):
                name = f"static cache: ask / generate at {tokens}{', checked' * check}"
                self.compare(name, partial(self.asking, tokens, check), self.seconds)


def compare_with_peer(given, tokenizer, placed, checker, folder):
    is_tiny = given.shape == "tiny"
    module = new_model(TINY_DEFAULT_SHAPE if is_tiny else DEFAULT_SHAPE, tokenizer, *placed)
    bench = Bench(
        given, module, tokenizer, checker=checker, profile=default_profile(module, tokenizer, folder)
    )
    tokens = given.tokens[0] if is_tiny else CHECKED_TOKENS
    sides = partial(bench.beside, new_peer(tokenizer, is_tiny, *placed), tokens)
    bench.compare(
        f"checked answers a second: default model / ModernBERT-base at {tokens} (its time / ours)",
        sides,
        bench.seconds,
    )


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
        tokenizer, is_tiny, folder = new_tokenizer(), given.shape == "tiny", Path(folder)
        placed = given.device, getattr(torch, given.dtype)
        checker = new_checker(tokenizer, is_tiny, folder / "checker")
        cross_encoder.CROSS_ENCODER = new_cross_encoder(tokenizer, is_tiny, folder / "cross-encoder")
        print("Ratio | Median (lowest to highest) | Rounds | The last round")
        compare_with_peer(given, tokenizer, placed, checker, folder / "profile")
        gc.collect()  # or those models would count in the peaks
        bench = Bench(given, new_model(SHAPES[given.shape], tokenizer, *placed), tokenizer, checker=checker)
        bench.run(check=False)
        bench.run(check=True)
        bench.run_static()


if __name__ == "__main__":
    main()
