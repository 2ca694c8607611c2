"""One figure for each part, drawn from its section of results.json alone."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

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
    curve,
    head_map,
    layer_ticks,
    row_of,
)

_STYLES = {
    "in-context": ("o-", BLUE),
    "parametric": ("s-", ORANGE),
    "AWR": ("^-", GREEN),
    "random": ("x--", GREY),
}
_ROLES = {
    "task": GREEN,
    "both": GREY,
    "retrieval": PURPLE,
    "neither": PALE,
    "too early for either": "#eceef1",
}
_NAMED_TOKENS = 5


def draw_heads(part: Part, figure: Figure) -> None:
    """A map of each kind of head, above one prompt's relevance by token."""
    figure.set_size_inches(10, 8)
    panels = figure.subplot_mosaic([["in-context", "AWR"], ["task", "retrieval"], ["example", "example"]])
    titles = {
        "in-context": "In-context (blue) and parametric (red)",
        "AWR": "Attention-weight baseline (AWR)",
        "task": "Task: relevance on the question",
        "retrieval": "Retrieval: relevance on the answer",
    }
    for kind, title in titles.items():
        both = kind == "in-context"
        head_map(panels[kind], part["scores"][kind], title, part[kind] + part["parametric"] * both, both)
    _draw_example(part["example"], panels["example"])


def _draw_example(example: Part, axes: Axes) -> None:
    relevance = np.array(example["relevance"], dtype=float)
    axes.bar(range(len(relevance)), relevance, 1, color=np.where(relevance > 0, BLUE, ORANGE))
    named: list[int] = []
    for at in np.argsort(-relevance)[:_NAMED_TOKENS].tolist():
        if all(abs(at - other) > len(relevance) / 40 for other in named):
            named.append(at)
            label = repr(example["tokens"][at])
            axes.annotate(label, (at, relevance[at]), ha="center", va="bottom", fontsize=8)
    title = f"One prompt's tokens: relevance for “{printable(example['answer'][:60])}”"
    axes.set(title=title, xlabel="token", ylabel="relevance")
    axes.margins(y=0.15)


def draw_roles(part: Part, figure: Figure) -> None:
    """The roles of the leading heads against chance, beside each kind's heads by layer."""
    figure.set_size_inches(10, 4.4)
    panels = figure.subplot_mosaic([["overlap", kind] for kind in part["depth"]])
    _draw_overlap(part["overlap"], panels["overlap"])
    for kind, depth in part["depth"].items():
        axes, colour = panels[kind], _ROLES[kind] if kind in _ROLES else _STYLES[kind][1]
        axes.bar(range(len(part["layers"])), depth["by_layer"], color=colour)
        axes.set(title=f"{kind.capitalize()} heads", ylabel="heads", xticks=[])
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    layer_ticks(axes, part["layers"])


def _draw_overlap(entries: list[Part], axes: Axes) -> None:
    at, below = range(len(entries)), np.zeros(len(entries))
    for role, colour in _ROLES.items():
        shares = [entry["roles"][role] / entry["heads"] for entry in entries]
        axes.bar(at, shares, 0.6, below, color=colour, label=role)
        below += shares
    chance = [entry["same_layers"] for entry in entries]
    axes.scatter(
        at, chance, marker="D", color="black", edgecolors="white", label="chance, in the same layers"
    )
    axes.set_xticks(at, [f"top {entry['heads']}\n{entry['kind']}" for entry in entries])
    axes.set(title="Task and retrieval heads among the leading heads", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3)


def draw_ablation(entries: list[Part], figure: Figure) -> None:
    """Recall against the number of heads removed, with a panel for each condition."""
    figure.set_size_inches(10, 3.6)
    for axes, entry in zip(row_of(figure, len(entries)), entries, strict=True):
        for kind, estimates in entry["curve"]["recall"].items():
            curve(axes, entry["curve"]["heads"], estimates, *_STYLES[kind], kind)
        title = f"{entry['condition']} ({estimates[0]['rows']} rows)"
        axes.set(title=title, xlabel="heads removed", ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].set_ylabel("recall")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def draw_transfer(entries: list[Part], figure: Figure) -> None:
    """Recall without each kind of head, with a panel for each condition."""
    figure.set_size_inches(10, 2.6)
    for axes, entry in zip(row_of(figure, len(entries)), entries, strict=True):
        removed = {f"without {kind}": scores["recall"] for kind, scores in entry["removed"].items()}
        colours = [PALE, *(_STYLES[kind][1] for kind in entry["removed"])]
        bars(axes, {"all heads": entry["intact"], **removed}, colours)
        axes.set(title=f"{entry['condition']} ({entry['intact']['rows']} rows)", xlabel="recall")


def draw_contests(entries: list[Part], figure: Figure) -> None:
    """Recall with the chosen heads edited, with random ones, and with none."""
    figure.set_size_inches(10, 2.2)
    for axes, entry in zip(row_of(figure, len(entries)), entries, strict=True):
        keys = {"chosen heads": "chosen", "random heads": "random", "no edit": "unedited"}
        bars(axes, {label: entry[key] for label, key in keys.items()}, [BLUE, GREY, PALE])
        axes.set(title=f"{entry['name']} ({entry['chosen']['rows']} rows)", xlabel="recall")


def draw_probe(part: Part, figure: Figure) -> None:
    """The ROC curve, the features in two dimensions, and how often the answer is located."""
    figure.set_size_inches(10, 3.4)
    if "roc" not in part:
        figure.text(0.5, 0.5, "Too few prompts have both answers among their likeliest tokens.", ha="center")
        return
    roc, picture, located = figure.subplots(1, 3)
    roc.plot(part["roc"]["false"], part["roc"]["true"], color=BLUE)
    roc.plot([0, 1], [0, 1], "--", color=GREY)
    title = f"ROC, AUC {part['auc']['value']:.3f}"
    roc.set(title=title, xlabel="memory taken for context", ylabel="context found")
    points, read = np.array(part["picture"]["points"]), np.array(part["picture"]["from_context"])
    picture.scatter(*points[read].T, s=12, color=BLUE, label="context")
    picture.scatter(*points[~read].T, s=14, color=ORANGE, marker="x", label="memory")
    picture.set(title=f"{part['picture']['method']} of the features", xticks=[], yticks=[])
    picture.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)
    keys = {"weighted\nattention": "attention", "AttnLRP": "attnlrp", "chance": "chance"}
    bars(located, {label: part["localisation"][key] for label, key in keys.items()}, [BLUE, GREEN, GREY])
    located.set_title("The top token is in the answer")
