"""Tiny random models and tokenizers, made without any download."""

import atexit
import io
import shutil
import tempfile
from functools import cache
from pathlib import Path

import torch
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

from headtrace.datasets.built_in.corpus import load_corpus

QUESTION = "When did the Velmor bridge open?"
BRIDGE = "The Velmor bridge opened in 1987. It is 412 m long."
SOUP = "Lentil soup is made with onions, carrots and stock. It simmers for forty minutes."
CHAT = (
    "{{ bos_token or '' }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = 1000
WINDOW = {"sliding_window": 5}  # shorter than every test prompt
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
GROUPED = {"num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {},
    "llama": {**GROUPED, "attention_bias": True},
    "mistral": {**GROUPED, **WINDOW, "head_dim": 12},
    "qwen2": {**GROUPED, **MIXED, "use_sliding_window": True},
    "qwen3": {**GROUPED, "head_dim": 16},
    "gemma2": {**GROUPED, **MIXED, "head_dim": 8, "query_pre_attn_scalar": 4, "attn_logit_softcapping": 2.0,
               "final_logit_softcapping": None},
    "gemma3_text": {**GROUPED, **MIXED, "head_dim": 8, "query_pre_attn_scalar": 4},
    "phi3": {**GROUPED, **WINDOW},
    "olmo2": GROUPED,
    "mixtral": {**GROUPED, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt_oss": {**GROUPED, **MIXED, "head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
}  # fmt: skip
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR = {"layer_types": ["linear_attention", "full_attention", "linear_attention"], "head_dim": 8,
          "linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2,
          "linear_num_value_heads": 4}  # fmt: skip
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 1, 1]}}
# These get the tests of test_families.py alone, while FAMILIES get every test of the engine.
MORE_FAMILIES = {
    "cohere": GROUPED,
    "cohere2": {**GROUPED, **MIXED},
    "deepseek_v3": {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4,
                    "qk_nope_head_dim": 8, "v_head_dim": 6, "first_k_dense_replace": 1, "n_routed_experts": 4,
                    "num_experts_per_tok": 2, "moe_intermediate_size": 16, "n_group": 1, "topk_group": 1},
    "gemma": {**GROUPED, "head_dim": 8},
    "gemma4_text": {**GROUPED, **WINDOW, "num_hidden_layers": 4, "num_kv_shared_layers": 2, "head_dim": 8,
                    "global_head_dim": 16, "layer_types": ["sliding_attention", "full_attention"] * 2,
                    "vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8},
    "glm4": {**GROUPED, "head_dim": 8},
    "granite": {**GROUPED, "residual_multiplier": 0.5, "attention_multiplier": 0.2, "logits_scaling": 4.0},
    "granitemoehybrid": {**GROUPED, "layer_types": ["mamba", "attention", "mamba"], "mamba_n_heads": 4,
                         "mamba_d_state": 8, "mamba_chunk_size": 8, "num_local_experts": 4,
                         "shared_intermediate_size": 16, "residual_multiplier": 0.5},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention", "conv"]},
    "llama4_text": {**GROUPED, "head_dim": 8, "intermediate_size_mlp": 48, "num_local_experts": 4,
                    "no_rope_layers": [1, 0, 1]},
    "ministral3": {**GROUPED, "head_dim": 8},
    "olmo3": {**GROUPED, **MIXED},
    "phi": {},
    "qwen3_5_text": {**GROUPED, **LINEAR},
    "qwen3_moe": {**GROUPED, **EXPERTS},
    "qwen3_next": {**GROUPED, **LINEAR, **EXPERTS, "shared_expert_intermediate_size": 16},
    "smollm3": {**GROUPED, "no_rope_layers": [1, 0, 1]},
}  # fmt: skip
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
MULTIMODAL = {  # the settings of the text model, and of the vision model
    "gemma3": (FAMILIES["gemma3_text"], _VISION),
    "gemma4": ({**MORE_FAMILIES["gemma4_text"], "pad_token_id": 1}, {**_VISION, "num_key_value_heads": 2}),
    "mistral3": ({**FAMILIES["mistral"], "model_type": "mistral"}, _VISION),
    "qwen2_5_vl": ({**GROUPED, **MROPE}, _QWEN_VISION),
    "qwen3_vl": ({**GROUPED, **MROPE, "head_dim": 8}, {**_QWEN_VISION, "deepstack_visual_indexes": [0]}),
}


def tiny_module(family="llama", seed=0, **settings):
    """Large initial weights and non-zero biases, so that a wrong mask or norm shows in the logits."""
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3,
             "num_attention_heads": 4, "max_position_embeddings": 4096, "bos_token_id": 0, "eos_token_id": 2,
             "pad_token_id": None}  # fmt: skip
    if family in MULTIMODAL:
        text, vision = MULTIMODAL[family]
        config = AutoConfig.for_model(family, text_config=sizes | text | settings, vision_config=dict(vision))
    else:
        own = (FAMILIES | MORE_FAMILIES).get(family, {})
        config = AutoConfig.for_model(family, **(sizes | own | settings))
    maker = AutoModelForImageTextToText if family in MULTIMODAL else AutoModelForCausalLM
    return _randomised(maker.from_config(config, attn_implementation="eager").eval(), seed)


