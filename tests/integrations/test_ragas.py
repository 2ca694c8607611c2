"""The metric in a real RAGAS, which `make test-tools` installs."""

import asyncio
import pickle

import pytest
from tiny import BRIDGE, QUESTION

from headtrace import Result

ragas = pytest.importorskip("ragas", reason="RAGAS is not installed: run make test-tools")

from headtrace.integrations.ragas import ClaimSupport  # noqa: E402

RIGHT, HALF = "It opened in 1987.", "It opened in 1978. It is 412 m long."
pytestmark = pytest.mark.filterwarnings("ignore:.*evaluate.. is deprecated")


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def rows(*answers, **more):
    return [{"response": answer, "retrieved_contexts": [BRIDGE]} | more for answer in answers]


def evaluated(given, metric, **options):
    dataset = ragas.EvaluationDataset.from_list(given)
    return ragas.evaluate(dataset, [metric], show_progress=False, **options)


def test_the_guides_example(example, loads, capsys):
    exec(example("testing.md", "integrations.ragas"), {})
    assert capsys.readouterr().out.startswith("0.5 1 of 2 claims is contradicted.")


@pytest.mark.parametrize("asked", [{"user_input": QUESTION}, {}])
def test_evaluate_counts_an_unchecked_answer_in_its_mean(tracer, asked):
    found = evaluated(rows(RIGHT, HALF, None, **asked), ClaimSupport(tracer))
    assert found["claim_support"] == [1, 0.5, 0] and str(found) == "{'claim_support': 0.5000}"


def test_neither_a_failure_nor_a_timeout_drops_a_row(tiny_tracer, broken_url):
    assert evaluated(rows(RIGHT), ClaimSupport(broken_url))["claim_support"] == [0]
    hurried = ragas.RunConfig(timeout=1e-6)
    assert evaluated(rows(HALF), ClaimSupport(tiny_tracer), run_config=hurried)["claim_support"] == [0.5]


def test_a_batch_has_each_reason_and_result(tracer):
    right, half = ClaimSupport(tracer).batch_score(rows(RIGHT, HALF, user_input=QUESTION))
    assert (right.value, half.value) == (1, 0.5) and "disagrees: The Velmor bridge opened" in half.reason
    result = Result.model_validate(half.traces["output"])
    assert (result.outcome, result.question) == ("flagged", QUESTION)


def test_an_experiment_with_a_pickled_metric(url, tmp_path):
    metric = pickle.loads(pickle.dumps(ClaimSupport(url)))

    @ragas.experiment()
    async def run(row):
        return {"score": (await metric.ascore(**row)).value}

    dataset = ragas.Dataset("rows", "local/jsonl", data=rows(RIGHT, HALF), root_dir=str(tmp_path))
    assert sorted(row["score"] for row in asyncio.run(run.arun(dataset))) == [0.5, 1]
