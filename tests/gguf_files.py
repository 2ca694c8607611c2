"""Models in llama.cpp's format. Its own converter comes only with its source."""

import json

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ROTATING_NEIGHBOURS = ("llama", "granite", "smollm3")  # in llama.cpp, where transformers rotates halves


def write_smollm(path):
    """In Q8_0."""
    module, tokenizer = AutoModelForCausalLM.from_pretrained(SMOLLM), AutoTokenizer.from_pretrained(SMOLLM)
    return write_gguf(path, module, tokenizer, "Q8_0", {"tokenizer.ggml.pre": "smollm"})


def write_gguf(path, module, tokenizer, kind="F32", changes=()):
    """`changes` replace settings, or with None remove them."""
    config = module.config
    architecture = config.model_type.replace("_", "")
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    sizes = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": width,
        "attention.value_length": width,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
        "attention.scale": getattr(config, "attention_multiplier", None),
        "residual_scale": getattr(config, "residual_multiplier", None),
        "embedding_scale": getattr(config, "embedding_multiplier", None),
        "logit_scale": getattr(config, "logits_scaling", None),
        "expert_count": getattr(config, "num_experts", None),
        "expert_used_count": getattr(config, "num_experts_per_tok", None),
        "expert_feed_forward_length": getattr(config, "moe_intermediate_size", None),
    }
    settings = {f"{architecture}.{name}": value for name, value in sizes.items()}
    settings |= {"general.file_type": 0 if kind == "F32" else int(gguf.LlamaFileType[f"MOSTLY_{kind}"])}
    settings |= _vocabulary(tokenizer) | dict(changes)
    writer = gguf.GGUFWriter(path, settings.pop("general.architecture", architecture))
    for key, value in settings.items():
        if value is not None:
            own = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, own)
    for name, tensor in _tensors(module, architecture):
        stored = gguf.GGMLQuantizationType[kind if tensor.ndim > 1 else "F32"]
        writer.add_tensor(name, gguf.quantize(tensor.detach().float().numpy(), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _vocabulary(tokenizer):
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    special = {token.content for token in tokenizer.added_tokens_decoder.values()}
    settings = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": tokens,
        "token_type": [int(gguf.TokenType["CONTROL" if token in special else "NORMAL"]) for token in tokens],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": tokenizer.bos_token_id or 0,
        "eos_token_id": tokenizer.eos_token_id,
        "add_bos_token": False,
    }
    named = {f"tokenizer.ggml.{name}": value for name, value in settings.items()}
    return named | {"tokenizer.chat_template": tokenizer.chat_template}


def _tensors(module, architecture):
    config, known = module.config, {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, tensor in module.named_parameters():
        if architecture in _ROTATING_NEIGHBOURS and (count := heads.get(name.split(".")[-2])):
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        if ".experts." in name:
            parts = name.rpartition(".")[2].split("_")[:-1]  # gate and up are one tensor in transformers
            for part, own in zip(parts, tensor.chunk(len(parts), 1), strict=True):
                yield f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight", own.contiguous()
        else:
            yield names.get_name(name, (".weight", ".bias")), tensor
