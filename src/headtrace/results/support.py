"""How every view words a claim's support, a whole answer's, and who judged them."""

from collections import Counter
from collections.abc import Sequence

from headtrace.results.escaping import printable
from headtrace.results.types import Claim, Result, Span, Support
from headtrace.text.reasoning import Split, final_answer

# Doubt goes by `p_supported` and not by the threshold, so that moving that makes no verdict sound surer.
_EVEN, _SURE = 0.5, 0.85
_WORST_FIRST = ("contradicted", "unsupported", "possibly contradicted", "possibly unsupported", "doubtful")
_DIAGNOSES = {
    "retrieval": "Retrieval is at fault: the documents seem to hold no answer to the question",
    "generation": "The generator is at fault: the documents seem to hold an answer to the question",
}


def has_support(result: Result) -> bool:
    """Return whether the result's claims were judged, which those of older JSON were not."""
    return result.judged_claims is not None and all(claim.support for claim in result.judged_claims)


def is_doubtful(claim: Claim) -> bool:
    """Return whether the claim's verdict could well be the other way."""
    if claim.p_supported is None:
        return False
    return claim.p_supported >= _EVEN if claim.is_flagged else claim.p_supported <= _SURE


def wording(claim: Claim) -> str:
    """Return a verdict such as "supported" or "possibly unsupported", or "" where no claim is made.

    A claim that is likelier false than true, but that a low threshold lets pass, is "doubtful".
    """
    if claim.support is None or claim.support == "no_claim":
        return ""
    if not is_doubtful(claim):
        return claim.support
    if claim.is_flagged:
        return f"possibly {claim.support}"
    return "doubtful" if (claim.p_supported or 0) < _EVEN else "probably supported"


def tone(claims: Sequence[Claim]) -> Support:
    """Return the support whose colour the worst claim takes. Only a sure contradiction is an alarm."""
    verdicts = set(map(wording, claims))
    if "contradicted" in verdicts:
        return "contradicted"
    if verdicts.intersection(_WORST_FIRST):
        return "unsupported"
    return "supported" if any(verdicts) else "no_claim"


def overall_tone(result: Result) -> Support:
    """Return the same for a whole answer. One that was withheld or not checked never looks fine."""
    found = tone(explained(result).claims())
    return "unsupported" if result.outcome != "passed" and found != "contradicted" else found


def explained(result: Result) -> Result:
    """Return the result whose claims a view lists. For a withheld answer, the draft's say why."""
    return result.draft if result.abstained and result.draft and has_support(result.draft) else result


def judged_part(result: Result) -> Split:
    """Return the answer without any reasoning that was set aside. Older JSON may have judged that too."""
    split = final_answer(result.answer)
    parts: list[Span | Claim] = [*result.spans, *(result.judged_claims or ())]
    if (split.reasoning or "") in (result.reasoning or "") and all(
        split.start <= part.start for part in parts
    ):
        return split._replace(reasoning=result.reasoning)
    return Split(result.reasoning, result.answer, 0)


def summary(result: Result) -> str:
    """Return one line, such as "1 of 4 claims is contradicted. Risk 0.97."."""
    shown = explained(result)
    if not has_support(result):
        return "The claims were not checked. This result tells only where the words came from."
    if shown.error:
        return f"The answer was {'withheld, because it was ' * result.abstained}not checked. {shown.error}"
    if shown.outcome == "not_checked" and shown.risk is not None:
        return "There is only reasoning, and no answer to check."
    tally = _tally(shown.claims())
    line = f"{tally[0].upper()}{tally[1:]}."
    if shown is not result:
        line = f"The answer was withheld. In its draft, {tally}."
    elif result.abstained:
        return "The answer was withheld."
    elif result.repairs:
        line = f"The answer was repaired in {counted(len(result.repairs), 'place')}. Now {tally}."
    # An answer that is still being written has no risk yet, and must not look cleared.
    return f"So far, {tally}." if shown.risk is None else f"{line} Risk {shown.risk:.2f}."


def remarks(result: Result) -> list[str]:
    """Return what a reader must know beside the summary: whose fault it is, and what else went wrong."""
    shown = explained(result)
    lines = []
    if shown.diagnosis:
        answerable = shown.p_answerable
        chance = "" if answerable is None else f" (probability {max(answerable, 1 - answerable):.2f})"
        lines.append(f"{_DIAGNOSES[shown.diagnosis]}{chance}.")
    if wrong := sum(not marker.is_right for claim in shown.claims() for marker in claim.markers):
        lines.append(f"The answer has {counted(wrong, 'wrong citation marker')}.")
    if shown.review_error:
        lines.append(f"Some claims got no second opinion. {shown.review_error}")
    if shown.flag_below is not None:
        lines.append(f"A claim is flagged where its probability of support is below {shown.flag_below:g}.")
    return lines


def counted(number: int, noun: str) -> str:
    """Return "1 place" or "2 places"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def failure_report(result: Result) -> str:
    """Return the summary, and then each flagged claim with the sentences that bear on it."""
    lines = [summary(result)]
    for claim in (claim for claim in explained(result).claims() if claim.is_flagged):
        lines.append(f"{claim.support} (p_supported {claim.p_supported}): {claim.text}")
        role = "disagrees" if claim.conflicts else "is nearest"
        for own in claim.conflicts or claim.evidence:
            lines.append(f"    document {own.document if own.id is None else own.id} {role}: {own.quote}")
    return "\n".join(printable(line.replace("\n", " ")) for line in lines)


def judges(result: Result) -> str:
    """Return who judged the result, in words that follow "Judged by"."""
    if not has_support(result):
        return result.model
    checker = result.checker or explained(result).checker
    return f"{result.model}, checked by {checker}" if checker else f"{result.model}, heads alone"


def _tally(claims: Sequence[Claim]) -> str:
    counts = Counter(filter(None, map(wording, claims)))
    total = counts.total()
    if not total:
        return "there is no claim to check"
    if len(counts) == 1:
        subject = {1: "the only claim is", 2: "both claims are"}.get(total, f"all {total} claims are")
        return f"{subject} {next(iter(counts))}"
    # Faults are the news. Supported claims are counted only where there is none.
    verdicts = [verdict for verdict in _WORST_FIRST if counts[verdict]] or ["supported", "probably supported"]
    *others, last = (
        f"{counts[verdict]}{'' if place else f' of {total} claims'} "
        f"{'is' if counts[verdict] == 1 else 'are'} {verdict}"
        for place, verdict in enumerate(verdicts)
    )
    return f"{', '.join(others)}, and {last}" if others else last
