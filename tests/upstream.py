"""An OpenAI-compatible server on loopback that says what a test tells it to."""

import json
import re
import select
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ABOUT = {"id": "chatcmpl-up", "created": 7, "model": "big", "system_fingerprint": "fp"}
USAGE = {"prompt_tokens": 11, "completion_tokens": 5, "total_tokens": 16, "cost": 0.25}


def completion(*messages, **more):
    """A whole reply with a choice for each message, which may be just its content."""
    said = [{"content": message} if isinstance(message, str) else message for message in messages]
    choices = [
        {"index": at, "message": {"role": "assistant"} | message, "finish_reason": "stop"}
        for at, message in enumerate(said)
    ]
    return ABOUT | {"object": "chat.completion", "choices": choices, "usage": USAGE} | more


def chunk(delta, finish_reason=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    return ABOUT | {"object": "chat.completion.chunk", "choices": [choice]}


def words(text, index=0):
    return [chunk({"content": word}, index=index) for word in re.findall(r"\s*\S+", text)]


OPENING = chunk({"role": "assistant", "content": ""})
CLOSING = [chunk({}, "stop"), chunk({}) | {"choices": [], "usage": USAGE}, "[DONE]"]


def stream(text):
    return [OPENING, *words(text), *CLOSING]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        server, content = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.seen.append((self.path, self.headers, json.loads(content) if content[:1] == b"{" else content))
        reply = server.reply(self) if callable(server.reply) else server.reply
        with suppress(ConnectionError):
            if isinstance(reply, list):
                self._stream(reply)
            elif reply is not None:
                body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self._begin({"Content-Type": "application/json", "Content-Length": len(body)})
                self.wfile.write(body)

    do_GET = do_POST

    def _stream(self, events):
        self._begin({"Content-Type": "text/event-stream"})
        for event in events:
            if callable(event):
                event(self)
            else:
                data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
                self.wfile.write(f"data: {data}\n\n".encode(errors="backslashreplace"))

    def _begin(self, headers):
        self.send_response(self.server.status)
        for name, value in (headers | self.server.headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def until_dropped(handler):
    """As a reply, or an event of one: say nothing until the other side closes the connection."""
    if select.select([handler.connection], [], [], 30)[0]:
        handler.server.dropped.set()


@contextmanager
def upstream_server():
    """Set its `reply` to a body, a list of events or a function. `seen` has each path, headers and body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.seen, server.reply, server.status, server.headers = [], None, 200, {}
        server.dropped = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
