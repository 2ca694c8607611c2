"""One figure for each part, drawn from its section of results.json alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from headtrace.results import printable
from headtrace.studies.drawing import BLUE, ORANGE, PALE, PURPLE, Part, head_map, layer_ticks, row_of

_COLOURS = {"factual": BLUE, "other": PALE, "counterfactual": ORANGE}
_SPLITS = {"All rows": None, "Subject spells out the answer": "spelled_out", "It does not": "not_spelled_out"}
_DIFFERENCE = "factual − counterfactual logit"
_MOST_DOMAINS = 30


def draw_lens(lens: Part, figure: Figure) -> None:
    """Both answers' logits by layer and group of positions, and at the last position by spelling."""
    figure.set_size_inches(10, 6)
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    logits = {name: np.array(lens[name], dtype=float) for name in ("factual", "counterfactual")}
    limits = {"vmin": np.nanmin(list(logits.values())), "vmax": np.nanmax(list(logits.values()))}
    maps = top.subplots(1, 2, sharey=True)
    for axes, (name, values) in zip(maps, logits.items(), strict=True):
        image = axes.imshow(values.T, aspect="auto", cmap="viridis", **limits)
        axes.set_yticks(range(len(lens["groups"])), lens["groups"])
        layer_ticks(axes, lens["layers"])
        axes.set_title(f"{name.capitalize()} logit")
    top.colorbar(image, ax=maps)
    for axes, (title, key) in zip(bottom.subplots(1, 3, sharey=True), _SPLITS.items(), strict=True):
        own = lens[key] if key else lens
        for name, style in (("factual", "-"), ("counterfactual", "--")):
            mean, margin = (np.array(own[field], dtype=float)[:, -1] for field in (name, f"{name}_margin"))
            axes.plot(mean, style, color=_COLOURS[name], label=name)
            axes.fill_between(range(len(mean)), mean - margin, mean + margin, color=_COLOURS[name], alpha=0.2)
        layer_ticks(axes, lens["layers"])
        axes.set_title(f"{title} ({own['rows']:,})")
        if key is None:
            axes.set_ylabel("logit at the last position")
            axes.legend()


def draw_attribution(part: Part, figure: Figure) -> None:
    """What each block and head adds to the logit difference, and where the leading heads attend."""
    figure.set_size_inches(10, 7)
    panels = figure.subplot_mosaic([["blocks", "blocks"], ["heads", "patterns"]], height_ratios=[2, 3])
    blocks, at = panels["blocks"], np.arange(len(part["layers"]))
    for label, shift, colour in (("attention", -0.2, PURPLE), ("MLP", 0.2, "#a6dba0")):
        name = label.lower()
        margin = np.array(part[f"{name}_margin"], dtype=float)
        blocks.bar(at + shift, part[name], 0.4, yerr=margin, color=colour, label=label)
    blocks.axhline(0, color="black", linewidth=0.6)
    blocks.set(title="Blocks", ylabel=_DIFFERENCE)
    blocks.legend()
    layer_ticks(blocks, part["layers"])

    head_map(panels["heads"], part["heads"], f"Heads: {_DIFFERENCE}", signed=True)

    patterns, axes = np.array(list(part["patterns"].values())), panels["patterns"]
    axes.imshow(patterns, aspect="auto", cmap="Greys", vmin=0, vmax=1)
    for (row, column), value in np.ndenumerate(patterns):
        colour = "white" if value > 0.5 else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(part["groups"])), part["groups"], rotation=30, ha="right")
    labels = [f"{name} ({part['heads'][name]:+.2f})" for name in part["patterns"]]
    axes.set_yticks(range(len(patterns)), labels)
    axes.set_title("Leading heads: attention from the last position")


def draw_suppression(part: Part, figure: Figure) -> None:
    """What the heads add to the logits of the fact, of other answers and of the counterfactual."""
    figure.set_size_inches(10, 1.4 + 0.5 * len(part["effects"]))
    at = np.arange(len(part["effects"]))
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, (title, key) in zip(panels, _SPLITS.items(), strict=True):
        own = part[key] if key else part
        for shift, (name, colour) in zip((-0.27, 0, 0.27), _COLOURS.items(), strict=True):
            mean, margin = (np.array(own[field], dtype=float) for field in (name, f"{name}_margin"))
            axes.barh(at + shift, mean, 0.27, xerr=margin, color=colour, label=name)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=f"{title} ({own['rows']:,})", xlabel="added to the logit")
    axes.set_yticks(at, part["effects"])
    axes.set_ylim(len(at) - 0.5, -0.5)
    _legend(figure, axes)


