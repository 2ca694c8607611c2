"""The vLLM plug-in: do its verdicts agree with transformers', and what does it cost vLLM's throughput?

python benchmarks/vllm_plugin.py agreement XQUAD_FILE [--tokens N] [--rows N] [--dtype NAME] [--split dev]
python benchmarks/vllm_plugin.py throughput XQUAD_FILE [--tokens N] [--rows N] [--dtype NAME] [--split dev]

Run it where vLLM is installed, as in the environment of `make test-vllm`.
"""

import argparse
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import httpx
import numpy as np
import psutil
from fastapi.testclient import TestClient
from scipy.stats import ttest_1samp

from headtrace import Result, Tracer
from headtrace.answering.policy import Policy
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.engine.tokenizing import load_tokenizer
from headtrace.prompts.prompt_format import CHAT_SYSTEM
from headtrace.server import Settings, create_app
from headtrace.server.proxy.forwarding import Forwarded, OwnFields
from headtrace.stats import measure
from headtrace.text.sample import Sample
from headtrace.vllm_plugin import wire
from headtrace.vllm_plugin.launching import launched

MODEL, NAME = "HuggingFaceTB/SmolLM2-135M-Instruct", "generator"
PLAIN, CLAIMS, ORIGINS = ARMS = "without the plug-in", "claims alone", "with origins"
AT_ONCE, BLOCK, MOST_TOKENS = 8, 16, 128
ARGUMENTS = [
    *(MODEL, "--served-model-name", NAME, "--enforce-eager", "--max-model-len", "4096", "--block-size", "32"),
    *("--kv-cache-memory-bytes", "1800000000", "--max-num-batched-tokens", "512"),
    *("--enable-prompt-tokens-details", "--uvicorn-log-level", "warning"),
]


