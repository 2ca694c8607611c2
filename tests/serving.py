"""A real server on loopback, in a thread, and a model that says what a test tells it to."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from headtrace.server import Settings, create_app


@contextmanager
def serving(tracer, **settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(tracer, Settings(**settings)), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def script(monkeypatch, tracer, text, before_token=lambda _: None):
    """Every generation writes `text`, while the model really runs."""
    tokenizer = tracer.model.tokenizer
    ids = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]

    def chooser(*_):
        steps = iter(range(len(ids)))

        def choose(_):
            before_token(step := next(steps))
            return ids[step]

        return choose

    monkeypatch.setattr("headtrace.backends.local.backend.token_chooser", chooser)
