"""What passes between the proxy and the plug-in."""

import hashlib
import json
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel
from safetensors.numpy import load, save

from headtrace.errors import HeadtraceError
from headtrace.judge.observation import Observation
from headtrace.profiles.profile import Profile, Summary
from headtrace.prompts.prompt import Prompt
from headtrace.text.documents import Document

NAME, PROTOCOL = "headtrace", "2"
# A request asks to be observed with the first header, and its reply then has the other two.
ASKING_HEADER, KEY_HEADER, PROFILE_HEADER = "headtrace-protocol", "headtrace-observation", "headtrace-profile"
PROFILE_ROUTE, OBSERVATION_ROUTE = "headtrace/profile", "headtrace/observations"  # under /v1
UNOBSERVED = 409  # the status of a reply that has an `UnobservedError`'s message
WORKER, CONNECTOR = "headtrace.backends.vllm.worker.Worker", "HeadtraceConnector"
_TRANSFER = {
    "kv_connector": CONNECTOR,
    "kv_connector_module_path": "headtrace.backends.vllm.connector",
    "kv_role": "kv_consumer",
}
FLAGS = ["--worker-cls", WORKER, "--kv-transfer-config", json.dumps(_TRANSFER)]  # for `vllm serve`
_TEXTS = "texts"


class UnobservedError(HeadtraceError):
    """The generator's heads cannot be had for one answer. The message quotes no text of the user's."""


class Answered(BaseModel):
    """The texts to find among a finished request's tokens."""

    question: str
    documents: list[Document]
    answer: str
    system: str | None = None
    history: tuple[tuple[str, str], ...] = ()
    origins: bool | None = None  # None leaves it to the plug-in's option


@dataclass(frozen=True)
class ServedModel:
    """The generator's name, and the profile whose heads the plug-in observes."""

    name: str
    profile: Profile

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.packed()).hexdigest()[:16]

    def packed(self) -> bytes:
        return _packed(self.profile.arrays, [self.name, self.profile.summary.model_dump(mode="json")])

    @classmethod
    def unpacked(cls, content: bytes) -> "ServedModel":
        arrays, (name, summary) = _unpacked(content)
        return cls(name, Profile(Summary.model_validate(summary), arrays))


def has_origins(observation: Observation) -> bool:
    """If not, its attention is that of `claim_mixes`, and its tokens' scores are not numbers."""
    return bool(len(observation.closed_book_choices))


def pack_observation(observation: Observation) -> bytes:
    """As safetensors, since JSON would be ten times the size."""
    parts = {field.name: getattr(observation, field.name) for field in fields(observation)}
    arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
    prompts = observation.prompt, observation.answer
    return _packed(arrays, [[own.text, own.ids, own.offsets, own.spans] for own in prompts])


def unpack_observation(content: bytes) -> Observation:
    """The reverse of `pack_observation`, with the attention in float32."""
    arrays, texts = _unpacked(content)
    prompt, answer = (
        Prompt(text, tuple(ids), tuple(map(tuple, offsets)), {name: tuple(at) for name, at in spans.items()})
        for text, ids, offsets, spans in texts
    )
    parts: dict[str, Any] = arrays | {"attention": arrays["attention"].astype(np.float32)}
    return Observation(prompt, answer, **parts)


def _packed(arrays: dict[str, np.ndarray], texts: list) -> bytes:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return save(contiguous | {_TEXTS: np.frombuffer(json.dumps(texts).encode(), np.uint8)})


def _unpacked(content: bytes) -> tuple[dict[str, np.ndarray], list]:
    arrays = load(content)
    return arrays, json.loads(arrays.pop(_TEXTS).tobytes())
