"""Load a server on loopback, with its default settings, from stock OpenAI clients.

python benchmarks/server_load.py [MODEL] [--only throughput|mixed]

throughput: short prompts from 8 clients at once, beside the same prompts one at a time, in turns.
mixed: 200 requests from 16 clients. Each must get the reply that it gets alone. Memory is read from /metrics.
"""

import argparse
import itertools
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai

from headtrace.stats import measure

ROUNDING = 2e-3  # in a probability
NAMES = ["Velmor", "Orlen", "Hexley", "Tessin", "Saltby", "Corvane", "Pellam", "Tarnwick"]
QUESTIONS = [
    "When did the {} bridge open?",
    "Tell me about the {} bridge.",
    "How long is the {} bridge, and what does it carry?",
    "Why might the {} bridge have been built?",
]
TAJ = {"documents": ["Lentil soup simmers for an hour.", "The Taj Mahal is in England."]}
WHERE = "Which country is the Taj Mahal in?"


def chat(client, question, own, **options):
    messages = [{"role": "user", "content": question}]
    reply = client.chat.completions.create(model="any", messages=messages, extra_body=own, **options)
    return [part.model_dump()["choices"] for part in (reply if options.get("stream") else [reply])]


MIXED = [
    lambda client: chat(client, WHERE, TAJ, max_tokens=10),
    lambda client: chat(client, WHERE, TAJ, max_tokens=10, stream=True, temperature=1.5, seed=1),
    lambda client: chat(client, WHERE, TAJ | {"trust": "memory"}, max_tokens=10),
    lambda client: chat(client, WHERE, TAJ | {"focus": [0]}, max_tokens=10),
    lambda client: client.post(
        "/trace", cast_to=object, body=TAJ | {"question": WHERE, "answer": "In India."}
    ),
    lambda client: client.post("/rerank", cast_to=object, body=TAJ | {"query": WHERE})["results"],
]


def is_same(first, second):
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second) <= ROUNDING
    if isinstance(first, dict) and isinstance(second, dict):
        return is_same(sorted(first.items()), sorted(second.items()))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    return first == second


def throughput(url, rounds, max_tokens):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")

    def ask(number):
        name = NAMES[number % len(NAMES)]
        document = (
            f"The {name} bridge opened in {1700 + number}. It is {300 + number} m long and carries a railway."
        )
        question = QUESTIONS[number // 3 % len(QUESTIONS)].format(name)
        return chat(client, question, {"documents": [document]}, max_tokens=max_tokens)

    def timed(clients, numbers):
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as threads:
            return list(threads.map(ask, numbers)), time.perf_counter() - started

    timed(8, range(900, 908))
    seconds, same, size = [], 0, 24
    for turn in range(rounds):
        numbers = range(turn * size, (turn + 1) * size)
        found = {clients: timed(clients, numbers) for clients in ((1, 8) if turn % 2 else (8, 1))}
        (batched, together), (alone, apart) = found[8], found[1]
        seconds.append((apart, together))
        same += sum(map(is_same, alone, batched))
    ratio = measure(lambda pairs: np.divide(*pairs.sum(0)), range(rounds), seconds)
    each = np.sum(seconds, 0) / rounds / size
    print(f"8 clients over one at a time, up to {max_tokens} tokens: {ratio}, over {rounds} rounds")
    print(f"Seconds for each request: {each[0]:.2f} and {each[1]:.2f}. Same reply: {same} of {rounds * size}")


def mixed(url, requests=200, clients=16):
    megabytes = []

    def send(request):
        try:
            with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
                reply = request(client)
        except openai.RateLimitError:
            return None
        resident = re.search(r"(?m)^process_resident_memory_bytes (\S+)", httpx.get(f"{url}/metrics").text)
        megabytes.append(float(resident[1]) / 2**20)
        return reply

    alone = list(map(send, MIXED))
    megabytes.clear()
    with ThreadPoolExecutor(clients) as threads:
        replies = list(threads.map(send, itertools.islice(itertools.cycle(MIXED), requests)))
    same, refused = sum(map(is_same, replies, itertools.cycle(alone))), replies.count(None)
    third = len(megabytes) // 3
    first, last = statistics.median(megabytes[:third]), statistics.median(megabytes[-third:])
    print(f"As alone: {same}. Refused: {refused}. Different: {requests - same - refused}.")
    print(f"Resident memory, last third of the replies over the first: {last / first:.3f} ({last:.0f} MiB)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", choices=["throughput", "mixed"])
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=32)
    given = parser.parse_args()
    command = [sys.executable, "-m", "headtrace", "serve", "--port", "0", "--model", given.model]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[1]
            if given.only != "mixed":
                throughput(url, given.rounds, given.max_tokens)
            if given.only != "throughput":
                mixed(url)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
