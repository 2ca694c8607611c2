"""What the person who runs the server decides. No request can change any of it."""

import ipaddress
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from headtrace.answering.policy_names import POLICIES
from headtrace.errors import InputError
from headtrace.results import Result

GRACE_SECONDS = 30  # for running requests, at shutdown


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A server's key and limits, for `create_app`."""

    api_key: str | None = field(default=None, repr=False)
    # Names in the Host header, beside loopback and, with a key, any address.
    allowed_hosts: Sequence[str] = ()
    workers: int = 8  # requests whose steps are batched
    queue: int = 64  # that may wait
    max_body_bytes: int = 8 * 2**20
    max_prompt_tokens: int = 32_768  # or the model's window, if that is smaller
    max_new_tokens: int = 1024
    citation_markers: bool = False  # for requests that do not say
    on_unsupported: str = "annotate"  # the policy for an answer that is flagged, or was not checked
    # An OpenAI-compatible server that writes the answers. Its address may hold credentials too.
    upstream: str | None = field(default=None, repr=False)
    upstream_key: str | None = field(default=None, repr=False)
    upstream_timeout: float = 300.0  # seconds that it may be silent
    judge_timeout: float = 120.0  # seconds that its finished answer may wait for the verdicts
    # Gets each reply's id and its result, with any withheld draft. After an OSError it is called again.
    on_result: Callable[[str, Result], None] | None = None

    def __post_init__(self) -> None:
        if self.on_unsupported not in POLICIES:
            raise InputError(f"on_unsupported is {self.on_unsupported!r}. Give one of {', '.join(POLICIES)}.")


def as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """The host as an IP address, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Whether only this computer can reach the host. Names are not looked up."""
    address = as_address(host)
    return address.is_loopback if address else host.lower() == "localhost"
