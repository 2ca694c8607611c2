"""The small models that run beside the language model: the checker, and those that score passages.

torch is imported only when one of them is asked for.
"""

from headtrace.backends.protocols import LanguageModel, Scorer
from headtrace.judge.checker import CheckerSource


def checkers_for(model: LanguageModel | None, name: str) -> CheckerSource:
    """The entailment models that run beside this one."""
    from headtrace.encoders.checkers import Checkers

    return Checkers(name, getattr(model, "module", None))


def passage_scorer_for(model: LanguageModel | None, name: str) -> Scorer:
    """A cross-encoder or an embedding model that runs beside this one, or on the CPU. It loads when used."""
    from headtrace.encoders.passage_scorers import PassageScorer

    return PassageScorer(name, getattr(model, "module", None))
