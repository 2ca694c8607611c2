"""Reach the reviewer that a user names, and wait for it without holding up the model."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from headtrace.chat.client import ChatClient, api_url
from headtrace.errors import InputError
from headtrace.jobs.scheduler import wait_until
from headtrace.judge.support.features import Case
from headtrace.judge.support.review import Opinion, Reviewer


@dataclass(frozen=True)
class AwaitedReviewer(Reviewer):
    """The other requests of a batch go on while it thinks."""

    def opinions(self, cases: Sequence[Case]) -> list[Opinion | str]:
        if not cases:
            return []
        with ThreadPoolExecutor(1) as thread:
            replies = thread.submit(super().opinions, cases)
            wait_until(replies.done)
            return replies.result()


def reviewer_at(address: str | None, model: str | None) -> Reviewer | None:
    """Nothing is sent yet. No error repeats the address, which may hold credentials."""
    if address is None:
        if model:
            raise InputError(
                "The reviewer's model does nothing alone. Give its address too, with reviewer= or --reviewer."
            )
        return None
    key = os.environ.get("HEADTRACE_REVIEWER_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("HEADTRACE_REVIEWER_KEY has characters that no key has. Copy it again.")
    return AwaitedReviewer(ChatClient(api_url(str(address), "The reviewer"), model or None, key))
