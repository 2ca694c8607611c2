"""Time each feature through each way of calling it, on a tiny input and on one of ten times the usual size.

python benchmarks/interfaces.py XQUAD_FILE [--model NAME] [--gguf FILE] [--only NAME ...]

Each is run once after a warm-up, on documents that it has not seen. Commands include starting up.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import httpx

from headtrace import Tracer
from headtrace.defaults import DEFAULT_MODEL

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import serving
from upstream import completion, stream, upstream_server

# Tokens of documents, sentences of an answer, new tokens, and rows of a log. Usual: 600, 4, 24 and 4.
SIZES = {"tiny": (0, 1, 8, 1), "ten times": (6000, 40, 240, 40)}


class Inputs:
    """Gives new documents each time, so that nothing has been read before."""

    def __init__(self, path, tokenizer):
        articles = json.loads(path.read_text())["data"]
        self._paragraphs = cycle(own for article in articles for own in article["paragraphs"])
        self._tokenizer = tokenizer

    def __call__(self, tokens, sentences):
        chosen = [next(self._paragraphs)]
        while sum(len(self._tokenizer.encode(own["context"])) + 4 for own in chosen) < tokens:
            chosen.append(next(self._paragraphs))
        documents = [own["context"] for own in chosen]
        said = [text.strip(". ") + "." for document in documents for text in document.split(". ")[:2]]
        return chosen[0]["qas"][0]["question"], documents, " ".join(said[:sentences])


def calls(tracer, given, stack):
    """By name, functions of a question, documents, an answer, a limit on new tokens, and a log."""
    upstream, folder = (
        stack.enter_context(upstream_server()),
        Path(stack.enter_context(tempfile.TemporaryDirectory())),
    )
    options = {"max_new_tokens": 4096, "judge_timeout": 3600}
    local, proxy = (
        stack.enter_context(serving(tracer, **options | own)) for own in ({}, {"upstream": upstream.url})
    )

    def post(url, question, documents, **more):
        body = {"messages": [{"role": "user", "content": question}], "documents": documents}
        httpx.post(url, json=body | more, timeout=None).raise_for_status()

    def proxied(question, documents, answer, streams):
        upstream.reply = stream(answer) if streams else completion(answer)
        post(f"{proxy}/v1/chat/completions", question, documents, stream=streams)

    def command(*arguments):
        subprocess.run(
            [sys.executable, "-m", "headtrace", *map(str, arguments)], capture_output=True, check=True
        )

    def audit(log):
        (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in log))
        command(
            "audit", folder / "log.jsonl", "--out", folder / "out.jsonl", "--restart", "--model", given.model
        )

    def calibrate(log):
        scenes = 8 if len(log) == 1 else 80
        command("calibrate", given.model, "--scenes", scenes, "--out", folder / f"profile-{scenes}")

    found = {
        "trace": lambda q, d, a, **_: tracer.trace(q, d, a),
        "ask": lambda q, d, most, **_: tracer.ask(q, d, most),
        "stream": lambda q, d, most, **_: list(tracer.stream(q, d, most)),
        "rerank": lambda q, d, **_: tracer.rerank(q, d),
        "focus": lambda q, d, most, **_: tracer.ask(q, d, most, focus=True),
        "the dial": lambda q, d, most, **_: tracer.ask(q, d, most, trust="context"),
        "/v1/trace": lambda q, d, a, **_: post(f"{local}/v1/trace", q, d, answer=a),
        "the proxy": lambda q, d, a, **_: proxied(q, d, a, False),
        "the proxy, streamed": lambda q, d, a, **_: proxied(q, d, a, True),
        "the page": lambda q, d, a, **_: post(f"{local}/page/answer", q, d, answer=a),
        "audit": lambda log, **_: audit(log),
        "compare": lambda **_: command("compare", folder / "out.jsonl", folder / "out.jsonl"),
        "calibrate": lambda log, **_: calibrate(log),
    }
    if given.gguf:
        llama = Tracer.from_pretrained(given.gguf)
        llama.trace("When?", ["It opened in 1987."], "It opened in 1987.")
        found["llama.cpp: trace"] = lambda q, d, a, **_: llama.trace(q, d, a)
        found["llama.cpp: ask"] = lambda q, d, most, **_: llama.ask(q, d, most)
    return {name: call for name, call in found.items() if name in (given.only or found)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--gguf", help="the same model, for llama.cpp")
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    tracer = Tracer.from_pretrained(given.model, device="cpu")
    tracer.ask("When?", ["It opened in 1987.", "Soup."], 8, focus=True)
    inputs = Inputs(given.data, tracer.model.tokenizer)
    with ExitStack() as stack:
        timed = calls(tracer, given, stack)
        for size, (tokens, sentences, most, rows) in SIZES.items():
            for name, call in timed.items():
                q, d, a = inputs(tokens, sentences)
                logged = (inputs(tokens // 10, max(sentences // 10, 1)) for _ in range(rows))
                log = [dict(zip(("question", "documents", "answer"), row, strict=True)) for row in logged]
                started = time.perf_counter()
                call(q=q, d=d, a=a, most=most, log=log)
                print(f"{name} | {size} | {time.perf_counter() - started:.2f} s", flush=True)


if __name__ == "__main__":
    main()
