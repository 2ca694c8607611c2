"""The vLLM plug-in: do its verdicts agree with transformers', and what does it cost vLLM's throughput?

python benchmarks/vllm_plugin.py agreement XQUAD_FILE [--rows N] [--dtype NAME] [--split dev]
python benchmarks/vllm_plugin.py throughput XQUAD_FILE [--rows N] [--dtype NAME] [--split dev]

Run it where vLLM is installed, as in the environment of `make test-vllm`.
"""

import argparse
import json
import os
import random
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import httpx
import numpy as np
import psutil
from fastapi.testclient import TestClient
from scipy.stats import ttest_1samp

from headtrace import Result, Tracer
from headtrace.answering.judging import Judging
from headtrace.answering.observing import OnePass
from headtrace.answering.retrieval import ChosenPassages
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.judge.support.verdicts import ClaimJudge
from headtrace.judge.support.weights import general_weights
from headtrace.prompts.prompt_format import CHAT_SYSTEM
from headtrace.request import Request
from headtrace.server import Settings, create_app
from headtrace.server.proxy.forwarding import Forwarded, OwnFields
from headtrace.stats import measure
from headtrace.text.reasoning import final_answer
from headtrace.vllm_plugin import wire
from headtrace.vllm_plugin.launching import launched

MODEL, NAME = "HuggingFaceTB/SmolLM2-135M-Instruct", "generator"
AT_ONCE, BLOCK, MOST_TOKENS = 8, 16, 128
ARGUMENTS = [
    *(MODEL, "--served-model-name", NAME, "--enforce-eager", "--max-model-len", "2048", "--block-size", "32"),
    *("--kv-cache-memory-bytes", "500000000", "--max-num-batched-tokens", "512"),
    *("--enable-prompt-tokens-details", "--uvicorn-log-level", "warning"),
]


def rows_of(path, split, count):
    """Each pair of passages gets two questions, half a block apart, so the second can hit the cache."""
    rows = load_origin_rows([path], task="citations", split=split)

    def gold(row):
        return row.documents[row.labels[0].place.document].text

    chance, pairs = random.Random(0), []
    for passage, same in groupby(sorted(rows, key=gold), gold):
        if len(same := list(same)) > 1:
            other = chance.choice([own.text for own in same[0].documents if own.text != passage])
            documents = chance.sample([passage, other], 2)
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


def proxied(vllm, tracer, rows):
    settings = Settings(upstream=vllm.url, upstream_key=vllm.key, judge_timeout=600)
    with TestClient(create_app(tracer, settings), "http://127.0.0.1") as proxy:

        def ask(row):
            body = fields_of(row[0]) | {"documents": row[1]}
            return proxy.post("/v1/chat/completions", json=body).raise_for_status().json()

        with ThreadPoolExecutor(AT_ONCE) as threads:
            return list(threads.map(ask, rows))


def result_by(judge, request, observation):
    observing = OnePass(ChosenPassages.of(request), lambda _: observation)
    return Judging(judge, request, observing).finish(request.answer, final_answer(request.answer))


def agreement(arguments, rows, kept):
    pipeline = (tracer := Tracer.from_pretrained(MODEL, device="cpu")).pipeline
    pipeline.checkers = remembering(pipeline.checkers)
    if kept and kept.exists():
        replies = json.loads(kept.read_text())
    else:
        with launched(arguments) as vllm:
            replies = proxied(vllm, tracer, rows)
        if kept:
            kept.write_text(json.dumps(replies))
    ours = [Result.model_validate(reply["choices"][0]["message"]["provenance"]) for reply in replies]
    describe(replies)
    print(f"  judged by the generator's heads: {sum(result.model == NAME for result in ours)}")

    judge, expected, compared = pipeline.profile.judge(NAME, pipeline.checkers), [], defaultdict(list)
    no_probe = ClaimJudge(general_weights().combiners)
    for row, result in zip(rows, ours, strict=True):
        response = pipeline.respond(request := Request.checked(*row, answer=result.answer))
        seen = response.observation
        expected.append(response.result)
        compared["the plug-in"].append(result)
        open_book = replace(seen, log_probs=seen.log_probs[[0, 0]])
        compared["transformers, with no pass without the documents"].append(
            result_by(judge, request, open_book)
        )
        compared["transformers, with no claim probe"].append(
            result_by(replace(judge, claim_judge=no_probe), request, seen)
        )
    for name, results in compared.items():
        pairs = list(zip(results, expected, strict=True))
        print(
            f"{name}: risk differs by {max(abs(own.risk - other.risk) for own, other in pairs):.4f} at most"
        )
        for part in ("claims", "spans"):
            # An answer that fell back to the local model would agree trivially, so it counts as a miss.
            same = [
                own.model == NAME and verdicts(own, part) == verdicts(other, part) for own, other in pairs
            ]
            print(f"  the same in all {part}: {measure(np.mean, [row[1][0] for row in rows], same)}")


