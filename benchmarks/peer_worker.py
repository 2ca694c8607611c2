"""Runs in a peer's environment, for peers.py: a call on each line of standard input, its result on output."""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from unittest.mock import MagicMock

import torch


def without(*names: str) -> None:
    """These are imported at once, but serve only to split sentences, or for vision or quantised models."""
    for name in names:
        # `datasets` asks whether things are a `spacy.Language`, once spacy is imported.
        sys.modules[name] = MagicMock(__spec__=MagicMock(), Language=type("Language", (), {}))


class Peer:
    def __init__(self, name: str, dtype: str) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(name, torch_dtype=getattr(torch, dtype))
        self.model.requires_grad_(False)

    def ready(self) -> bool:
        return True

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def token_ranges(self, prompt: str, sentences: list) -> list[tuple[int, int]]:
        tokens = self.tokenizer(prompt, add_special_tokens=False)
        return [(tokens.char_to_token(start), tokens.char_to_token(end - 1) + 1) for start, end in sentences]


class ContextCite(Peer):
    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(name, dtype)
        without("nltk", "spacy", "spacy.lang", "spacy.lang.en")
        import context_cite

        self.package = context_cite

    def scores(self, prompt: str, sentences: list, answer: str) -> list[float]:
        """With its defaults: 64 ablations."""
        ids = self.ids

        class Citer(self.package.ContextCiter):
            num_sources = len(sentences)
            _output = prompt + answer

            def _get_prompt_ids(self, mask=None):
                text = prompt
                for at in reversed(range(len(sentences) if mask is not None else 0)):
                    if not mask[at]:
                        text = text[: sentences[at][0]] + text[sentences[at][1] :].lstrip(" ")
                return ids(text)

        return Citer(self.model, self.tokenizer, "", "").get_attributions(verbose=False).tolist()


class At2(Peer):
    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(name, dtype)
        without("nltk", "spacy", "spacy.lang", "spacy.lang.en")
        self.model.name_or_path = "llama"  # it tells the architecture from the name

    def task(self, case: dict, *_):
        from at2.tasks import AttributionTask

        ranges = self.token_ranges(case["prompt"], case["sentences"])

        class Task(AttributionTask):
            input_text = case["prompt"]
            target_token_range = property(
                lambda task: (task.generation_token_start, task.generation_token_end)
            )

            def _get_source_token_ranges(self):
                return ranges

        task = Task(self.model, self.tokenizer)
        task.set_generation(case["answer"])
        return task

    def train(self, cases: list[dict]) -> list[float]:
        """With its own trainer and defaults, but on the given answers. Returns a weight for each head."""
        from at2.attribution import AT2Trainer

        with tempfile.TemporaryDirectory() as folder:
            trainer = AT2Trainer(folder, cases, self.model, self.tokenizer, self.task, split_target_by=None)
            trainer._generations = {at: case["answer"] for at, case in enumerate(cases)}
            trainer._task_datas = {
                at: {"num_sources": len(case["sentences"]), "num_targets": 1} for at, case in enumerate(cases)
            }
            trainer.compute_features_and_outputs()
            return trainer.train(batch_size=min(len(cases), 512), device="cpu").linear.weight[0].tolist()

    def scores(self, weights: list[float], **case) -> list[float]:
        from at2.attribution import AT2Attributor, AT2FeatureExtractor, AT2ScoreEstimator

        estimator = AT2ScoreEstimator(AT2FeatureExtractor.from_model(self.model))
        estimator.linear.weight.data[0] = torch.tensor(weights)
        return AT2Attributor(self.task(case), estimator).get_attribution_scores().tolist()


class Lxt(Peer):
    def __init__(self, name: str, dtype: str) -> None:
        from transformers.models.llama import modeling_llama

        without("torchvision", "torchvision.models", "zennit", "zennit.core", "zennit.rules")
        from lxt.efficient import monkey_patch

        monkey_patch(modeling_llama)
        super().__init__(name, dtype)

    def relevance(self, ids: list[int], answer: list[int]) -> list[float]:
        """Of each token, for the sum of the answer's logits: one pass forward and one back."""
        embedded = self.model.get_input_embeddings()(torch.tensor([ids + answer[:-1]])).requires_grad_()
        logits = self.model(inputs_embeds=embedded, use_cache=False, logits_to_keep=len(answer)).logits[0]
        logits[range(len(answer)), answer].sum().backward()
        return (embedded * embedded.grad)[0].float().sum(-1).tolist()

    def scores(self, prompt: str, sentences: list, answer: str) -> list[float]:
        relevance = self.relevance(self.ids(prompt), self.ids(answer))
        return [sum(relevance[start:end]) for start, end in self.token_ranges(prompt, sentences)]


class TransformerLens(Peer):
    def __init__(self, name: str, _: str) -> None:
        from transformer_lens.model_bridge import TransformerBridge

        self.model = TransformerBridge.boot_transformers(name, device="cpu")

    def sweep(self, batches: list, heads: list, alphas: list[float]) -> list[list[int]]:
        """The next token of each row at each alpha. A batch holds (ids, attribute) rows of one length."""
        said = []
        for batch in batches:
            ids, by_alpha = torch.tensor([ids for ids, _ in batch]), []
            for alpha in alphas:

                def scale(scores, hook, batch=batch, alpha=alpha):
                    for row, (_, (start, stop)) in enumerate(batch):
                        for layer, index in heads:
                            if layer == hook.layer():
                                scores[row, index, -1, start:stop] *= alpha
                    return scores

                hooks = [(f"blocks.{layer}.attn.hook_attn_scores", scale) for layer in dict(heads)]
                with torch.inference_mode():
                    by_alpha.append(self.model.run_with_hooks(ids, fwd_hooks=hooks)[:, -1].argmax(-1))
            said += torch.stack(by_alpha, 1).tolist()
        return said


def main(name: str, model: str, dtype: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    sys.modules["kernels"] = None  # ours would be found, and needs a newer hub library than the peers have
    results = sys.stdout
    with redirect_stdout(sys.stderr):
        kinds = {"context-cite": ContextCite, "at2": At2, "lxt": Lxt, "transformer-lens": TransformerLens}
        peer = kinds[name](model, dtype)
        for method, arguments in map(json.loads, sys.stdin):
            print(json.dumps(getattr(peer, method)(**arguments)), file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