def _randomised(module, seed):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            parameter.copy_(0.3 * torch.randn(parameter.shape, generator=generator) + is_gain)
    return module


@cache
def _trained(kind):
    special = ["<s>", "<|im_start|>", "<|im_end|>"]
    if kind == "bytes":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:  # like SentencePiece: a space is added before the first word
        backend = Tokenizer(models.BPE(unk_token="<unk>"))
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet, special = [chr(code) for code in range(10, 127)], [*special, "<unk>"]
    prose = [
        text for article in load_corpus().article if article.language == "en" for text in article.paragraphs
    ]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(prose, trainer)
    return backend.to_str()


def tiny_tokenizer(chat=CHAT, bos=False, kind="bytes"):
    backend = Tokenizer.from_str(_trained(kind))
    if bos:
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", **({"bos_token": "<s>"} if bos else {})
    )
    tokenizer.chat_template = chat
    return tokenizer


def tiny_checker_module(labels=("entailment", "neutral", "contradiction"), window=512):
    """Built like DeBERTa v3, with so few buckets that distances above 8 share them."""
    config = AutoConfig.for_model(
        "deberta-v2", vocab_size=VOCABULARY + 3, hidden_size=16, pooler_hidden_size=16, intermediate_size=24,
        num_hidden_layers=2, num_attention_heads=2, max_position_embeddings=window, relative_attention=True,
        share_att_key=True, pos_att_type=["p2c", "c2p"], position_buckets=16, norm_rel_ebd="layer_norm",
        position_biased_input=False, type_vocab_size=0, pad_token_id=VOCABULARY,
        id2label=dict(enumerate(labels)),
    )  # fmt: skip
    return _randomised(AutoModelForSequenceClassification.from_config(config).eval(), seed=0)


def tiny_checker_tokenizer():
    backend = Tokenizer.from_str(_trained("bytes"))
    special = ["[PAD]", "[CLS]", "[SEP]"]
    backend.add_special_tokens(special)
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, backend.token_to_id(token)) for token in special],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="[PAD]", cls_token="[CLS]", sep_token="[SEP]"
    )


def save_checker(folder, **settings):
    tiny_checker_module(**settings).save_pretrained(folder)
    tiny_checker_tokenizer().save_pretrained(folder)
    return str(folder)


def tiny_checker(name="english"):
    """The folder of a tiny random entailment model, which lasts as long as the process."""
    return _saved_checker(name)


@cache
def _saved_checker(name):
    parent = tempfile.mkdtemp(prefix="headtrace-checker-")
    atexit.register(shutil.rmtree, parent, ignore_errors=True)
    return save_checker(Path(parent) / name)


def pdf(*pages):
    """A PDF with one line of text on each page."""
    content = io.BytesIO()
    with PdfPages(content) as file:
        for text in pages:
            figure = Figure()
            figure.text(0.1, 0.5, text)
            file.savefig(figure)
    return content.getvalue()
