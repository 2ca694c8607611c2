"""What the page says that each control did."""

from headtrace.request import Request
from headtrace.results import Result
from headtrace.results.outline import Outline


def on_controls(result: Result, request: Request, unsteered: str | None) -> list[str]:
    """A line for each control that is on. `unsteered` is the answer without the dial and focus."""
    written = result.draft if (result.abstained or result.repairs) and result.draft else result
    notes = []
    if request.focus:
        notes.append(_on_focus(written.draft or written, Outline(result), unsteered))
    if request.is_steered:
        side = "the documents say" if request.trust == "context" else "the model remembers"
        did = (
            "The dial put in"
            if written.draft
            else "The dial changed nothing. It found no words to replace with"
        )
        notes.append(f"{did} what {side}.")
    if request.require_context:
        notes.append(on_requiring(result))
    if request.repair and result.abstained:
        notes.append(
            "The repair would have left nothing that the documents support, so the answer is withheld."
        )
    elif request.repair and result.outcome == "passed" and not result.repairs:
        notes.append(
            "The repair changed nothing, because no claim was flagged when the answer was checked again."
        )
    return notes


def on_requiring(result: Result) -> str:
    """What Require context did."""
    if result.abstained:
        return "Require context withheld the answer."
    return "Require context changed nothing, because the documents support the answer."


def _on_focus(focused: Result, outline: Outline, unsteered: str | None) -> str:
    if not focused.stressed:
        if len(focused.documents) < 2:
            return "Focus changed nothing, because it needs several documents to choose from."
        return (
            "Focus changed nothing, because no document seemed to answer the question better than the rest."
        )
    first = max(focused.stressed, key=lambda part: part.weight).document
    others = sum(bool(outline.stress(use.index)) for use in focused.documents if use.index != first)
    rest = f" most, and {others} more beside it" if others else ""
    outcome = " That did not change the answer." if focused.answer == unsteered else ""
    return f"Focus stressed {outline.name(first)}{rest}.{outcome}"
