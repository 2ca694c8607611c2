"""What tools call the columns of a logged answer."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Role = Literal["id", "question", "documents", "answer"]
# For each role, tiers of names. A later tier counts only where a row has no name of an earlier one.
# They cover RAGAS, DeepEval, LlamaIndex, RAGChecker, SQuAD, HotpotQA, NQ-Swap and HELMET.
NAMES: dict[Role, list[list[str]]] = {
    "id": [["id"], ["queryid"], ["qid"], ["questionid"], ["uuid"]],
    "question": [["question", "userinput", "query", "querystr"], ["input"], ["prompt"], ["messages"]],
    "documents": [
        ["documents", "retrievedcontexts", "contexts", "retrievalcontext", "retrievedcontext"],
        ["sourcenodes", "ctxs", "passages", "docs"],
        ["subcontext"],
        ["context"],
        ["referencecontexts"],
    ],
    "answer": [
        ["response", "actualoutput", "generatedanswer", "prediction"],
        ["answer", "output", "completion"],
    ],
}
# As in Azure AI's "inputs.response". What the application gave comes before what its data set held.
_PREFIXES = ("", "outputs", "inputs")
_LONGEST_NAME = 1000  # a longer text is a cell that was tried as a name
_RANKS = {name: (role, at) for role, tiers in NAMES.items() for at, tier in enumerate(tiers) for name in tier}


def bare(name: object) -> str:
    """The same for `actual_output`, `actualOutput` and `Actual Output`, and for fullwidth letters."""
    text = str(name)
    return _bare(text) if len(text) < _LONGEST_NAME else text


@lru_cache(maxsize=4096)
def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def rank_of(name: object) -> tuple[Role, int, int] | None:
    """The role of a column with this name, and its rank among those of that role, where lower is better."""
    text = str(name)
    return _rank(text) if len(text) < _LONGEST_NAME else None


@lru_cache(maxsize=4096)
def _rank(name: str) -> tuple[Role, int, int] | None:
    start, dot, rest = name.partition(".")
    prefix = bare(start) if dot and bare(start) in _PREFIXES else ""
    known = _RANKS.get(bare(rest if prefix else name))
    return known and (known[0], _PREFIXES.index(prefix), known[1])


def named(names: Iterable[str], role: Role) -> list[list[str]]:
    """Those that some tool gives to this role, in groups of one rank, with the best first."""
    ranks = {name: rank for name in names if (rank := rank_of(name)) and rank[0] == role}
    return [[name for name in ranks if ranks[name] == rank] for rank in sorted(set(ranks.values()))]


def is_known(name: object) -> bool:
    """Whether some tool gives this name to a column of any role."""
    return rank_of(name) is not None


def is_documents(name: object) -> bool:
    """Whether some tool gives this name to the column of documents."""
    return (rank := rank_of(name)) is not None and rank[0] == "documents"


def is_question(name: object) -> bool:
    """Whether some tool gives this name to the column of questions."""
    return (rank := rank_of(name)) is not None and rank[0] == "question"
