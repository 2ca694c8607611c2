"""What tools call the columns of a logged answer."""

import re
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
    "answer": [["response", "actualoutput", "generatedanswer", "prediction"], ["answer", "output"]],
}
_LONGEST_NAME = 1000  # a longer text is a cell that was tried as a name
_KNOWN = {name for tiers in NAMES.values() for tier in tiers for name in tier}


def bare(name: object) -> str:
    """The same for `actual_output`, `actualOutput` and `Actual Output`."""
    text = str(name)
    return _bare(text) if len(text) < _LONGEST_NAME else text


@lru_cache(maxsize=4096)
def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_known(name: object) -> bool:
    """Whether some tool gives this name to a column of any role."""
    return bare(name) in _KNOWN


def is_documents(name: object) -> bool:
    """Whether some tool gives this name to the column of documents."""
    return any(bare(name) in tier for tier in NAMES["documents"])


def is_question(name: object) -> bool:
    """Whether some tool gives this name to the column of questions."""
    return any(bare(name) in tier for tier in NAMES["question"])
