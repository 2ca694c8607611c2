"""The words and tables of the report, from results.json alone."""

from functools import partial
from typing import Any

from headtrace.studies.competition import figures
from headtrace.studies.competition.familiar_domains import FEWEST_DOMAINS
from headtrace.studies.drawing import Part
from headtrace.studies.report import Builders, Report, Results, Section, Table

_COUNTS = ("α", "Factual", "Copied", "Other", "Factual share (95%)", "If spelled out", "If not")


def report_of(results: Results) -> Report:
    """The report on whichever parts `results` has."""
    data = results["data"]
    notes = [
        f"{data['rows']:,} prompts on {data['facts']:,} facts. In {data['spelled_out']:,} the subject "
        "spells out the true answer, which may then be copied instead of remembered."
    ]
    if count := data["several_tokens"]:
        notes.append(f"{count:,} have an answer of several tokens, judged by the first that differs.")
    if count := data["subject_not_found"]:
        notes.append(f"In {count:,} the subject was not found, and counts as part of the relation.")
    notes += [f"{count:,} were left out because {reason}." for reason, count in data["left_out"].items()]
    builders: Builders = {
        "lens": _lens,
        "attribution": _attribution,
        "suppression": _suppression,
        "steer": _steer,
        "premise": _premise,
        "domain": partial(_domain, results["layers"]),
        "familiarity": _familiarity,
    }
    return Report(f"Competition of mechanisms: {results['model']}", notes, results, builders)


def _lens(lens: Part) -> Section:
    names = "factual", "counterfactual"
    rows = [
        [layer, *(_mean(lens[name][at][-1], lens[f"{name}_margin"][at][-1]) for name in names)]
        for at, layer in enumerate(lens["layers"])
    ]
    text = (
        "Each answer's logit, read from the residual stream after each layer, above the mean of the "
        "vocabulary. The table is for the last position, with 95% margins."
    )
    table = Table(("Layer", "Factual", "Counterfactual"), rows)
    return Section("Where each answer is encoded", text, table, figures.draw_lens)


def _attribution(part: Part) -> Section:
    halves = [part[key].get("heads", {}) for key in ("spelled_out", "not_spelled_out")]
    rows, attribute = [], part["groups"].index("attribute")
    for name, pattern in part["patterns"].items():
        whole = _mean(part["heads"][name], part["heads_margin"][name])
        by_spelling = (_mean(half.get(name), None) for half in halves)
        rows.append([name, whole, *by_spelling, f"{pattern[attribute]:.2f}"])
    text = (
        "What each block and head adds directly to the factual less the counterfactual logit, at the last "
        "position, with 95% margins. Above zero favours the fact."
    )
    table = Table(("Head", "All rows", "Spelled out", "Not spelled out", "Attention on the attribute"), rows)
    return Section("Which parts decide", text, table, figures.draw_attribution)


def _suppression(part: Part) -> Section:
    names = "factual", "counterfactual", "other", "promotion", "suppression"
    rows = [
        [effect, *(_mean(part[name][at], part[f"{name}_margin"][at]) for name in names)]
        for at, effect in enumerate(part["effects"])
    ]
    text = (
        "What the steered heads add to each answer's logit, above the mean of the vocabulary, with 95% "
        "margins. “In all” is what the logits lose without them, and the random heads are of the same "
        "layers. Other answers, of the same relation, are a control: promotion is how far the fact gains on "
        "them, and suppression how far the counterfactual falls behind them."
    )
    table = Table(("Effect", "Fact", "Counterfact", "Other", "Promotion", "Suppression"), rows)
    return Section("Promotion or suppression", text, table, figures.draw_suppression)


def _steer(sweep: list[Part]) -> Section:
    text = (
        f"{_edit(sweep)} Alpha 1 is the baseline, and “Copied” counts counterfactual answers. Shares are "
        "of all rows, also those that give neither answer. "
        "The last two columns are the factual share where the subject spells out the answer, and where not."
    )
    return Section("Steering", text, Table(_COUNTS, list(map(_counts, sweep))), figures.draw_steer)


def _premise(entries: list[Part]) -> Section:
    text = f"The same facts under each premise word, and as a question: “{entries[-1]['example']}”. "
    if made_up := entries[-1]["made_up_questions"]:
        text += f"{made_up:,} rows have no question of their own, so “what?” was added to their prompt. "
    text += _edit(entries[0]["steer"])
    return Section("Wording", text, _table("premise", entries), figures.draw_premise)


def _domain(layers: list[int], entries: list[Part]) -> Section:
    text = f"Steering, the lens and the attention blocks, for each domain. {_edit(entries[0]['steer'])}"
    return Section("Domains", text, _table("domain", entries), partial(figures.draw_domain, layers))


def _familiarity(part: Part) -> Section:
    text = (
        "Familiarity is the true answer's log-probability without the counterfactual. The deviation is "
        "that of the lens from its course in the other domains. The lead is the factual less the "
        "counterfactual logit."
    )
    for key, found in part["correlations"].items():
        if found["value"] is not None:
            shown = "{value:+.2f} ({low:+.2f} to {high:+.2f})".format(**found)
            text += f" The rank correlation of familiarity with the {key} is {shown}."
    if len(part["domains"]) < FEWEST_DOMAINS:
        text += f" A correlation needs {FEWEST_DOMAINS} domains, so none is given."
    keys = "familiarity", "deviation", "lead"
    rows = [
        [own["domain"].replace("_", " "), own["facts"], *(f"{own[key]:.2f}" for key in keys)]
        for own in part["domains"]
    ]
    table = Table(("Domain", "Facts", *map(str.capitalize, keys)), rows)
    return Section(
        "Familiarity",
        text if rows else "Too few facts have each domain to compare them.",
        table,
        figures.draw_familiarity,
    )


def _table(key: str, entries: list[Part]) -> Table:
    rows = [
        ["" if at else entry[key].replace("_", " "), *_counts(counts)]
        for entry in entries
        for at, counts in enumerate(entry["steer"])
    ]
    return Table((key.capitalize(), *_COUNTS), rows)


def _edit(sweep: list[Part]) -> str:
    when = "before" if sweep[0]["scale"] == "scores" else "after"
    heads = ", ".join(sweep[0]["heads"])
    return (
        f"In {heads}, attention from the last position to the counterfactual is multiplied by α, "
        f"{when} the softmax."
    )


def _counts(counts: Part) -> list[str]:
    whole = counts["factual_share"]
    halves = (counts[key]["factual_share"] for key in ("spelled_out", "not_spelled_out"))
    return [
        f"{counts['alpha']:g}",
        *(f"{counts[outcome]:,}" for outcome in ("factual", "counterfactual", "other")),
        f"{whole['value']:.1%} ({whole['low'] * 100:.1f}–{whole['high'] * 100:.1f})",
        *(f"{half['value']:.1%}" if half else "–" for half in halves),
    ]


def _mean(value: Any, margin: Any) -> str:
    return "–" if value is None else f"{value:.2f}" + ("" if margin is None else f" ± {margin:.2f}")
