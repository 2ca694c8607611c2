"""The metric in a real DeepEval, which `make test-tools` installs."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import BRIDGE, QUESTION

from headtrace import InputError

deepeval = pytest.importorskip("deepeval", reason="DeepEval is not installed: run make test-tools")

from deepeval.evaluate import AsyncConfig, DisplayConfig, ErrorConfig  # noqa: E402
from deepeval.test_case import LLMTestCase, RetrievedContextData  # noqa: E402

from headtrace.integrations.deepeval import ClaimSupportMetric  # noqa: E402

RIGHT, HALF = "It opened in 1987.", "It opened in 1978. It is 412 m long."


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """DeepEval writes its runs into the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def case(answer, context=(BRIDGE,)):
    return LLMTestCase(input=QUESTION, actual_output=answer, retrieval_context=context and list(context))


def evaluated(cases, metric, is_async=True, **errors):
    run = deepeval.evaluate(
        cases,
        [metric],
        async_config=AsyncConfig(run_async=is_async),
        display_config=DisplayConfig(print_results=False, show_indicator=False),
        error_config=ErrorConfig(**errors),
    )
    return {own.actual_output: data for own in run.test_results for data in own.metrics_data or ()}


def test_the_guides_example(example, loads, capsys):
    exec(example("testing.md", "ClaimSupportMetric"), {})
    assert capsys.readouterr().out.startswith("0.5 False 1 of 2 claims is contradicted.")


@pytest.mark.parametrize("is_async", [True, False])
def test_each_case_gets_its_own_verdict(tracer, is_async):
    found = evaluated([case(""), case(RIGHT), case(HALF)], ClaimSupportMetric(tracer), is_async)
    assert [(found[own].score, found[own].success) for own in (RIGHT, HALF)] == [(1, True), (0.5, False)]
    assert not found[""].success and "not checked" in found[""].error


def test_assert_test_shows_the_evidence(tracer):
    named = [RetrievedContextData(context=BRIDGE, source="bridge.md")]
    deepeval.assert_test(case(HALF), [ClaimSupportMetric(tracer, threshold=0.5)])
    with pytest.raises(AssertionError, match=r"bridge\.md disagrees: The Velmor bridge opened in 1987"):
        deepeval.assert_test(case(HALF, named), [ClaimSupportMetric(tracer)])


@pytest.mark.parametrize("is_async", [True, False])
def test_an_answer_that_was_not_checked_fails_at_any_threshold(broken_url, is_async):
    with pytest.raises(AssertionError, match=r"not checked.*answered 500"):
        deepeval.assert_test(case(RIGHT), [ClaimSupportMetric(broken_url, 1e-9)], run_async=is_async)


@pytest.mark.parametrize("threshold", [0, None, 70, float("nan")])
def test_a_threshold_that_could_not_gate_is_refused(tiny_tracer, threshold):
    with pytest.raises(InputError, match="above 0, and at most 1"):
        ClaimSupportMetric(tiny_tracer, threshold)


def test_a_case_without_context_is_an_error_that_can_be_skipped(tiny_tracer):
    (metric := ClaimSupportMetric(tiny_tracer)).measure(case(RIGHT))
    with pytest.raises(deepeval.errors.MissingTestCaseParamsError, match="no retrieval_context"):
        metric.measure(case(RIGHT, None))
    assert not metric.is_successful()
    assert list(evaluated([case(RIGHT), case(HALF, None)], metric, skip_on_missing_params=True)) == [RIGHT]


def test_copies_and_further_metrics_share_one_model(loads):
    for _ in range(2):
        assert len(evaluated([case(RIGHT), case(HALF)], ClaimSupportMetric("some/model"))) == 2
    assert loads == [("some/model", {})]


def test_a_metric_with_a_server_can_be_pickled_and_does_not_report_its_password(url):
    metric = pickle.loads(pickle.dumps(ClaimSupportMetric(url.replace("//", "//me:secret@"))))
    assert metric.measure(case(HALF)) == 0.5 and "secret" not in metric.evaluation_model


def test_deepevals_own_runner_with_the_installed_fixture(url):
    Path("test_it.py").write_text(f"""
import deepeval, pytest
from headtrace.integrations.deepeval import ClaimSupportMetric

@pytest.mark.parametrize("answer", {[RIGHT, HALF]})
def test_it(headtrace_tracer, answer):
    case = deepeval.test_case.LLMTestCase(input="When?", actual_output=answer, retrieval_context={[BRIDGE]})
    deepeval.assert_test(case, [ClaimSupportMetric(headtrace_tracer)])
""")
    Path("pytest.ini").write_text(f"[pytest]\nheadtrace_tracer = {url}")
    command = [Path(sys.executable).with_name("deepeval"), "test", "run", "test_it.py"]
    run = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert run.returncode == 1 and "1 failed" in run.stdout and "1 passed" in run.stdout
