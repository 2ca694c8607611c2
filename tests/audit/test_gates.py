"""A row passes a gate only with a checked result, and that is of the log's own answer."""

import json
import pickle
from functools import partial
from pathlib import Path

import pyarrow
import pytest
from audit.scripted_log import BAD, DOCUMENT, RIGHT, VERDICTS, WRONG, row, write_log, write_rows

from headtrace.audit import read_audit
from headtrace.audit.job import Audit
from headtrace.errors import InputError, ModelError
from headtrace.jobs import parallel
from headtrace.jobs.runner import no_progress

MISREAD = Path(__file__).parent / "misread"
ASKED, OPENED = "When did the Velmor bridge open?", "The Velmor bridge opened in 1987."
TRUE, FALSE = "It opened in 1987.", "It opened in 1978."


def page():
    return Path("out.report.html").read_text(encoding="utf-8")


def fail_to_load(row):
    raise ModelError("Cannot load the entailment model.")


def unanswered(name):
    return {"id": name, "question": "How long?", "documents": [DOCUMENT]}


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("unknown_answer_column.jsonl", [OPENED.replace("87", "78")] * 3),
        ("blank_answers.jsonl", [None] * 3),
        ("batch_n2.jsonl", [TRUE, FALSE]),
        ("chat_n2.jsonl", [TRUE, FALSE]),
        ("azure-evaluation.json", [FALSE]),
    ],
)
def test_a_wrong_answer_is_found_wherever_the_log_has_it(audit, tracer, monkeypatch, name, answers):
    for answer in answers:
        monkeypatch.setitem(VERDICTS, answer, VERDICTS[RIGHT if answer == TRUE else WRONG])
    assert audit("--max-unsupported", 0.4, log=MISREAD / name)[0] == 3
    assert [record.result and record.result.answer for record in read_audit("out.jsonl")] == answers
    assert all(question == ASKED and texts[0].startswith(OPENED) for question, texts, _ in tracer.calls)


def test_a_log_without_answers_is_refused_before_a_model_loads(audit, tracer):
    write_rows([unanswered("a") | {"bot_said": WRONG, "ms": 3}, BAD])
    code, _, err = audit("--max-unsupported", 0)
    assert code == 2 and "not read: bot_said, ms." in err and tracer.options is None
    assert "--column answer=NAME" in err and "--generate" in err
    with pytest.raises(InputError, match="bot_said"):
        Audit(Path("log.jsonl"), Path("out.jsonl"), None, {}).run(no_progress)
    assert audit("--max-unsupported", 0.5, "--column", "answer=bot_said")[0] == 3


def test_answers_are_written_only_on_request_and_kept_only_on_request(audit, tracer):
    write_rows([row("a"), unanswered("b"), row("c", {"text": " "})])
    code, out, _ = audit()
    assert code == 1 and "Line 2: It has no answer" in out and len(tracer.calls) == 1
    code, out, _ = audit("--generate", "--max-unsupported", 0)
    assert code == 0 and len(tracer.calls) == 3 and all("wrote 2 of the" in text for text in (out, page()))
    code, _, err = audit("--max-unsupported", 0)
    assert code == 2 and "wrote itself" in err and "--generate" in err
    assert (audit("--generate")[0], audit("--restart")[0]) == (0, 1)


@pytest.mark.parametrize("gate", ["--max-unsupported", "--fail-above"])
def test_no_gate_passes_for_lack_of_verdicts(audit, tracer, gate):
    write_log(RIGHT, None, RIGHT, RIGHT)
    assert [audit(gate, share)[0] for share in (0.2, 0.25)] == [3, 1]
    assert page().index("> Not judged <") < page().index("> Supported <")
    write_log(RIGHT, RIGHT)
    tracer.judges = False
    code, out, err = audit(gate, 0.9, "--restart")
    assert code == 3 and "2 could not be judged" in err and "could not be judged 2 of 2" in out
    assert [(own.result, own.error) for own in read_audit("out.jsonl")][1] == (None, "Line 2: It timed out.")
    assert audit(gate, 1)[0] == audit()[0] == 1 and "2 of 2 rows could not be judged." in page()


def test_a_model_that_cannot_be_loaded_stops_the_audit_and_leaves_no_old_report(audit, tracer):
    def fail(traced):
        if traced >= 2:
            failures.append(traced)
            fail_to_load(traced)

    write_log(RIGHT)
    audit()
    write_log(*[RIGHT] * 9)
    tracer.on_trace = fail
    for size in (1, 16):
        failures = []
        code, _, err = audit("--batch-size", size, "--max-unsupported", 1)
        assert (code, len(failures)) == (2, 1) and "Cannot load the entailment model." in err
    assert [record.outcome for record in read_audit("out.jsonl")] == ["passed"] * 2
    assert not Path("out.report.html").exists()


def test_a_worker_on_ray_hands_such_an_error_to_the_driver():
    actor = parallel._Actor(pickle.dumps(partial(partial, fail_to_load)), None)
    (done,) = actor(pyarrow.table({"row": [pickle.dumps(1)]}))["row"].to_pylist()
    assert isinstance(pickle.loads(done), ModelError)


def test_a_limited_audit_says_that_it_is_one(audit):
    write_log(RIGHT, WRONG)
    for shown in (audit("--limit", 1)[1], page()):
        assert "only its first 1 rows" in shown
    assert "only its first" not in audit("--limit", 2)[1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_gold_answer_does_not_stand_in_for_a_missing_one(audit, order):
    write_rows([row("a") | {"response": RIGHT}, row("b")][::order])
    assert audit()[0] == 1 and [own.id for own in read_audit("out.jsonl") if own.error] == ["b"]


def test_a_stored_audit_gains_the_further_choices(audit, tracer):
    def log(*texts):
        write_rows([row("a", json.dumps({"choices": [{"text": text} for text in texts]}))])

    log(RIGHT)
    audit()
    log(RIGHT, WRONG, "")
    assert audit()[0] == 1 and len(tracer.calls) == 2
    found = [(record.id, record.outcome) for record in read_audit("out.jsonl")]
    assert found == [("a", "passed"), ("a-2", "flagged"), ("a-3", "not_checked")]
