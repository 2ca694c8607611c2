"""The plug-in in a real vLLM, which `make test-vllm` installs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import httpx
import numpy as np
import pytest
from serving import serving
from tiny import BRIDGE, QUESTION, SOUP
from vllm_double import ARRAYS

from headtrace import Document, ModelError, Tracer
from headtrace.prompts.prompt_format import CHAT_SYSTEM
from headtrace.text.sample import Sample
from headtrace.vllm_plugin import wire
from headtrace.vllm_plugin.configuration import refuse_unsupported
from headtrace.vllm_plugin.launching import launched
from headtrace.vllm_plugin.mixing import claim_mixes

MODEL, HOLD_SECONDS = "HuggingFaceTB/SmolLM2-135M-Instruct", 10
DOCUMENTS = (Document(SOUP), Document(BRIDGE))
QUESTIONS = [
    QUESTION,
    "How long is the bridge?",
    "What is lentil soup made with?",
    "How long does it simmer?",
]
ASKING = {wire.ASKING_HEADER: wire.PROTOCOL}
pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed: run make test-vllm"),
]


@pytest.fixture(scope="module")
def vllm():
    """Its prompts are read in chunks, and its cache holds 28 blocks: too few for eight requests at once."""
    arguments = f"""{MODEL} --served-model-name big --enforce-eager --dtype float32 --block-size 32
        --max-model-len 512 --max-num-batched-tokens 64 --max-num-seqs 8 --kv-cache-memory-bytes 42000000
        --enable-prompt-tokens-details
        --additional-config {{"headtrace":{{"hold_seconds":{HOLD_SECONDS}}}}}"""
    with launched(arguments.split()) as running:
        yield running


@pytest.fixture(scope="module")
def client(vllm):
    headers = {"Authorization": f"Bearer {vllm.key}"}
    with httpx.Client(base_url=f"{vllm.url}/v1", headers=headers, timeout=120, trust_env=False) as own:
        yield own


@pytest.fixture(scope="module")
def tracer():
    return Tracer.from_pretrained(MODEL, device="cpu", dtype="float32")


def chat(question, **more):
    messages = [{"role": "system", "content": CHAT_SYSTEM}, {"role": "user", "content": question}]
    return {"model": "big", "messages": messages, "temperature": 0, "max_tokens": 40} | more


def generated(client, question, **more):
    """The route of its observation, what to send there, and the reply."""
    listed = f"Document: {SOUP}\n\nDocument: {BRIDGE}\n\nReply to this message: {question}"
    reply = client.post("chat/completions", json=chat(listed, **more), headers=ASKING).raise_for_status()
    answer = reply.json()["choices"][0]["message"]["content"].strip()
    asked = wire.Answered(question=question, documents=DOCUMENTS, answer=answer, system=CHAT_SYSTEM)
    return f"{wire.OBSERVATION_ROUTE}/{reply.headers[wire.KEY_HEADER]}", asked.model_dump(), reply.json()


def assert_as_transformers(tracer, question, reply):
    assert reply.is_success, reply.text
    found = wire.unpack_observation(reply.content)
    (expected,) = tracer.pipeline.backend.observe([Sample(question, DOCUMENTS, found.answer.text)])
    assert (found.prompt.ids, found.answer) == (expected.prompt.ids, expected.answer)
    for name in ARRAYS:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 2e-3, 2e-3, err_msg=name)


def test_every_array_is_that_of_transformers_with_eight_at_once_and_cache_hits(client, tracer):
    def observed(question):
        route, asked, reply = generated(client, question)
        return client.post(route, json=asked), reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(observed, QUESTIONS * 3))
    for question, (reply, _) in zip(QUESTIONS * 3, found, strict=True):
        assert_as_transformers(tracer, question, reply)
    assert max(cached for _, cached in found) >= 64


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 4},
        {"stop": [" in"]},
        {"temperature": 0.7, "seed": 1, "max_tokens": 8},
    ],
    ids=["cut short", "stop string", "sampled"],
)
def test_other_ways_to_write_and_end(client, tracer, settings):
    route, asked, _ = generated(client, QUESTION, **settings)
    assert_as_transformers(tracer, QUESTION, client.post(route, json=asked))


def test_claims_alone_cost_no_further_request(vllm, client, tracer):
    before = metric(vllm, "request_prompt_tokens_count")
    route, asked, _ = generated(client, QUESTION)
    found = wire.unpack_observation(client.post(route, json=asked | {"origins": False}).content)
    assert metric(vllm, "request_prompt_tokens_count") == before + 1
    (expected,) = tracer.pipeline.backend.observe([Sample(QUESTION, DOCUMENTS, found.answer.text)])
    mixed = np.tensordot(claim_mixes(tracer.pipeline.profile), expected.attention, 1)
    for ours, theirs in ((found.attention, mixed), (found.shares, expected.shares)):
        np.testing.assert_allclose(ours, theirs, 2e-3, 2e-3)


def test_a_compressed_tensors_checkpoint_with_an_fp8_cache_is_refused(tmp_path):
    from transformers import AutoConfig
    from vllm.config import KVTransferConfig
    from vllm.engine.arg_utils import EngineArgs

    def configured(cache_dtype):
        transfer = KVTransferConfig(**json.loads(wire.FLAGS[-1]))
        ours = {"worker_cls": wire.WORKER, "kv_transfer_config": transfer, "kv_cache_dtype": cache_dtype}
        return EngineArgs(str(tmp_path), skip_tokenizer_init=True, **ours).create_engine_config()

    scheme = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False, "symmetric": True}
    config = AutoConfig.from_pretrained(MODEL)
    config.quantization_config = {"quant_method": "compressed-tensors", "kv_cache_scheme": scheme}
    config.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="checkpoint's FP8 KV cache"):
        refuse_unsupported(configured("auto"))
    refuse_unsupported(configured("bfloat16"))


def test_preempted_requests_are_read_rightly(vllm, client, tracer):
    def observed(salt):  # so that they share no blocks
        route, asked, _ = generated(client, QUESTIONS[2], cache_salt=salt, logit_bias={"2": -100})
        return client.post(route, json=asked)

    with ThreadPoolExecutor(8) as threads:
        for reply in threads.map(observed, "abcdefgh"):
            assert_as_transformers(tracer, QUESTIONS[2], reply)
    assert metric(vllm, "num_preemptions_total") > 0


def metric(vllm, name):
    lines = httpx.get(f"{vllm.url}/metrics", trust_env=False).text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))


def test_an_unfetched_request_expires_and_frees_its_blocks(vllm, client):
    route, asked, _ = generated(client, QUESTION, max_tokens=2)
    time.sleep(HOLD_SECONDS + 2)
    reply = client.post(route, json=asked)
    assert (reply.status_code, "expired" in reply.text) == (wire.UNOBSERVED, True)
    client.post("chat/completions", json=chat("Hello.", max_tokens=1))  # the gauge moves with a step
    assert metric(vllm, "kv_cache_usage_perc") == 0


def test_the_routes_need_vllms_key(vllm):
    with httpx.Client(base_url=f"{vllm.url}/v1", trust_env=False) as keyless:
        replies = keyless.get(wire.PROFILE_ROUTE), keyless.post(f"{wire.OBSERVATION_ROUTE}/key/release")
    assert [reply.status_code for reply in replies] == [401, 401]


def test_the_proxy_judges_by_the_generator_on_every_route(vllm, tracer):
    own = {"model": "big", "documents": [SOUP, BRIDGE], "check": False, "temperature": 0}
    with (
        serving(tracer, upstream=vllm.url, upstream_key=vllm.key) as url,
        httpx.Client(base_url=f"{url}/v1", timeout=120, trust_env=False) as proxy,
    ):
        whole = proxy.post("chat/completions", json=chat(QUESTION) | own).json()["choices"][0]["message"]
        streamed = proxy.post("chat/completions", json=chat(QUESTION, stream=True) | own).text
        response = proxy.post("responses", json={"input": QUESTION, "max_output_tokens": 16} | own).json()
        counted = proxy.post(f"{url}/tokenize", json={"model": "big", "prompt": QUESTION}).json()
        text = proxy.post("completions", json={"prompt": f"Question: {QUESTION}\nAnswer:"} | own).json()
    assert counted["tokens"] == tracer.model.tokenizer.encode(QUESTION)
    events = [json.loads(line[6:]) for line in streamed.splitlines() if line.startswith("data: {")]
    first, *_, last = (event["choices"][0]["delta"] for event in events if "provenance" in json.dumps(event))
    last["provenance"]["claims"] = first["provenance"]["claims"]  # what was sent does not come again
    for said in (whole, last, response, text["choices"][0]):
        claim, *_ = said["provenance"]["claims"]
        assert (said["provenance"]["model"], claim["support"]) == ("big", "supported")
        assert "1987" in claim["citations"][0]["quote"]
