"""Time to the first token through the proxy, over that from the upstream itself, while others are judged.

python benchmarks/proxy_first_token.py [MODEL] [--pairs 60] [--others 4] [--delay 0.2] [--upstream URL]

Without --upstream, a scripted server on loopback sends its first token after --delay seconds, as a generator
on another machine would. The two requests of a pair go in random order, under the same load.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import uvicorn
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.routing import Route

from headtrace.stats import measure

CONTEXT = (
    "The Velmor bridge opened in 1987. It is 412 m long, and crosses the Arle estuary. Its steel came from "
    "Japan. Floods delayed the work by two years. Before it, a ferry carried forty lorries a day."
)
ANSWER = "The bridge opened in 1987. It is 412 m long. Its steel was made locally. Floods delayed the work."
_NUMBERS = itertools.count()


def scripted_upstream(listener: socket.socket, delay: float) -> None:
    async def chunks():
        await asyncio.sleep(delay)
        for word in ANSWER.split():
            yield json.dumps({"choices": [{"index": 0, "delta": {"content": f"{word} "}}]})
            await asyncio.sleep(0.02)
        yield json.dumps({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
        yield "[DONE]"

    async def chat(request):
        await request.body()
        return EventSourceResponse(chunks())

    app = Starlette(routes=[Route("/v1/chat/completions", chat, methods=["POST"])])
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def events(client: httpx.Client, url: str, model: str):
    # No two prompts begin alike, so that neither server can reuse what it has read.
    prompt = f"Context: Report {next(_NUMBERS)}. {CONTEXT}\n\nQuestion: What should I know about the bridge?"
    body = {
        "model": model,
        "messages": [{"role": "user", "content": prompt}],
        "stream": True,
        "max_tokens": 40,
    }
    with client.stream("POST", f"{url}/v1/chat/completions", json=body) as response:
        for line in response.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                yield from (choice["delta"] for choice in json.loads(line[6:])["choices"])


def first_token(client: httpx.Client, url: str, model: str) -> float:
    begun, deltas = time.perf_counter(), events(client, url, model)
    next(delta for delta in deltas if delta.get("content"))
    seconds = time.perf_counter() - begun
    deltas.close()
    return seconds


def compare(client: httpx.Client, direct: str, proxy: str, given: argparse.Namespace) -> None:
    is_over, has_judged, pairs = threading.Event(), threading.Event(), []

    def keep_busy() -> Counter:
        outcomes = Counter()
        while not is_over.is_set():
            *_, last = (
                delta["provenance"] for delta in events(client, proxy, given.name) if "provenance" in delta
            )
            outcomes["not judged" if "error" in last else "judged"] += 1
            has_judged.set()
        return outcomes

    with ThreadPoolExecutor() as threads:
        others = [threads.submit(keep_busy) for _ in range(given.others)]
        try:
            has_judged.wait(60 if others else 0)
            for _ in range(given.pairs):
                seconds = {
                    url: first_token(client, url, given.name) for url in random.sample([direct, proxy], 2)
                }
                pairs.append((seconds[proxy], seconds[direct]))
        finally:
            is_over.set()
    through, alone = np.array(pairs).T
    print("Others' answers meanwhile:", dict(sum((other.result() for other in others), Counter())))
    for name, typical in (("median", np.median), ("mean", np.mean)):
        ratio = measure(lambda a, b, of=typical: of(a) / of(b), range(len(pairs)), through, alone)
        print(f"First token, {name} through the proxy / direct: {ratio}", end="; ")
        print(f"{1000 * typical(through):.1f} ms and {1000 * typical(alone):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the observer"
    )
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--others", type=int, default=4, help="clients whose answers are being judged")
    parser.add_argument("--delay", type=float, default=0.2)
    parser.add_argument("--upstream", help="a real server, without /v1; its key is $HEADTRACE_UPSTREAM_KEY")
    parser.add_argument("--name", default="any", help="of its model")
    given = parser.parse_args()
    if not (direct := given.upstream):
        listener = socket.socket(proto=socket.IPPROTO_TCP)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        multiprocessing.Process(target=scripted_upstream, args=(listener, given.delay), daemon=True).start()
        direct = f"http://127.0.0.1:{listener.getsockname()[1]}"
    command = [sys.executable, "-m", "headtrace", "serve", "--port", "0", "--model", given.model]
    headers = {"Authorization": f"Bearer {os.environ.get('HEADTRACE_UPSTREAM_KEY') or 'unused'}"}
    with subprocess.Popen([*command, "--upstream", direct], stderr=subprocess.PIPE, text=True) as server:
        try:
            proxy = next(line for line in server.stderr if line.startswith("Serving")).split()[1]
            with httpx.Client(headers=headers, timeout=600) as client:
                compare(client, direct, proxy, given)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
