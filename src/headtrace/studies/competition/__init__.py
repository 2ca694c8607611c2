"""Competition of mechanisms: a remembered fact against a counterfactual in the prompt (arXiv 2402.11655).

Each part takes the `Trials` that `prepare` makes, and returns its section of results.json.
"""

from headtrace.studies.competition.domains import domain, label_domains
from headtrace.studies.competition.effects import suppression
from headtrace.studies.competition.facts import Fact, load_facts
from headtrace.studies.competition.familiar_domains import familiarity
from headtrace.studies.competition.inspection import attribution, factual_heads, lens
from headtrace.studies.competition.steering import premise, steer
from headtrace.studies.competition.trials import Trials, prepare

__all__ = [
    "Fact",
    "Trials",
    "attribution",
    "domain",
    "factual_heads",
    "familiarity",
    "label_domains",
    "lens",
    "load_facts",
    "premise",
    "prepare",
    "steer",
    "suppression",
]
