"""The guards, the queue, and the command."""

import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from serving import script, serving
from tiny import BRIDGE, QUESTION, SOUP, tiny_checker

from headtrace import InputError
from headtrace.cli.serve import serve

BODY = {"messages": [{"role": "user", "content": QUESTION}], "documents": [SOUP, BRIDGE], "max_tokens": 3}


def metric(url, name):
    return float(re.search(rf"^{name} (\S+)", httpx.get(f"{url}/metrics").text, re.MULTILINE)[1])


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_other_hosts_origins_and_large_bodies_are_refused(url):
    def status(**given):
        response = httpx.post(f"{url}/v1/chat/completions", **given)
        assert "access-control-allow-origin" not in response.headers
        return response.status_code

    for host in ("rebound.example", "localhost.example", "192.0.2.1", "["):
        assert status(json=BODY, headers={"Host": host}) == 400
    assert [status(json=BODY, headers={"Origin": one}) for one in ("https://other.example", "null", url)] == [
        403,
        403,
        200,
    ]
    assert [status(content=one) for one in (iter([b" " * 2**20, b"{}"]), b"[" * 5000, b"\xff")] == [
        413,
        400,
        400,
    ]


def test_the_key_and_the_share_from_memory(tiny_tracer):
    with serving(tiny_tracer, api_key="secret", allowed_hosts=["rag.example"]) as url:
        client = httpx.Client(base_url=url, headers={"Authorization": "Bearer secret", "Host": "rag.example"})
        assert [httpx.get(url + path).status_code for path in ("/", "/health", "/metrics", "/v1/models")] == [
            200,
            200,
            401,
            401,
        ]
        assert client.post("/v1/trace", headers={"Authorization": "Bearer secre"}).status_code == 401
        for answer in ("The Velmor bridge opened in 1987.", "Zork.", "Quux.", "Xyzzy."):
            client.post("/v1/trace", json={"question": QUESTION, "documents": [BRIDGE], "answer": answer})
        assert "headtrace_memory_share 0.75\n" in client.get("/metrics").text


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_says_when_to_retry_and_a_disconnect_stops_its_work(tiny_tracer, monkeypatch, stream):
    steps, go_on = [], threading.Event()
    script(
        monkeypatch, tiny_tracer, "word " * 60, lambda step: steps.append(step) or step < 3 or go_on.wait(60)
    )
    with serving(tiny_tracer, workers=1, queue=0) as url:
        route = f"{url}/v1/chat/completions"
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(
                route, json=BODY | {"max_tokens": 50, "stream": stream}, timeout=httpx.Timeout(60, read=1)
            )
        wait_for(lambda: 3 in steps and 'status="499"' in httpx.get(f"{url}/metrics").text)
        refused = httpx.post(route, json=BODY)
        assert (refused.status_code, int(refused.headers["Retry-After"]) > 0) == (429, True)
        go_on.set()
        wait_for(lambda: metric(url, "headtrace_queue") == 0)
        assert max(steps) == 3 and httpx.post(route, json=BODY).status_code == 200


def test_mixed_requests_from_many_clients_get_what_they_get_alone(tiny_tracer):
    changes = [{}, {"focus": [0]}, {"focus": [1]}, {"trust": "memory"}, {"temperature": 1, "seed": 1}]
    with serving(tiny_tracer, workers=2, queue=4) as url, httpx.Client(timeout=120) as client:

        def send(number):
            response = client.post(f"{url}/v1/chat/completions", json=BODY | changes[number % len(changes)])
            return 429 if response.status_code == 429 else response.json()["choices"]

        alone = list(map(send, range(len(changes))))
        with ThreadPoolExecutor(16) as clients:
            together = list(clients.map(send, range(200)))
    assert len({str(one) for one in alone}) > 3 and 6 <= together.count(429) <= 194
    assert all(one in (429, alone[number % len(changes)]) for number, one in enumerate(together))


def test_the_command_refuses_an_open_address_and_a_taken_port():
    with pytest.raises(InputError, match="needs a key"):
        serve(host="0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="another --port"):
        serve(port=taken.getsockname()[1])


def test_shutting_down_finishes_a_running_request(tiny_folder):
    command = [sys.executable, "-m", "headtrace", "serve", "--port", "0", "--model", tiny_folder]
    command += ["--checker", tiny_checker(), "--no-cross-encoder"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[1]
            body = BODY | {"stream": True, "max_tokens": 60}
            with httpx.stream("POST", f"{url}/v1/chat/completions", json=body, timeout=60) as response:
                server.send_signal(signal.SIGTERM)
                assert response.read().endswith(b"data: [DONE]\n\n")
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()