def rows_of(path, split, count, tokens):
    """Each set of passages gets two questions, half a block apart, so the second can hit the cache."""
    rows, tokenizer = load_origin_rows([path], task="citations", split=split), load_tokenizer(MODEL)

    def gold(row):
        return row.documents[row.labels[0].place.document].text

    chance, pairs = random.Random(0), []
    lengths = {text: len(tokenizer.encode(text)) for text in sorted(set(map(gold, rows)))}
    for passage, same in groupby(sorted(rows, key=gold), gold):
        if len(same := list(same)) > 1:
            documents = [passage]
            for other in chance.sample(list(lengths), len(lengths)):
                if other != passage and sum(map(lengths.get, [*documents, other])) <= tokens:
                    documents.insert(chance.randint(0, len(documents)), other)
            pairs.append([(row.question, documents) for row in chance.sample(same, 2)])
    pairs = chance.sample(pairs, count // 2)
    blocks = [pairs[at : at + BLOCK // 2] for at in range(0, len(pairs), BLOCK // 2)]
    return [pair[turn] for block in blocks for turn in (0, 1) for pair in block]


def fields_of(question):
    """With headtrace's own system prompt, so that transformers reads the same tokens."""
    messages = [{"role": "system", "content": CHAT_SYSTEM}, {"role": "user", "content": question}]
    return {"model": NAME, "messages": messages, "temperature": 0, "max_tokens": MOST_TOKENS}


def verdicts(result, part):
    """Each claim's support or each span's source, with its first citation."""
    listed, verdict = (result.claims(), "support") if part == "claims" else (result.spans, "source")
    return [(getattr(own, verdict), [(at.document, at.start) for at in own.citations[:1]]) for own in listed]


def proxied(vllm, tracer, rows, origins):
    settings = Settings(upstream=vllm.url, upstream_key=vllm.key, judge_timeout=600)
    with TestClient(create_app(tracer, settings), "http://127.0.0.1") as proxy:

        def ask(row):
            body = fields_of(row[0]) | {"documents": row[1], "origins": origins}
            return proxy.post("/v1/chat/completions", json=body).raise_for_status().json()

        with ThreadPoolExecutor(AT_ONCE) as threads:
            return list(threads.map(ask, rows))


def agreement(arguments, rows):
    tracer = Tracer.from_pretrained(MODEL, device="cpu", dtype="float32")
    with launched(arguments) as vllm:
        replies = {origins: proxied(vllm, tracer, rows, origins) for origins in (True, False)}
    trace = cache(tracer.trace)
    for origins, own_replies in replies.items():
        print("with origins" if origins else "claims alone")
        describe(own_replies)
        ours = [Result.model_validate(own["choices"][0]["message"]["provenance"]) for own in own_replies]
        pairs = [(own, trace(row[0], tuple(row[1]), own.answer)) for row, own in zip(rows, ours, strict=True)]
        print(f"  judged by the generator's heads: {sum(own.model == NAME for own in ours)}")
        print(f"  risk differs by {max(abs(own.risk - other.risk) for own, other in pairs):.4f} at most")
        for part in ("claims", "spans") if origins else ("claims",):
            # An answer that fell back to the local model would agree trivially, so it counts as a miss.
            same = [
                own.model == NAME and verdicts(own, part) == verdicts(other, part) for own, other in pairs
            ]
            print(f"  the same in all {part}: {measure(np.mean, [row[1][0] for row in rows], same)}")


def generate(client, arm, salt, row):
    """All that vLLM does for one answer. The judge runs in the proxy, and is not timed."""
    question, documents = row
    own = OwnFields(documents=documents)
    body = Forwarded("chat/completions", fields_of(question) | {"cache_salt": salt}, own, Policy()).body()
    headers = {"Content-Type": "application/json"} | (
        {} if arm == PLAIN else {wire.ASKING_HEADER: wire.PROTOCOL}
    )
    reply = client.post("chat/completions", content=body, headers=headers).raise_for_status()
    if arm == PLAIN:
        return reply.json()
    answer = reply.json()["choices"][0]["message"]["content"].strip()
    # As the proxy does, since such a claim's verdict reads its origin.
    origins = arm == ORIGINS or Sample(question, tuple(own.documents), answer).opens_with_value
    answered = wire.Answered(
        question=question, documents=own.documents, answer=answer, system=CHAT_SYSTEM, origins=origins
    )
    route = f"{wire.OBSERVATION_ROUTE}/{reply.headers[wire.KEY_HEADER]}"
    client.post(route, json=answered.model_dump()).raise_for_status()
    return reply.json() | {"has_origins": origins}


@contextmanager
def paused(vllm):
    """An idle vLLM may spin, and take time from the other one."""
    os.killpg(vllm.group, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(vllm.group, signal.SIGCONT)


def clocks(vllm):
    """The wall's, and the CPU time of all vLLM's processes, which other work on the machine disturbs less."""
    processes = [psutil.Process(vllm.group), *psutil.Process(vllm.group).children(recursive=True)]
    return np.array([time.perf_counter(), sum(sum(process.cpu_times()[:2]) for process in processes)])


def timed(vllm, arm, salt, rows):
    headers = {"Authorization": f"Bearer {vllm.key}"}
    with (
        httpx.Client(base_url=f"{vllm.url}/v1", headers=headers, timeout=600, trust_env=False) as client,
        ThreadPoolExecutor(AT_ONCE) as threads,
    ):
        begun = clocks(vllm)
        replies = list(threads.map(partial(generate, client, arm, salt), rows))
        return clocks(vllm) - begun, replies


def throughput(plain, plugin, rows):
    blocks = [rows[at : at + BLOCK] for at in range(0, len(rows), BLOCK)]
    seconds, replies = ({arm: [] for arm in ARMS} for _ in range(2))
    for number, block in enumerate([rows[:1], *blocks]):  # the first warms up
        for arm in (ARMS * 2)[number % 3 :][:3]:
            running, idle = (plain, plugin) if arm == PLAIN else (plugin, plain)
            with paused(idle):
                took, said = timed(running, arm, f"{arm} {number}", block)
            if number:
                print(f"block {number}, {arm}: {took[0]:.2f} s, {took[1]:.2f} s of CPU", flush=True)
                seconds[arm].append(took)
                replies[arm] += said
    for arm in ARMS:
        print(f"{arm}: {len(rows) / sum(seconds[arm])[0]:.3f} answers a second")
        describe(replies[arm])
        if arm != PLAIN:
            print(f"  with the pass without documents: {sum(own['has_origins'] for own in replies[arm])}")
            logs = np.log(np.divide(seconds[PLAIN], seconds[arm])).T
            for clock, own in zip(("a second", "a second of CPU"), logs, strict=True):
                ratio = np.exp([own.mean(), *ttest_1samp(own, 0).confidence_interval()])
                print("  ratio of answers {}: {:.3f} ({:.3f} to {:.3f})".format(clock, *ratio))


def describe(replies):
    usages = [reply["usage"] for reply in replies]
    cached = [(usage["prompt_tokens_details"] or {}).get("cached_tokens", 0) for usage in usages]
    read, written = ([usage[key] for usage in usages] for key in ("prompt_tokens", "completion_tokens"))
    hits = sum(np.array(cached) > np.array(read) / 2)
    print(f"  {len(replies)} rows: {hits} mostly cached, {written.count(MOST_TOKENS)} cut short")
    print(
        "  mean tokens: {:.0f} read, {:.0f} cached, {:.0f} written".format(
            *np.mean([read, cached, written], 1)
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", choices=["agreement", "throughput"])
    parser.add_argument("xquad", type=Path)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--dtype", default="float32", help="vLLM's. transformers runs in float32.")
    parser.add_argument("--tokens", type=int, default=2000, help="of the documents, at most")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no vLLM is left running
    rows, arguments = (
        rows_of(options.xquad, options.split, options.rows, options.tokens),
        [*ARGUMENTS, "--dtype", options.dtype],
    )
    if options.figure == "agreement":
        agreement(arguments, rows)
    else:
        with launched(arguments) as plugin, launched(arguments, with_plugin=False) as plain:
            throughput(plain, plugin, rows)


if __name__ == "__main__":
    main()
