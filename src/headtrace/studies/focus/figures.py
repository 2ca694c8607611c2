"""One figure for each part, drawn from its section of results.json alone."""

from itertools import cycle
from operator import itemgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from headtrace.engine import Head
from headtrace.results import printable
from headtrace.studies.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PALE,
    PURPLE,
    Part,
    bars,
    bounds,
    curve,
    head_map,
    row_of,
)

_STYLES = [("o-", BLUE), ("s-", ORANGE), ("^-", GREEN), ("d-", PURPLE)]


def draw_heads(part: Part, figure: Figure) -> None:
    """A map of the heads for each span, above the contextual heads' shares for right and wrong answers."""
    figure.set_size_inches(10, 7.5)
    panels = figure.subplots(3, 2).flatten()
    for axes, (span, scores) in zip(panels, part["scores"].items(), strict=False):
        head_map(axes, scores, span.capitalize(), part["contextual"] if span == "relevant" else ())
    for axes, name in zip(panels[4:], ("right", "wrong"), strict=True):
        shares = {span.replace(" dis", "\ndis"): share for span, share in part[name].items()}
        bars(axes, shares, [BLUE, ORANGE, ORANGE, GREY])
        axes.set_title(f"Contextual heads, {name} answers ({part[name]['sink']['rows']})")


def draw_reweight(part: Part, figure: Figure) -> None:
    """Accuracy in each setting, by tau, and by the gold passage's position."""
    figure.set_size_inches(10, 6)
    panels = figure.subplot_mosaic([["all", "all"], ["tau", "position"]], height_ratios=[2, 3])
    (overall, by_tau, by_position), settings, positions = panels.values(), part["settings"], part["positions"]
    scores = {f"{name} ({own['accuracy']['rows']} rows)": own["accuracy"] for name, own in settings.items()}
    bars(overall, scores, [GREY, BLUE, ORANGE, GREY, GREEN, PURPLE])
    overall.set_title("Accuracy")
    _by_heads(by_tau, part["sweep"], "tau")
    by_tau.set_xscale("log")
    taus = sorted({point["tau"] for point in part["sweep"]})
    by_tau.set_xticks(taus, [f"{tau:g}" for tau in taus])
    by_tau.minorticks_off()
    for (name, setting), style in zip(settings.items(), [("x--", GREY), *_STYLES[:2]], strict=False):
        curve(by_position, positions, setting["by_position"], *style, name)
    by_position.set(title="By the gold passage's position", xlabel="position", xticks=positions, ylim=(0, 1))
    by_position.legend()


def draw_directions(part: Part, figure: Figure) -> None:
    """The heads' attention and the model's accuracy, each against alpha."""
    figure.set_size_inches(10, 4)
    attention, accuracy = figure.subplots(1, 2)
    alphas = [point["alpha"] for point in part["attention"]]
    lines = {
        "relevant": (*_STYLES[0], "relevant"),
        "irrelevant": (*_STYLES[1], "irrelevant"),
        "sink": ("x-", GREY, "sink"),
        "asked": ("^:", GREEN, "relevant, before the reply"),
        "control": ("d:", PURPLE, "the same, wrong question"),
    }
    for key, style in lines.items():
        curve(attention, alphas, [point[key] for point in part["attention"]], *style)
    attention.set(title="The heads' attention", xlabel="alpha", ylim=(0, 1))
    attention.legend()
    counts = {point["heads"] for point in part["sweep"]}
    # Alpha 0 is measured once, and lies on every curve.
    zero = [point | {"heads": count} for point in part["sweep"] if not point["alpha"] for count in counts]
    _by_heads(accuracy, zero + [point for point in part["sweep"] if point["alpha"]], "alpha")


def _by_heads(axes: Axes, sweep: list[Part], key: str) -> None:
    for count, style in zip(sorted({point["heads"] for point in sweep}), cycle(_STYLES)):
        points = sorted((point for point in sweep if point["heads"] == count), key=itemgetter(key))
        scores = [point["accuracy"] for point in points]
        curve(axes, [point[key] for point in points], scores, *style, f"{count} heads")
    axes.set(title=f"Accuracy ({sweep[0]['accuracy']['rows']} rows)", xlabel=key, ylim=(0, 1))
    axes.legend()


