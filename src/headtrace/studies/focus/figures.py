"""One figure for each part, drawn from its section of results.json alone."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from headtrace.results import printable
from headtrace.studies.drawing import BLUE, GREEN, GREY, ORANGE, PURPLE, Part, bars, curve, head_map

_STYLES = [("o-", BLUE), ("s-", ORANGE), ("^-", GREEN), ("d-", PURPLE)]


def draw_heads(part: Part, figure: Figure) -> None:
    figure.set_size_inches(10, 7.5)
    panels = figure.subplots(3, 2).flatten()
    for axes, (span, scores) in zip(panels, part["scores"].items(), strict=False):
        head_map(axes, scores, span.capitalize(), part["contextual"] if span == "relevant" else ())
    for axes, name in zip(panels[4:], ("right", "wrong"), strict=True):
        bars(
            axes,
            {span.replace(" dis", "\ndis"): one for span, one in part[name].items()},
            [BLUE, ORANGE, ORANGE, GREY],
        )
        axes.set_title(f"Contextual heads, {name} answers ({part[name]['sink']['rows']})")


def draw_reweight(part: Part, figure: Figure) -> None:
    figure.set_size_inches(10, 6)
    panels, settings = (
        figure.subplot_mosaic([["all", "all"], ["tau", "position"]], height_ratios=[2, 3]),
        part["settings"],
    )
    bars(
        panels["all"],
        {f"{name} ({one['accuracy']['rows']} rows)": one["accuracy"] for name, one in settings.items()},
        [GREY, BLUE, ORANGE, GREY, GREEN, PURPLE],
    )
    panels["all"].set_title("Accuracy")
    _by_heads(panels["tau"], part["sweep"], "tau")
    panels["tau"].set_xscale("log")
    taus = sorted({one["tau"] for one in part["sweep"]})
    panels["tau"].set_xticks(taus, [f"{tau:g}" for tau in taus])
    panels["tau"].minorticks_off()
    for (name, one), style in zip(settings.items(), [("x--", GREY), *_STYLES[:2]], strict=False):
        curve(panels["position"], part["positions"], one["by_position"], *style, name)
    panels["position"].set(
        title="By the gold passage's position", xlabel="position", xticks=part["positions"], ylim=(0, 1)
    )
    panels["position"].legend()


def draw_directions(part: Part, figure: Figure) -> None:
    figure.set_size_inches(10, 4)
    attention, accuracy = figure.subplots(1, 2)
    alphas = [one["alpha"] for one in part["attention"]]
    lines = {
        "relevant": (*_STYLES[0], "relevant"),
        "irrelevant": (*_STYLES[1], "irrelevant"),
        "sink": ("x-", GREY, "sink"),
        "asked": ("^:", GREEN, "relevant, before the reply"),
        "control": ("d:", PURPLE, "the same, wrong question"),
    }
    for key, style in lines.items():
        curve(attention, alphas, [one[key] for one in part["attention"]], *style)
    attention.set(title="The heads' attention", xlabel="alpha", ylim=(0, 1))
    attention.legend()
    counts = {one["heads"] for one in part["sweep"]}
    _by_heads(
        accuracy,
        [
            one | {"heads": count}
            for one in part["sweep"]
            for count in counts
            if count == one["heads"] or not one["alpha"]
        ],
        "alpha",
    )


def _by_heads(axes: Axes, sweep: list[Part], key: str) -> None:
    for count, style in zip(sorted({one["heads"] for one in sweep}), cycle(_STYLES)):
        own = sorted((one for one in sweep if one["heads"] == count), key=lambda one: one[key])
        curve(axes, [one[key] for one in own], [one["accuracy"] for one in own], *style, f"{count} heads")
    axes.set(title=f"Accuracy ({sweep[0]['accuracy']['rows']} rows)", xlabel=key, ylim=(0, 1))
    axes.legend()


def draw_helmet(part: Part, figure: Figure) -> None:
    figure.set_size_inches(10, 1.6 + 0.6 * len(part["tasks"]))
    axes, tasks = figure.subplots(), part["tasks"]
    for at, (name, (style, colour)) in enumerate(zip(tasks[0]["changes"], _STYLES, strict=False)):
        value, low, high = (
            100 * np.array([one["changes"][name][key] for one in tasks]) for key in ("value", "low", "high")
        )
        places = np.arange(len(tasks)) + 0.18 * (at - 1.5)
        axes.errorbar(value, places, xerr=[value - low, high - value], fmt=style[0], color=colour, label=name)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(tasks)), [printable(one["task"][:40]) for one in tasks])
    axes.set(
        title=f"At {part['tokens']:,} tokens",
        xlabel="points against the baseline",
        ylim=(len(tasks) - 0.5, -0.5),
    )
    figure.legend(loc="outside lower center", ncols=4)
