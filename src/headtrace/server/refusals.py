"""Errors in the shape that OpenAI's clients read."""

import json
import logging
from typing import Any

from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from headtrace.errors import HeadtraceError, PromptTooLongError

GONE = 499  # for metrics: the client left
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """An error with the status and the body that its client gets."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str,
        param: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.status, self.headers = status, headers
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> Response:
        return json_response(self.body, self.status, self.headers)


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """The body is in ASCII, which can carry even a lone surrogate that a request brought."""
    return Response(json.dumps(body), status, headers, "application/json")


def refusal_of(error: Exception) -> Refusal:
    """Clients retry 429 and 5xx, so a request that can never work gets 400."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, PromptTooLongError):
        # LangChain knows an overflow by these words.
        return Refusal(400, f"The prompt is too long. {error}", "context_length_exceeded", "messages")
    if isinstance(error, HeadtraceError):
        return Refusal(400, str(error), "invalid_value")
    logging.getLogger("headtrace.server").error("A request failed: %r", error, exc_info=error)
    return Refusal(500, "The server failed on this request. Its log has the cause.", "internal_error")


def is_queue_full(error: Exception) -> bool:
    """Whether it may well pass if it is tried again."""
    return isinstance(error, Refusal) and error.status == 429


def cause_of(error: Exception) -> str:
    """Why an answer was not checked, in words that a client may read. A client's leaving is raised again."""
    if isinstance(error, ClientDisconnect):
        raise error
    if is_queue_full(error):
        return "The queue for judging is full. A higher --queue lets more answers wait."
    if (refusal := refusal_of(error)).status == 500:
        return f"Judging failed with {type(error).__name__}. The server's log has the cause."
    return str(refusal)


def as_object(data: str | bytes) -> dict[str, Any] | None:
    """Parsed JSON, or None unless it is an object."""
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def invalid(error: ValidationError) -> Refusal:
    """A 400 that names the first field at fault."""
    fault = error.errors()[0]
    param = ".".join(map(str, fault["loc"]))
    cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
    return Refusal(400, f"{param or 'The body'}: {cause}.", "invalid_value", param or None)
