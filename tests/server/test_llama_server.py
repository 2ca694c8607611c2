"""The proxy in front of a real `llama-server`, as conda-forge's `llama.cpp` package has it."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import gguf
import httpx
import openai
import pytest
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from serving import serving
from tiny import BRIDGE, QUESTION, SOUP

MODEL, KEY = "HuggingFaceTB/SmolLM2-135M-Instruct", "sk-llama"
PROGRAM = shutil.which("llama-server")
pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not PROGRAM, reason="llama-server is not on PATH: install llama.cpp"),
]


def write_gguf(path):
    """The model in llama.cpp's format. Its own converter comes only with its source."""

    def read(name):
        return json.loads(Path(hf_hub_download(MODEL, name)).read_text(encoding="utf-8"))

    config, tokenizer, writer = read("config.json"), read("tokenizer.json"), gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read("tokenizer_config.json")["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and transformers halves
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        stored = tensor.float() if tensor.ndim == 1 else tensor.half()
        writer.add_tensor(names.get_name(name, (".weight",)), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def clients(default_tracer, tmp_path_factory):
    """One for llama-server itself, and one for the proxy in front of it."""
    write_gguf(path := tmp_path_factory.mktemp("gguf") / "smollm2-135m.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    command = [PROGRAM, "--model", path, "--port", str(port), "--threads", "1", "--ctx-size", "1024"]
    command += ["--host", "127.0.0.1", "--parallel", "1", "--api-key", KEY]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until_loaded(server, url)
            with serving(default_tracer, upstream=url, upstream_key=KEY) as proxy:
                yield [
                    openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0)
                    for address, key in ((url, KEY), (proxy, "unused"))
                ]
        finally:
            server.kill()


def wait_until_loaded(server, url):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/health").is_success:
                return
        time.sleep(0.1)
    pytest.fail("llama-server did not start")


def test_its_answer_comes_back_the_same_with_provenance(clients):
    direct, proxy = clients
    messages = [{"role": "user", "content": f"Context: {BRIDGE}\n\nQuestion: {QUESTION}"}]
    asked = {"model": "any", "messages": messages, "temperature": 0, "max_tokens": 20}
    theirs, ours = (client.chat.completions.create(**asked) for client in clients)
    said = ours.choices[0].message
    assert "1987" in said.content and said.content == theirs.choices[0].message.content
    assert ours.usage.total_tokens == theirs.usage.total_tokens and ours.timings
    assert said.provenance["claims"][0]["citations"][0]["quote"] == "The Velmor bridge opened in 1987."
    assert proxy.models.retrieve(name := direct.models.list().data[0].id).id == name


def test_its_stream_and_its_responses_are_judged_against_documents(clients):
    asked = {"model": "any", "temperature": 0, "extra_body": {"documents": [SOUP, BRIDGE]}}
    chat = {"messages": [{"role": "user", "content": QUESTION}], "stream_options": {"include_usage": True}}
    with clients[1].chat.completions.stream(**asked, **chat, max_tokens=30) as growing:
        final = growing.until_done().current_completion_snapshot  # also where max_tokens ended it
    said = final.choices[0].message
    assert said.provenance["answer"] == said.content and final.usage.completion_tokens
    response = clients[1].responses.create(**asked, input=QUESTION, max_output_tokens=30)
    for provenance in (said.provenance, response.provenance):
        assert provenance["claims"][0]["citations"][0]["document"] == 1


def test_its_error_comes_back_unchanged(clients):
    errors = []
    for client in clients:
        with pytest.raises(openai.BadRequestError) as caught:
            client.chat.completions.create(model="any", messages=[{"role": "user", "content": SOUP * 100}])
        errors.append(caught.value.response.content)
    assert errors[0] == errors[1]
