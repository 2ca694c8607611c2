"""A tracer whose verdicts come from a table, and logs for it."""

import json
from pathlib import Path
from types import SimpleNamespace

from headtrace.results import Citation, Claim, DocumentUse, Result

SAMPLES = Path(__file__).parents[1] / "samples"
SUFFIXES = ["jsonl", "csv", "parquet"]
DOCUMENT = "The bridge is 412 m long."
VERDICTS = {
    "Hello.": ("no_claim", 1.0),
    "It spans 412 m.": ("supported", 0.95),
    "It spans 650 m.": ("contradicted", 0.02),
    "It is blue.": ("unsupported", 0.2),
    "It is old.": ("unsupported", 0.6),
    "=SUM(A1) <script>[red]\x1b[31m": ("unsupported", 0.1),
}
BAD = '{"question": oops}'
HELLO, RIGHT, WRONG, ADDED, DOUBTED, ODD = VERDICTS


class ScriptedTracer:
    """It takes each line of an answer as a claim, with its verdict from the table. It writes RIGHT."""

    model, reviewer = SimpleNamespace(precision="float32"), None
    profile = SimpleNamespace(
        summary=SimpleNamespace(
            model_dump_json=lambda: "{}", weights=SimpleNamespace(signs="signs"), prompt_format="format"
        )
    )

    def __init__(self):
        self.checker, self.judges, self.calls, self.options = "tiny-checker", True, [], None
        self.on_trace = lambda traced: None

    @property
    def pipeline(self):
        return self

    def respond_all(self, requests):
        results = [self.trace(own.question, own.documents, own.answer or RIGHT) for own in requests]
        return [
            SimpleNamespace(result=result, draft=SimpleNamespace(is_cut_short=False), is_cut_short=False)
            for result in results
        ]

    def trace(self, question, documents, answer):
        self.on_trace(len(self.calls))
        self.calls.append((question, [document.text for document in documents], answer))
        quote = Citation(document=0, id=None, start=0, end=len(DOCUMENT), quote=DOCUMENT, score=1)
        claims = [
            Claim(
                start=answer.index(text),
                end=answer.index(text) + len(text),
                text=text,
                spans=[],
                support=VERDICTS[text][0],
                p_supported=VERDICTS[text][1],
                citations=[quote] * (text == RIGHT),
                conflicts=[quote] * (text == WRONG),
            )
            for text in answer.split("\n")
        ]
        risk = round(1 - min(claim.p_supported for claim in claims), 2)
        uses = [
            DocumentUse(index=index, id=None, relevance=1, used=RIGHT in answer)
            for index in range(len(documents))
        ]
        verdicts = (
            {"claims": claims, "risk": risk, "checker": self.checker}
            if self.judges
            else {"error": "It timed out."}
        )
        return Result(model="tiny", question=question, answer=answer, spans=[], documents=uses, **verdicts)


def row(name, answer=RIGHT, question="How long?"):
    return {"id": name, "question": question, "documents": [DOCUMENT], "answer": answer}


def write_rows(rows, name="log.jsonl"):
    """A text stands for itself."""
    Path(name).write_text("".join(f"{own if isinstance(own, str) else json.dumps(own)}\n" for own in rows))


def write_log(*answers):
    """None stands for a line that is not JSON."""
    write_rows(row(f"row{place}", answer) if answer else BAD for place, answer in enumerate(answers, 1))
