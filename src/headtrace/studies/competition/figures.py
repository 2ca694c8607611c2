"""One figure for each part, drawn from its section of results.json alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from headtrace.results import printable
from headtrace.studies.drawing import BLUE, ORANGE, Part, head_map, layer_ticks

_COLOURS = {"factual": BLUE, "other": "#c9ccd1", "counterfactual": ORANGE}
_SPLITS = {"All rows": None, "Subject spells out the answer": "spelled_out", "It does not": "not_spelled_out"}
_DIFFERENCE = "factual − counterfactual logit"
_MOST_DOMAINS = 30


def draw_lens(lens: Part, figure: Figure) -> None:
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
            mean, margin = (np.array(own[one], dtype=float)[:, -1] for one in (name, f"{name}_margin"))
            axes.plot(mean, style, color=_COLOURS[name], label=name)
            axes.fill_between(range(len(mean)), mean - margin, mean + margin, color=_COLOURS[name], alpha=0.2)
        layer_ticks(axes, lens["layers"])
        axes.set_title(f"{title} ({own['rows']:,})")
        if key is None:
            axes.set_ylabel("logit at the last position")
            axes.legend()


def draw_attribution(part: Part, figure: Figure) -> None:
    figure.set_size_inches(10, 7)
    panels = figure.subplot_mosaic([["blocks", "blocks"], ["heads", "patterns"]], height_ratios=[2, 3])
    blocks, at = panels["blocks"], np.arange(len(part["layers"]))
    for name, label, shift, colour in (
        ("attention", "attention", -0.2, "#5e3c99"),
        ("mlp", "MLP", 0.2, "#a6dba0"),
    ):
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
        axes.text(
            column, row, f"{value:.2f}", ha="center", va="center", color="white" if value > 0.5 else "black"
        )
    axes.set_xticks(range(len(part["groups"])), part["groups"], rotation=30, ha="right")
    axes.set_yticks(
        range(len(patterns)), [f"{name} ({part['heads'][name]:+.2f})" for name in part["patterns"]]
    )
    axes.set_title("Leading heads: attention from the last position")


def draw_steer(sweep: list[Part], figure: Figure) -> None:
    figure.set_size_inches(10, 1.4 + 0.35 * len(sweep))
    sweep = sorted(sweep, key=lambda one: one["alpha"])
    for axes, (title, key) in zip(figure.subplots(1, 3, sharey=True), _SPLITS.items(), strict=True):
        counts = [one[key] if key else one for one in sweep]
        _stacked(axes, [_alpha_label(one) for one in sweep], counts)
        axes.set_title(f"{title} ({sum(counts[0][name] for name in _COLOURS):,})")
    _legend(figure, axes)


def draw_premise(entries: list[Part], figure: Figure) -> None:
    figure.set_size_inches(10, 1.4 + 0.3 * len(entries))
    shown = _shown_alphas(entries)
    for axes, at in zip(figure.subplots(1, len(shown), sharey=True, squeeze=False)[0], shown, strict=True):
        _stacked(axes, [one["premise"] for one in entries], [one["steer"][at] for one in entries])
        axes.set_title(_alpha_label(entries[0]["steer"][at]))
    _legend(figure, axes)


def draw_domain(entries: list[Part], layers: list[int], figure: Figure) -> None:
    if len(entries) > _MOST_DOMAINS:
        figure.suptitle(f"The largest {_MOST_DOMAINS} of {len(entries)} domains")
    entries = entries[:_MOST_DOMAINS]
    figure.set_size_inches(10, 2.4 + 0.4 * len(entries))
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    names, shown = [f"{one['domain']} ({one['rows']:,})" for one in entries], _shown_alphas(entries)
    for axes, at in zip(top.subplots(1, len(shown), sharey=True, squeeze=False)[0], shown, strict=True):
        _stacked(axes, names, [one["steer"][at] for one in entries])
        axes.set_title(_alpha_label(entries[0]["steer"][at]))
    _legend(top, axes)
    lenses = [
        np.array([one["lens"][key] for one in entries], dtype=float) for key in ("factual", "counterfactual")
    ]
    grids = {
        "Lens at the last position": (lenses[0] - lenses[1])[..., -1],
        "Attention blocks": np.array([one["attribution"]["attention"] for one in entries]),
    }
    for axes, (title, grid) in zip(bottom.subplots(1, 2, sharey=True), grids.items(), strict=True):
        _diverging(bottom, axes, grid)
        layer_ticks(axes, layers)
        axes.set_yticks(range(len(names)), map(_label, names))
        axes.set_title(title)


def _shown_alphas(entries: list[Part]) -> range:
    """The baseline and the first few alphas; the table has them all."""
    return range(min(4, len(entries[0]["steer"])))


def _alpha_label(counts: Part) -> str:
    return "baseline" if counts["alpha"] == 1 else f"α = {counts['alpha']:g}"


def _label(text: str) -> str:
    return printable(text if len(text) <= 40 else f"{text[:28]}…{text[-11:]}")


def _stacked(axes: Axes, names: Sequence[str], counts: Sequence[Part]) -> None:
    table = np.array([[one[outcome] for outcome in _COLOURS] for one in counts])
    shares = table / np.maximum(table.sum(1, keepdims=True), 1)
    for column, (outcome, colour) in enumerate(_COLOURS.items()):
        own = shares[:, column]
        bars = axes.barh(range(len(names)), own, left=shares[:, :column].sum(1), color=colour, label=outcome)
        labels = [f"{value:.0%}" if value >= 0.12 else "" for value in own]
        axes.bar_label(
            bars, labels, label_type="center", color="white" if column == 0 else "black", fontsize=8
        )
    axes.set_yticks(range(len(names)), map(_label, names))
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _legend(figure: Any, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _diverging(figure: Any, axes: Axes, grid: np.ndarray) -> None:
    reach = np.nanmax(np.abs(grid)) or 1
    image = axes.imshow(grid, aspect="auto", cmap="RdBu", vmin=-reach, vmax=reach)
    figure.colorbar(image, ax=axes, label=_DIFFERENCE)
