"""The words and tables of the report, from results.json alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

from headtrace.studies.competition import figures
from headtrace.studies.drawing import Part
from headtrace.studies.report import Results, Section, Table

_COUNTS = ("α", "Factual", "Copied", "Other", "Factual share (95%)", "If spelled out", "If not")


def introduction(results: Results) -> list[str]:
    data = results["data"]
    notes = [
        f"{data['rows']:,} prompts on {data['facts']:,} facts. In {data['spelled_out']:,} the subject "
        "spells out the true answer, which may then be copied instead of remembered."
    ]
    if data["several_tokens"]:
        notes.append(
            f"{data['several_tokens']:,} have an answer of several tokens, judged by the first that differs."
        )
    if data["subject_not_found"]:
        notes.append(
            f"In {data['subject_not_found']:,} the subject was not found, and counts as part of the relation."
        )
    return notes + [
        f"{count:,} were left out because {reason}." for reason, count in data["left_out"].items()
    ]


def sections(results: Results) -> list[Section]:
    builders: dict[str, Callable[[Any], Section]] = {
        "lens": _lens,
        "attribution": _attribution,
        "steer": _steer,
        "premise": _premise,
    }
    built = [build(results[name]) for name, build in builders.items() if name in results]
    return built + ([_domain(results["domain"], results["layers"])] if "domain" in results else [])


def _lens(lens: Part) -> Section:
    rows = [
        [
            layer,
            *(
                _mean(lens[name][at][-1], lens[f"{name}_margin"][at][-1])
                for name in ("factual", "counterfactual")
            ),
        ]
        for at, layer in enumerate(lens["layers"])
    ]
    text = (
        "Each answer's logit, read from the residual stream after each layer, above the mean of the "
        "vocabulary. The table is for the last position, with 95% margins."
    )
    table = Table(("Layer", "Factual", "Counterfactual"), rows)
    return Section("lens", "Where each answer is encoded", text, table, partial(figures.draw_lens, lens))


def _attribution(part: Part) -> Section:
    halves = [part[key].get("heads", {}) for key in ("spelled_out", "not_spelled_out")]
    rows = [
        [
            name,
            _mean(part["heads"][name], part["heads_margin"][name]),
            *(_mean(half.get(name), None) for half in halves),
            f"{pattern[part['groups'].index('attribute')]:.2f}",
        ]
        for name, pattern in part["patterns"].items()
    ]
    text = (
        "What each block and head adds directly to the factual less the counterfactual logit, at the last "
        "position, with 95% margins. Above zero favours the fact."
    )
    table = Table(("Head", "All rows", "Spelled out", "Not spelled out", "Attention on the attribute"), rows)
    return Section("attribution", "Which parts decide", text, table, partial(figures.draw_attribution, part))


def _steer(sweep: list[Part]) -> Section:
    text = (
        f"{_edit(sweep)} Alpha 1 is the baseline, and “Copied” counts counterfactual answers. Shares are "
        "of all rows, also those that give neither answer. "
        "The last two columns are the factual share where the subject spells out the answer, and where not."
    )
    table = Table(_COUNTS, list(map(_counts, sweep)))
    return Section("steer", "Steering", text, table, partial(figures.draw_steer, sweep))


def _premise(entries: list[Part]) -> Section:
    text = f"The same facts under each premise word, and as a question: “{entries[-1]['example']}”. "
    if made_up := entries[-1]["made_up_questions"]:
        text += f"{made_up:,} rows have no question of their own, so “what?” was added to their prompt. "
    text += _edit(entries[0]["steer"])
    return Section(
        "premise", "Wording", text, _table("premise", entries), partial(figures.draw_premise, entries)
    )


def _domain(entries: list[Part], layers: list[int]) -> Section:
    text = f"Steering, the lens and the attention blocks, for each domain. {_edit(entries[0]['steer'])}"
    return Section(
        "domain", "Domains", text, _table("domain", entries), partial(figures.draw_domain, entries, layers)
    )


def _table(key: str, entries: list[Part]) -> Table:
    rows = [
        ["" if at else one[key].replace("_", " "), *_counts(counts)]
        for one in entries
        for at, counts in enumerate(one["steer"])
    ]
    return Table((key.capitalize(), *_COUNTS), rows)


def _edit(sweep: list[Part]) -> str:
    when = "before" if sweep[0]["scale"] == "scores" else "after"
    heads = ", ".join(sweep[0]["heads"])
    return (
        f"In {heads}, attention from the last position to the counterfactual is multiplied by α, "
        f"{when} the softmax."
    )


def _counts(one: Part) -> list[str]:
    whole = one["factual_share"]
    halves = (one[key]["factual_share"] for key in ("spelled_out", "not_spelled_out"))
    return [
        f"{one['alpha']:g}",
        *(f"{one[outcome]:,}" for outcome in ("factual", "counterfactual", "other")),
        f"{whole['value']:.1%} ({whole['low'] * 100:.1f}–{whole['high'] * 100:.1f})",
        *(f"{half['value']:.1%}" if half else "–" for half in halves),
    ]


def _mean(value: Any, margin: Any) -> str:
    return "–" if value is None else f"{value:.2f}" + ("" if margin is None else f" ± {margin:.2f}")
