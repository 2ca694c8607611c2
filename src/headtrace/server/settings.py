"""What the person who runs the server decides. No request can change any of it."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

GRACE_SECONDS = 30  # for running requests, at shutdown
Policy = Literal["annotate", "mark", "withhold"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A server's key and limits, for `create_app`."""

    api_key: str | None = field(default=None, repr=False)
    # Names in the Host header, beside loopback and, with a key, any address.
    allowed_hosts: Sequence[str] = ()
    workers: int = 1  # requests that the model works on at once
    queue: int = 16  # that may wait
    max_body_bytes: int = 8 * 2**20
    max_prompt_tokens: int = 32_768  # or the model's window, if that is smaller
    max_new_tokens: int = 1024
    citation_markers: bool = False  # for requests that do not say
    on_unsupported: Policy = "annotate"  # for an answer with a contradicted or unsupported claim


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
