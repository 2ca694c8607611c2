"""The policies that an operator can name, as in --on-unsupported."""

from headtrace.answering.policy import Mark, Policy, Repairing, Withhold

POLICIES: dict[str, type[Policy]] = {
    "annotate": Policy,
    "mark": Mark,
    "repair": Repairing,
    "withhold": Withhold,
}
