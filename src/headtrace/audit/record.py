"""What an audit says of one row."""

import json
from dataclasses import dataclass, field
from typing import Self

from headtrace.answering.policy import as_written
from headtrace.audit.support import claim_counts
from headtrace.errors import InputError
from headtrace.results import Result, Support
from headtrace.results.types import Outcome

FORMAT_VERSION = 4
# Format 1 has no claims, risk or checker, 2 no row or files, and 3 no threshold, diagnosis or repair.
READABLE_VERSIONS = (1, 2, 3, FORMAT_VERSION)
SERVER_RUN = "serve"  # the `run` of the records that a server logs


@dataclass(frozen=True)
class AuditRecord:
    """It has a `result` or an `error`. A server's log has both for an answer that was not checked.

    In JSON, the result's fields stand beside the others.
    """

    # A digest of the settings and, before format 3, of the whole log. Those that change no verdict follow it,
    # as in "+repair".
    run: str
    judge: str  # a digest of the profile, the precision and the use of a reviewer
    id: str | int  # the row's own or, without one, its place among the rows, from 1
    line: int  # in the input; for formats without lines, the row's number
    result: Result | None = None
    generated: bool = False  # the row had no answer, and the audit was asked to write one
    error: str | None = None
    format_version: int = FORMAT_VERSION  # of the file that it was read from
    row: str = ""  # a digest of the row's question, documents, answer and id
    files: dict[str, str] = field(default_factory=dict)  # digests of the models and the profile that judged

    @property
    def checked(self) -> Result | None:
        """The result whose verdicts count, if there are any. That is the draft, if it was replaced."""
        own = self.result and as_written(self.result)
        return own if own and own.outcome != "not_checked" and own.claims() else None

    @property
    def outcome(self) -> Outcome:
        """Whether the answer as it was written is "passed", "flagged" or "not_checked"."""
        if not (self.result and self.checked):
            return "not_checked"
        return "flagged" if self.result.repairs else self.result.outcome

    @property
    def claim_counts(self) -> dict[Support, int] | None:
        """The number of its claims with each support, or None where they were not judged."""
        return claim_counts(checked) if (checked := self.checked) else None

    def to_json(self) -> str:
        """One line, in ASCII, so that no character of it can act on a terminal or end the line."""
        fields = {name: getattr(self, name) for name in ("format_version", "run", "judge", "id", "line")}
        if self.format_version >= 3:
            fields |= {"row": self.row, "files": self.files}
        if self.result is None:
            return json.dumps(fields | {"error": self.error})
        fields |= {"generated": self.generated, "claim_counts": self.claim_counts}
        return json.dumps(fields | self.result.model_dump(mode="json"))

    @classmethod
    def from_json(cls, line: str | bytes, name: object) -> Self:
        """Read a line of any released format. An error says that it came from `name`."""
        try:
            fields = json.loads(line)
            if (version := fields["format_version"]) in READABLE_VERSIONS:
                result = (
                    None if "error" in fields and "answer" not in fields else Result.model_validate(fields)
                )
                names = fields["run"], fields["judge"], fields["id"], fields["line"]
                outcome = result, fields.get("generated", False), fields.get("error")
                return cls(*names, *outcome, version, fields.get("row", ""), dict(fields.get("files", {})))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{name} is not an audit's result, or is damaged.") from None
        raise InputError(f"{name} has format {version}, which needs a later release of headtrace.")
