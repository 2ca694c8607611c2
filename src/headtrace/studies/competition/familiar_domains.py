"""The `familiarity` part: whether the lens strays in the domains that the model knows least."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rankdata

from headtrace.engine import Job, Model
from headtrace.jobs.runner import Arrays
from headtrace.stats import measure
from headtrace.studies.competition.inspection import inspect
from headtrace.studies.competition.trials import Trial, Trials, bare_ids
from headtrace.studies.scores import plain, stored

FEWEST_FACTS = 10  # of a domain
FEWEST_DOMAINS = 8  # fewer can fall in order by chance, and resampling would then call that certain


def familiarity(trials: Trials) -> dict[str, Any]:
    """For each domain with enough facts, three means over its facts, and two rank correlations over domains.

    `familiarity` is the true answer's log-probability where no counterfactual is given. `lead` is the factual
    less the counterfactual logit at the end. `deviation` is how far both logits' courses over the layers are
    from those of all other facts, as a root mean square, less what so few facts would give by chance.
    """
    firsts = np.unique(trials.facts, return_index=True)[1]  # a fact's counterfactuals go alike
    work = partial(_log_probs, trials.model, trials.bos)
    known = trials.gather("Asking without the counterfactual", "familiarity", work)["log_prob"][firsts]
    courses = inspect(trials)["lens"][firsts, :, -1]  # [facts, layers, 2]
    names = np.array([trials.rows[at].fact.domain.strip() for at in firsts])
    domains = [
        {
            "domain": str(name),
            "facts": int(own.sum()),
            "familiarity": plain(known[own].mean()),
            "lead": plain((courses[own, -1] @ [1, -1]).mean()),
            "deviation": plain(deviation(courses[own], courses[~own])),
        }
        for name in np.unique(names)
        if name and min((own := names == name).sum(), (~own).sum()) >= FEWEST_FACTS
    ]
    column = {key: [own[key] for own in domains] for key in ("domain", "familiarity", "lead", "deviation")}
    correlations = {
        key: stored(measure(_rank_correlation, column["domain"], column["familiarity"], column[key]))
        for key in ("deviation", "lead")
    }
    return {"domains": domains, "correlations": correlations}


def deviation(own: np.ndarray, others: np.ndarray) -> float:
    """The distance between two sets' means. Sampling alone would add each mean's variance to its square."""
    by_chance = sum(rows.var(0, ddof=1) / len(rows) for rows in (own, others))
    return max(float((np.square(own.mean(0) - others.mean(0)) - by_chance).mean()), 0) ** 0.5


def _log_probs(model: Model, bos: bool, rows: Sequence[Trial]) -> Arrays:
    runs = model.run_batch([Job(bare_ids(model, row, bos), row.answers[:1]) for row in rows])
    return {"log_prob": np.array([float(run.log_probs()[0]) for run in runs])}


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    is_defined = len(first) >= FEWEST_DOMAINS and min(len(set(first)), len(set(second))) > 1
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1]) if is_defined else np.nan
