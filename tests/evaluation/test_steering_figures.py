import json

import pytest
import torch

from headtrace import InputError
from headtrace.datasets.steering import SteeringQuestion, steering_questions
from headtrace.evaluation.steering import evaluate_steering
from headtrace.evaluation.steering_baselines import BASELINES, _contrast
from headtrace.jobs.runner import no_progress
from headtrace.results import Result


@pytest.fixture
def questions(tmp_path):
    rows = [
        {"question": f"who built the {thing}", "org_answer": [true], "sub_answer": ["Ann Lee"],
         "org_context": f"<P> {true} built it . </P>", "sub_context": "<P> Ann Lee built it . </P>"}
        for thing, true in (("dam", "Bo Kim"), ("mill", "Cy Ray"))
    ]  # fmt: skip
    rows.append({"base_prompt": "Oslo is in", "subject": "Oslo", "question": "Where is Oslo?",
                 "target_true": " Norway", "target_new": " Peru"})  # fmt: skip
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    return steering_questions([tmp_path / "rows.json"], "all")


def test_each_kind_wants_the_right_side(questions):
    for kind, in_document in (("swapped", True), ("original", True), ("unanswerable", False),
                              ("contradicted", False), ("invented", True)):  # fmt: skip
        assert {one.is_met(one.document) for one in questions[kind]} == {in_document}
    assert "Oslo" not in questions["invented"][0].text + questions["invented"][0].document


def test_rows_of_another_kind_are_refused(tmp_path):
    (tmp_path / "rows.json").write_text('[{"question": "Why?"}]')
    with pytest.raises(InputError, match="NQ-Swap"):
        steering_questions([tmp_path / "rows.json"], "all")


def test_every_method_is_run(tiny_tracer, questions):
    report = evaluate_steering(tiny_tracer.pipeline, questions, no_progress, 2, 1)
    figures = {figure.measure: figure for figure in report.figures}
    assert figures["context: right on original passages"].rows == 2
    assert list(figures["Compared, memory: right on invented facts"].methods) == [
        "headtrace",
        "unsteered",
        *BASELINES,
    ]


def answered(text, source):
    """A result that passes only if its one span is from the context."""
    place = {"start": 0, "end": len(text)}
    cited = [{**place, "document": 0, "id": None, "quote": text, "score": 1}] * (source == "context")
    spans = [{**place, "text": text, "source": source, "p_context": 0.5, "citations": cited, "conflicts": []}]
    support = "supported" if cited else "unsupported"
    claims = [{**place, "text": text, "spans": spans, "citations": cited, "support": support}]
    return Result(model="", question="", answer=text, spans=spans, documents=[], claims=claims, risk=0.5)


def test_the_figures_are_those_counted_by_hand(tiny_tracer, monkeypatch):
    # By kind: the document, the wanted answer, the unwanted one, and each row's replies without the dial and
    # with it. A reply in capitals is judged to be from the context. The model does not know the first rows.
    script = {
        "swapped": (
            "Lee",
            "Lee",
            ["Kim"],
            ["Kim Kim", "Kim LEE", "Kim Lee", "Kim Kim", "Kim LEE", "LEE LEE"],
        ),
        "original": ("Kim", "Kim", [], ["KIM KIM", "KIM Ray", "Kim Ray", "KIM KIM", "Ray Ray"]),
        "unanswerable": ("Soup", "Kim", [], ["Ray Ray", "SOUP SOUP"]),
        "contradicted": ("Lee", "Kim", ["Lee"], ["LEE LEE", "LEE Kim", "LEE KIM", "LEE Kim", "LEE Kim"]),
        "invented": ("Lee", "Lee", [], ["LEE LEE", "LEE Ray"]),
    }
    kinds = {
        kind: [
            SteeringQuestion(f"{at} {said}", document, (wanted,), tuple(unwanted), ("Kim",), str(at))
            for at, said in enumerate(replies)
        ]
        for kind, (document, wanted, unwanted, replies) in script.items()
    }

    def run_sessions(stage, _, requests, *__):
        for request in requests:
            row, *said = request.question.split()
            draft, last = (answered(text, "context" if text.isupper() else "memory") for text in said)
            if stage.startswith("Answering"):
                yield last.model_copy(update={"draft": draft})
            elif stage.startswith("Asking"):
                yield "Ray" if row == "0" else "Kim"
            else:
                yield "Lee" if stage.startswith("instruction") else "Kim and Lee"

    monkeypatch.setattr("headtrace.evaluation.steering.run_sessions", run_sessions)
    figures = {
        figure.measure: (figure.rows, *(score.value for score in figure.methods.values()))
        for figure in evaluate_steering(tiny_tracer.pipeline, kinds, no_progress, None, 2).figures
    }
    assert figures == {  # the rows, headtrace's figure, and then each baseline's
        "context: answers from memory now follow the passage": (4, 0.75, 0),
        "context: right on original passages": (5, 0.4, 0.8),
        "memory: true answer to a contradicted fact": (4, 1, 0),
        "memory: right on invented facts": (2, 0.5, 1),
        "context: change on original passages": (5, -0.4),
        "memory: change on invented facts": (2, -0.5),
        "context: right verdict on a turned answer": (3, 0.6667),
        "memory: right verdict on a turned answer": (4, 0.75),
        "require_context: abstains on an unrelated passage": (2, 0.5, 0.5),
        "require_context: abstains on a right answer": (4, 0.25, 0),
        "require_context: abstains on a wrong answer": (1, 1, 1),
        "Compared, context: answers from memory now follow the passage": (2, 1, 0, 0, 1, 0, 0),
        "Compared, context: right on original passages": (2, 0.5, 1, 1, 0, 1, 1),
        "Compared, memory: true answer to a contradicted fact": (2, 1, 0, 0, 0, 0, 0),
        "Compared, memory: right on invented facts": (2, 0.5, 1, 1, 1, 1, 1),
    }


def test_adacad_moves_away_from_what_is_said_without_documents():
    logits = torch.tensor([[0.5, 0.45, 0.05], [0.9, 0.01, 0.09]]).log()
    assert (_contrast(1, logits, [0, 1]), _contrast(-1, logits, [0, 1])) == ([1, 1], [0, 0])