def draw_sparsity(part: Part, figure: Figure) -> None:
    """Every head's attention on the relevant passage and on one distractor: by rank, and by layer."""
    figure.set_size_inches(10, 4)
    by_rank, by_layer = figure.subplots(1, 2, sharey=True)
    names = sorted(part["scores"]["relevant"], key=part["scores"]["relevant"].get, reverse=True)
    relevant, distractor = (np.array([own[name] for name in names]) for own in part["scores"].values())
    ranks, layers = np.arange(1, len(names) + 1), np.array([Head.parse(name).layer for name in names])
    is_contextual = np.isin(names, part["contextual"])
    for axes, places in ((by_rank, ranks), (by_layer, layers)):
        axes.plot(places, distractor, "x", color=PALE, markersize=3, label="one distractor")
        axes.plot(places, relevant, ".", color=BLUE, markersize=4, label="the relevant passage")
        chosen = places[is_contextual], relevant[is_contextual]
        axes.plot(*chosen, "o", color=ORANGE, markersize=5, label="the same, contextual heads")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    by_rank.set(title="Each head's attention, by rank", xlabel="rank", ylim=(0, None))
    by_rank.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    by_rank.legend()
    by_layer.set(title="By layer", xlabel="layer")


def draw_control(part: Part, figure: Figure) -> None:
    """The change in accuracy at each alpha, on contextual heads and on random ones."""
    figure.set_size_inches(10, 2.4)
    axes, points = figure.subplots(), part["points"]
    series = {f"{key} heads": [point[key] for point in points] for key in ("contextual", "random")}
    _changes(axes, [f"alpha {point['alpha']:g}" for point in points], series)
    axes.set_title(f"Accuracy ({part['unedited']['rows']} rows)")
    figure.legend(loc="outside lower center", ncols=2)


def draw_helmet(part: Part, figure: Figure) -> None:
    """Each task's change from the baseline, in each setting."""
    figure.set_size_inches(10, 1.6 + 0.6 * len(part["tasks"]))
    axes, tasks = figure.subplots(), part["tasks"]
    series = {name: [task["changes"][name] for task in tasks] for name in tasks[0]["changes"]}
    _changes(axes, [printable(task["task"][:40]) for task in tasks], series)
    axes.set_title(f"At {part['tokens']:,} tokens")
    figure.legend(loc="outside lower center", ncols=5)


def draw_alignment(part: Part, figure: Figure) -> None:
    """Each model's gain from its directions, above its sink's share by task and length."""
    figure.set_size_inches(10, 6)
    above, below = figure.subfigures(2, squeeze=False, height_ratios=[2, 3])[:, 0]
    names = [printable(model["model"][-40:]) for model in part["models"]]
    gains = enumerate(part["alphas"])
    series = {f"alpha {alpha:g}": [model["gains"][at] for model in part["models"]] for at, alpha in gains}
    _changes(axes := above.subplots(), names, series)
    axes.set_title("Accuracy with directions")
    above.legend(loc="outside right upper")
    tasks = dict.fromkeys(task for model in part["models"] for own in model["sink"] for task in own["tasks"])
    styles = [(f"{mark}-", colour) for mark in "os^d" for colour in (BLUE, ORANGE, GREEN, PURPLE, GREY)]
    panels = row_of(below, len(names))
    for axes, name, model in zip(panels, names, part["models"], strict=True):
        for task, style in zip(tasks, cycle(styles)):
            if shares := {own["tokens"]: own["tasks"][task] for own in model["sink"] if task in own["tasks"]}:
                curve(axes, list(shares), list(shares.values()), *style, printable(task[:30]))
        axes.set(
            title=f"The sink in {name}", xlabel="tokens", xticks=[own["tokens"] for own in model["sink"]]
        )
    below.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _changes(axes: Axes, labels: list[str], series: dict[str, list[Part]]) -> None:
    """Paired changes with their intervals: a row for each label, and a marker for each series."""
    styles = cycle([*_STYLES, ("x--", GREY)])
    for at, ((name, changes), (style, colour)) in enumerate(zip(series.items(), styles, strict=False)):
        value, low, high = 100 * bounds(changes)
        places = np.arange(len(labels)) + 0.14 * (at - (len(series) - 1) / 2)
        axes.errorbar(value, places, xerr=[value - low, high - value], fmt=style[0], color=colour, label=name)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="points against the baseline", ylim=(len(labels) - 0.5, -0.5))