def remembering(checkers):
    """Most results ask the entailment model for the same pairs, which would be most of the run."""
    known = {}

    def checker_for(*texts):
        checker = checkers(*texts)

        def check(pairs):
            if (key := (checker.name, *pairs)) not in known:
                known[key] = checker(pairs)
            return known[key].copy()

        check.name = checker.name
        return check

    return checker_for


def generate(client, is_observed, salt, row):
    """All that vLLM does for one answer. The judge runs in the proxy, and is not timed."""
    question, documents = row
    own = OwnFields(documents=documents)
    body = Forwarded("chat/completions", fields_of(question) | {"cache_salt": salt}, own).body()
    headers = {"Content-Type": "application/json"} | (
        {wire.ASKING_HEADER: wire.PROTOCOL} if is_observed else {}
    )
    reply = client.post("chat/completions", content=body, headers=headers).raise_for_status()
    if is_observed:
        answer = reply.json()["choices"][0]["message"]["content"].strip()
        answered = wire.Answered(
            question=question, documents=own.documents, answer=answer, system=CHAT_SYSTEM
        )
        route = f"{wire.OBSERVATION_ROUTE}/{reply.headers[wire.KEY_HEADER]}"
        client.post(route, json=answered.model_dump()).raise_for_status()
    return reply.json()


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


def timed(vllm, is_observed, salt, rows):
    headers = {"Authorization": f"Bearer {vllm.key}"}
    with (
        httpx.Client(base_url=f"{vllm.url}/v1", headers=headers, timeout=600, trust_env=False) as client,
        ThreadPoolExecutor(AT_ONCE) as threads,
    ):
        begun = clocks(vllm)
        replies = list(threads.map(partial(generate, client, is_observed, salt), rows))
        return clocks(vllm) - begun, replies


def throughput(plain, plugin, rows):
    arms = {"without": (plain, False), "observed": (plugin, True)}
    blocks = [rows[at : at + BLOCK] for at in range(0, len(rows), BLOCK)]
    seconds, replies = ({name: [] for name in arms} for _ in range(2))
    for number, block in enumerate([rows[:2], *blocks]):  # the first warms up
        for name in list(arms)[:: 1 if number % 2 else -1]:
            with paused(plugin if name == "without" else plain):
                took, said = timed(*arms[name], f"{name} {number} {os.getpid()}", block)
            if number:
                print(f"block {number}, {name}: {took[0]:.2f} s, {took[1]:.2f} s of CPU", flush=True)
                seconds[name].append(took)
                replies[name] += said
    for name in arms:
        print(f"{name}: {len(rows) / sum(seconds[name])[0]:.3f} answers a second")
        describe(replies[name])
    logs = np.log(np.divide(seconds["without"], seconds["observed"])).T
    for clock, own in zip(("a second", "a second of CPU"), logs, strict=True):
        ratio = np.exp([own.mean(), *ttest_1samp(own, 0).confidence_interval()])
        print("ratio of answers {}: {:.3f} ({:.3f} to {:.3f})".format(clock, *ratio))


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
    parser.add_argument("--replies", type=Path, help="Keeps vLLM's replies, so that agreement can resume.")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no vLLM is left running
    rows, arguments = (
        rows_of(options.xquad, options.split, options.rows),
        [*ARGUMENTS, "--dtype", options.dtype],
    )
    if options.figure == "agreement":
        agreement(arguments, rows, options.replies)
    else:
        with launched(arguments) as plugin, launched(arguments, with_plugin=False) as plain:
            throughput(plain, plugin, rows)


if __name__ == "__main__":
    main()
