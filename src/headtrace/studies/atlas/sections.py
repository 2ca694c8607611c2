"""The words and tables of the report, from results.json alone."""

from headtrace.studies.atlas import figures
from headtrace.studies.drawing import Part
from headtrace.studies.report import Builders, Report, Results, Section, Table
from headtrace.studies.scores import shown

_LISTED = 8


def report_of(results: Results) -> Report:
    """The report on whichever parts `results` has."""
    introduction = [
        "Heads and settings are chosen on development rows. Figures are in points, on other rows, with 95% "
        "intervals. Recall is the share of the reference's words in the reply's first line.",
        *results["data"]["notes"],
    ]
    builders: Builders = {
        "heads": _heads,
        "roles": _roles,
        "ablation": _ablation,
        "transfer": _transfer,
        "vectors": _vectors,
        "needle": _needle,
        "probe": _probe,
    }
    return Report(f"Atlas of in-context learning: {results['model']}", introduction, results, builders)


def _heads(part: Part) -> Section:
    text = (
        f"AttnLRP relevance for the first answer token, on {part['rows']['counterfactual']} answers read "
        f"from a counterfactual passage and {part['rows']['closed-book']} given with none. Dots mark the "
        "chosen heads."
    )
    if part["forced"]:
        text += f" Too few {' or '.join(part['forced'])} replies were right, so given answers were explained."
    leaning = sum(part["scores"]["parametric"][head] > 0 for head in part["parametric"])
    text += f" {leaning} of the {len(part['parametric'])} parametric heads matter more without a passage."
    rows = [[kind, len(part[kind]), " ".join(part[kind][:_LISTED])] for kind in part["scores"]]
    table = Table(("Kind", "Heads", "The leading ones"), rows)
    return Section("The map of heads", text, table, figures.draw_heads)


def _roles(part: Part) -> Section:
    text = (
        "How many of the leading heads are task or retrieval heads, and the layers in which each kind lies. "
        "Parametric heads are a control. Chance is for any heads, and then for any heads of the same layers. "
        "The intervals are over heads."
    )
    rows = [
        [
            f"Task or retrieval heads among the top {entry['heads']} {entry['kind']}",
            shown(entry["share"]),
            f"{100 * entry['chance']:.1f}, {100 * entry['same_layers']:.1f}",
        ]
        for entry in part["overlap"]
    ]
    for kind, depth in part["depth"].items():
        mean = "{value:.1f} ({low:.1f} to {high:.1f})".format(**depth["mean_layer"])
        rows.append([f"Mean layer of the {kind} heads", mean, f"{depth['chance']:.1f}"])
    table = Table(("Measure", "Found", "Chance"), rows)
    return Section("The roles of in-context heads", text, table, figures.draw_roles)


def _removals(entries: list[Part]) -> Table:
    rows = []
    for entry in entries:
        intact = entry["intact"]
        rows.append([f"{entry['condition']} ({intact['rows']})", "none", shown(intact), "", ""])
        for kind, scores in entry["removed"].items():
            changes = shown(scores["change"], True), shown(scores["against_random"], True)
            rows.append(["", kind, shown(scores["recall"]), *changes])
        rows += [["", f"draw {at}", shown(draw), "", ""] for at, draw in enumerate(entry["random_draws"], 1)]
    return Table(("Condition (rows)", "Removed", "Recall", "Change", "Against random"), rows)


def _ablation(entries: list[Part]) -> Section:
    text = (
        f"The table has recall without {entries[0]['heads']} heads of each kind; the curves have fewer rows. "
        "Random heads are three draws, each on a third of the rows. Differences are paired."
    )
    return Section("Removing heads", text, _removals(entries), figures.draw_ablation)


def _transfer(entries: list[Part]) -> Section:
    text = f"The same {entries[0]['heads']} heads of each kind, removed on another set of questions."
    return Section("On other questions", text, _removals(entries), figures.draw_transfer)


def _contests(entries: list[Part]) -> Table:
    rows = []
    for entry in entries:
        name = f"{entry['name']} ({entry['chosen']['rows']})"
        heads = f"{len(entry['heads'])} chosen, at {entry['scale']:g}"
        rows.append([name, heads, shown(entry["chosen"]), shown(entry["against_random"], True)])
        rows += [["", "random", shown(entry["random"]), ""], ["", "none", shown(entry["unedited"]), ""]]
    return Table(("Edit (rows)", "Heads", "Recall", "Against random"), rows)


def _vectors(entries: list[Part]) -> Section:
    text = (
        "A task vector should make the model answer a question that its prompt lacks. A parametric vector "
        "should make it give another subject's answer. Only facts that the model knows are used."
    )
    return Section("Function vectors", text, _contests(entries), figures.draw_contests)


def _needle(entries: list[Part]) -> Section:
    text = "Raising the retrieval heads' scores on a title in a biography should make the model copy it."
    return Section("Copying a chosen span", text, _contests(entries), figures.draw_contests)


def _probe(part: Part) -> Section:
    text = (
        f"A linear model on {len(part['heads'])} retrieval heads tells the passage's answer from memory's. "
        f"It is fitted on {part['fitted_on']} prompts and tested on {part['rows']}: those with both answers "
        f"among their {part.get('likeliest', 10)} likeliest tokens. The answer is sought within the passage."
    )
    found, given = part.get("localisation", {}), part.get("when_given", {})
    if found and (explained := found["attnlrp"]["rows"]) < part["rows"]:
        text += f" AttnLRP was run on {explained} of the prompts."
    scores = {
        "AUC": part.get("auc"),
        "AUC on raw features, as in the paper": part.get("auc_uncentred"),
        "AUC of the model's own probability": part.get("auc_of_logit"),
        "Accuracy at the held-out threshold": part.get("accuracy"),
        "Located by weighted attention": found.get("attention"),
        "Located by AttnLRP": found.get("attnlrp"),
        "Located by chance": found.get("chance"),
        "AUC where the model gives the passage's answer": given.get("auc"),
        "Located there by weighted attention": given.get("attention"),
        "In the picture, among points of their own kind": part.get("separation", {}).get("found"),
        "The same, with the kinds shuffled": part.get("separation", {}).get("shuffled"),
    }
    table = Table(("Measure", "Points"), [[name, shown(score)] for name, score in scores.items()])
    return Section("Context or memory", text, table, figures.draw_probe)