def draw_steer(sweep: list[Part], figure: Figure) -> None:
    """The shares of factual, other and counterfactual answers at each alpha."""
    figure.set_size_inches(10, 1.4 + 0.35 * len(sweep))
    sweep = sorted(sweep, key=lambda point: point["alpha"])
    for axes, (title, key) in zip(figure.subplots(1, 3, sharey=True), _SPLITS.items(), strict=True):
        counts = [point[key] if key else point for point in sweep]
        _stacked(axes, [_alpha_label(point) for point in sweep], counts)
        axes.set_title(f"{title} ({sum(counts[0][name] for name in _COLOURS):,})")
    _legend(figure, axes)


def draw_premise(entries: list[Part], figure: Figure) -> None:
    """The shares of the answers under each premise word, with a panel for each alpha."""
    figure.set_size_inches(10, 1.4 + 0.3 * len(entries))
    _by_alpha(figure, [entry["premise"] for entry in entries], entries)


def draw_familiarity(part: Part, figure: Figure) -> None:
    """A point for each domain, whose area grows with its facts."""
    figure.set_size_inches(9, 3.5)
    columns = {
        key: [own[key] for own in part["domains"]] for key in ("familiarity", "deviation", "lead", "facts")
    }
    labels = {"deviation": "deviation of the lens, in logits", "lead": _DIFFERENCE}
    for axes, (key, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        axes.scatter(columns["familiarity"], columns[key], 6 * np.sqrt(columns["facts"]), BLUE, alpha=0.7)
        axes.set(xlabel="log-probability of the fact, without the counterfactual", ylabel=label)


def draw_domain(layers: list[int], entries: list[Part], figure: Figure) -> None:
    """The shares of the answers in each domain, above its lens and its attention blocks."""
    if len(entries) > _MOST_DOMAINS:
        figure.suptitle(f"The largest {_MOST_DOMAINS} of {len(entries)} domains")
    entries = entries[:_MOST_DOMAINS]
    figure.set_size_inches(10, 2.4 + 0.4 * len(entries))
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    names = [f"{entry['domain']} ({entry['rows']:,})" for entry in entries]
    _by_alpha(top, names, entries)
    factual = np.array([entry["lens"]["factual"] for entry in entries], dtype=float)
    counterfactual = np.array([entry["lens"]["counterfactual"] for entry in entries], dtype=float)
    grids = {
        "Lens at the last position": (factual - counterfactual)[..., -1],
        "Attention blocks": np.array([entry["attribution"]["attention"] for entry in entries]),
    }
    for axes, (title, grid) in zip(bottom.subplots(1, 2, sharey=True), grids.items(), strict=True):
        reach = np.nanmax(np.abs(grid)) or 1
        image = axes.imshow(grid, aspect="auto", cmap="RdBu", vmin=-reach, vmax=reach)
        bottom.colorbar(image, ax=axes, label=_DIFFERENCE)
        layer_ticks(axes, layers)
        axes.set_yticks(range(len(names)), map(_label, names))
        axes.set_title(title)


def _by_alpha(figure: Any, names: Sequence[str], entries: list[Part]) -> None:
    """The baseline and the first few alphas; the table has them all."""
    for at, axes in enumerate(row_of(figure, min(4, len(entries[0]["steer"])))):
        _stacked(axes, names, [entry["steer"][at] for entry in entries])
        axes.set_title(_alpha_label(entries[0]["steer"][at]))
    _legend(figure, axes)


def _alpha_label(counts: Part) -> str:
    return "baseline" if counts["alpha"] == 1 else f"α = {counts['alpha']:g}"


def _label(text: str) -> str:
    return printable(text if len(text) <= 40 else f"{text[:28]}…{text[-11:]}")


def _stacked(axes: Axes, names: Sequence[str], counts: Sequence[Part]) -> None:
    table = np.array([[tally[outcome] for outcome in _COLOURS] for tally in counts])
    shares = table / np.maximum(table.sum(1, keepdims=True), 1)
    for column, (outcome, colour) in enumerate(_COLOURS.items()):
        own = shares[:, column]
        bars = axes.barh(range(len(names)), own, left=shares[:, :column].sum(1), color=colour, label=outcome)
        labels = [f"{value:.0%}" if value >= 0.12 else "" for value in own]
        axes.bar_label(bars, labels, label_type="center", color="black" if column else "white", fontsize=8)
    axes.set_yticks(range(len(names)), map(_label, names))
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _legend(figure: Any, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
