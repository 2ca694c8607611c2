import pytest
from results import samples

from headtrace.results import Result
from headtrace.results.support import has_support, overall_tone, remarks, summary, tone


def answer_with(*verdicts):
    claims = [(f"Fact {n}.", support, chance, [], "") for n, (support, chance) in enumerate(verdicts)]
    return samples.judged(samples.build(" ".join(claim[0] for claim in claims)), claims, risk=0.25)


SURE, LIKELY, QUIET = ("supported", 0.86), ("supported", 0.85), ("no_claim", 1.0)
WRONG, MAYBE_WRONG, ADDED = ("contradicted", 0.49), ("contradicted", 0.5), ("unsupported", 0.1)


@pytest.mark.parametrize(
    ("verdicts", "line", "worst"),
    [
        ([], "There is no claim to check.", "no_claim"),
        ([QUIET], "There is no claim to check.", "no_claim"),
        ([QUIET, SURE], "The only claim is supported.", "supported"),
        ([WRONG, WRONG], "Both claims are contradicted.", "contradicted"),
        ([LIKELY] * 3, "All 3 claims are probably supported.", "supported"),
        ([SURE, LIKELY, SURE], "2 of 3 claims are supported, and 1 is probably supported.", "supported"),
        # A high threshold flags likely claims, and a low one passes unlikely ones. Neither is a sure verdict.
        ([("unsupported", 0.9)], "The only claim is possibly unsupported.", "unsupported"),
        ([("contradicted", 0.9), SURE], "1 of 2 claims is possibly contradicted.", "unsupported"),
        ([("supported", 0.02), SURE], "1 of 2 claims is doubtful.", "unsupported"),
        ([("supported", 0.55)], "The only claim is probably supported.", "supported"),
        ([SURE, LIKELY, MAYBE_WRONG], "1 of 3 claims is possibly contradicted.", "unsupported"),
        (
            [ADDED, ADDED, WRONG, SURE],
            "1 of 4 claims is contradicted, and 2 are unsupported.",
            "contradicted",
        ),
    ],
)
def test_the_summary_counts_faults_first_and_words_doubt_as_doubt(verdicts, line, worst):
    result = answer_with(*verdicts)
    assert (summary(result), tone(result.claims())) == (f"{line} Risk 0.25.", worst)


def test_an_unfinished_answer_does_not_look_cleared():
    unfinished = answer_with(SURE).model_copy(update={"risk": None})
    assert summary(unfinished) == "So far, the only claim is supported."
    assert overall_tone(unfinished) != "supported"


def test_remarks_name_the_fault_the_threshold_and_a_reviewers_failure():
    assert remarks(answer_with(SURE)) == []
    more = {
        "diagnosis": "retrieval",
        "p_answerable": 0.08,
        "flag_below": 0.0,
        "review_error": "It timed out.",
    }
    assert remarks(samples.withheld(answer_with(ADDED).model_copy(update=more))) == [
        "Retrieval is at fault: the documents seem to hold no answer to the question (probability 0.92).",
        "Some claims got no second opinion. It timed out.",
        "A claim is flagged where its probability of support is below 0.",
    ]


def test_older_json_shows_by_origin():
    stored = samples.one_span().model_dump(exclude={"judged_claims", "risk", "checker"})
    result = Result.model_validate(stored)
    assert "claims" not in stored and not has_support(result)
    assert str(result).startswith("The claims were not checked.") and "1987 [1]" in str(result)
    assert 'data-outcome="not_checked" class="ht-overall' in result.to_html()
