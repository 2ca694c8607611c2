"""The routes that are passed on with nothing added. They are listed, since each gets the operator's key.

So nothing that is stored upstream can be listed, fetched or changed, and nothing there can be administered.
"""

import json
from collections.abc import Mapping

from headtrace.answering.policy import Policy
from headtrace.server.refusals import Refusal, as_object

# Under /v1. Those with a slash are vLLM's and llama.cpp's own, which lie beside it.
_WITHOUT_TEXT = (
    *("embeddings", "moderations", "score", "audio/speech", "images/generations"),
    *("chat/completions/input_tokens", "responses/input_tokens", "messages/count_tokens"),
    *("/tokenize", "/detokenize", "/embedding", "/embeddings", "/v2/embed"),
    *("/classify", "/pooling", "/score"),
)
_TRANSCRIBING = ("audio/transcriptions", "audio/translations")  # their text is no answer, and gets no verdict
PASSED = (*_WITHOUT_TEXT, *_TRANSCRIBING)


def check_may_pass(route: str, policy: Policy) -> None:
    """Raise a 400 where text would reach a client without the verdict that the operator relies on."""
    if route in _TRANSCRIBING and policy.is_enforced:
        message = (
            f"/v1/{route} writes text that cannot be checked, which this server's policy does not allow. "
            "Send it to the upstream server itself."
        )
        raise Refusal(400, message, "unchecked_route")


def passed(
    content: bytes, headers: Mapping[str, str], deployment: str | None
) -> tuple[bytes, object, dict[str, str]]:
    """The body for the upstream, the model that it asks for, and the headers that describe it."""
    if (kind := headers.get("content-type", "")).startswith("multipart/") and kind.isascii():
        return content, deployment, {"Content-Type": kind}
    fields = fields_of(content, deployment)
    return json.dumps(fields).encode() if deployment else content, fields.get("model"), {}


def fields_of(content: bytes, deployment: str | None) -> dict[str, object]:
    """As on Azure, a deployment in the path counts, and the body's `model` does not."""
    if (fields := as_object(content)) is None:
        raise Refusal(400, "The body is not a JSON object. Send one, in UTF-8.", "invalid_value")
    return fields | {"model": deployment} if deployment else fields
