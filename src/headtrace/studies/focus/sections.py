"""The words and tables of the report, from results.json alone."""

from statistics import fmean, pstdev

from headtrace.studies.drawing import Part
from headtrace.studies.focus import figures
from headtrace.studies.report import Report, Results, Section, Table
from headtrace.studies.scores import shown

_ACTING = {"answer": "the answer's rows", "question": "the rows from the question on", "all": "every row"}


def report_of(results: Results) -> Report:
    """The report on whichever parts `results` has."""
    data = results["data"]
    where = _ACTING[data["rows"]]
    learned = "questions from other files" if "training" in data else "development questions"
    introduction = [
        f"Each question has one gold passage among {data['passages']}. Heads and directions are learned on "
        f"{learned}, and edits act on {where}. Figures are in points, on held-out questions, with "
        "95% intervals; changes are paired.",
        *data["notes"],
    ]
    builders = {
        "heads": _heads,
        "sparsity": _sparsity,
        "reweight": _reweight,
        "directions": _directions,
        "control": _control,
        "helmet": _helmet,
        "alignment": _alignment,
    }
    return Report(f"Focus: {results['model']}", introduction, results, builders)


def _heads(part: Part) -> Section:
    control = part["control"]
    text = (
        f"Attention while the model answers. The table is for the {len(part['contextual'])} contextual heads "
        f"(dots), led by {' '.join(part['contextual'][:5])}. Under another row's question their attention on "
        f"the relevant passage changes by {shown(control['change'], True)}, "
        f"on {control['change']['rows']} rows."
    )
    header = [f"{name.capitalize()} answers ({part[name]['sink']['rows']})" for name in ("right", "wrong")]
    rows = [[span, shown(part["right"][span]), shown(part["wrong"][span])] for span in part["right"]]
    return Section("Contextual heads", text, Table(("Span", *header), rows), figures.draw_heads)


def _sparsity(part: Part) -> Section:
    count, measured = len(part["contextual"]), part["figures"]
    thirds = ", ".join(f"{heads} in the {name} third" for name, heads in part["by_third"].items())
    text = (
        f"Attention while the model answers {measured['notable']['relevant']['rows']} training questions. "
        f"Of its {len(part['scores']['relevant'])} heads, the {count} contextual ones lie {thirds} of the "
        "layers. The control is the attention on one distractor of the same style."
    )
    names = {
        "notable": "Heads that give it a tenth or more",
        "contextual": f"Its attention from the {count} contextual heads",
        **{name: f"Its attention from the {name} third" for name in part["by_third"]},
    }
    rows = [[name, *map(shown, measured[key].values())] for key, name in names.items()]
    header = ("Percent", "The relevant passage", "A distractor")
    return Section("Where contextual heads lie", text, Table(header, rows), figures.draw_sparsity)


def _reweight(part: Part) -> Section:
    text = f"In {part['heads']} heads, attention p on the gold passage becomes p to the power tau."
    rows = [
        [name, setting["accuracy"]["rows"], shown(setting["accuracy"]), shown(setting["change"], True)]
        for name, setting in part["settings"].items()
    ]
    header = ("Setting", "Rows", "Accuracy", "Change")
    return Section("Split softmax", text, Table(header, rows), figures.draw_reweight)


def _directions(part: Part) -> Section:
    chosen = part.get("best") or part["chosen"]  # earlier releases stored no best
    unclear = "" if chosen.get("is_clear", True) else ", though not clearly over 0"
    text = (
        f"Trained on {part['trained_on']} questions among passages of one style. Validation chose "
        f"{chosen['heads']} heads at alpha {chosen['alpha']:g}{unclear}. That changes accuracy by "
        f"{shown(chosen['change'], True)} from {shown(part['unedited'])}, "
        f"on {chosen['change']['rows']} rows. The table has the change in the heads' attention, "
        f"on {part['attention'][0]['sink']['rows']} rows."
    )
    keys = ("relevant_change", "sink_change", "asked_change", "control_change")
    shifted = [point for point in part["attention"] if point["alpha"]]
    rows = [[f"{point['alpha']:g}", *(shown(point[key], True) for key in keys)] for point in shifted]
    header = ("Alpha", "Relevant", "Sink", "Relevant, before the reply", "The same, wrong question")
    return Section("Focus directions", text, Table(header, rows), figures.draw_directions)


def _control(part: Part) -> Section:
    text = (
        f"Directions are trained alike on the contextual heads and on {len(part['random_heads'])} others, "
        f"drawn at random. The table has their changes in accuracy from {shown(part['unedited'])}, "
        f"on {part['unedited']['rows']} questions."
    )
    if ceilings := part.get("ceilings"):
        split, alone, lead = (shown(own, True) for own in ceilings.values())
        text += (
            f" Each is asked with its gold passage in {part['places']} of 5 places. Split softmax on that "
            f"passage changes accuracy by {split} and the passage alone by {alone}, a difference of {lead}."
        )
    keys = ("contextual", "random", "lead")
    rows = [[f"{point['alpha']:g}", *(shown(point[key], True) for key in keys)] for point in part["points"]]
    header = ("Alpha", "Contextual heads", "Random heads", "The first less the second")
    return Section("Directions on random heads", text, Table(header, rows), figures.draw_control)


def _helmet(part: Part) -> Section:
    tasks = part["tasks"]
    text = f"Long-context tasks within {part['tokens']:,} tokens. The figure has the intervals."
    if cut := [f"{task['cut']} of {task['task']}" for task in tasks if task["cut"]]:
        text += f" Rows whose own context or label did not all fit: {', '.join(cut)}."
    sharing = [task for task in tasks if task.get("contexts", task["rows"]) < task["rows"]]
    if counts := [f"{task['contexts']} in {task['task']}" for task in sharing]:
        text += f" Questions share contexts, of which there are {', '.join(counts)}."
    if given := [f"{shown(task['as_given'])} in {task['task']}" for task in tasks if "as_given" in task]:
        text += f" Leaving the passages in their given order scores {', '.join(given)}."
    rows = [
        [
            name,
            *(f"{100 * task['scores'][name]['value']:.1f}" for task in tasks),
            f"{100 * average:.1f}",
            shown(part.get("changes", {}).get(name), True),
        ]
        for name, average in part["average"].items()
    ]
    names = (f"{task['category']}: {task['task']} ({task['rows']})" for task in tasks)
    header = ("Setting", *names, "Average", "Change over all rows")
    return Section("HELMET", text, Table(header, rows), figures.draw_helmet)


def _alignment(part: Part) -> Section:
    models = part["models"]
    text = (
        f"Accuracy is on {models[0]['unedited']['rows']} rows. The sink's share is the contextual "
        "heads', at the prompt's last token. The poster reads a wide spread between tasks as poor alignment."
    )
    if part["lead"]:
        leads = zip(part["alphas"], part["lead"], strict=True)
        more = " and ".join(f"{shown(lead, True)} at alpha {alpha:g}" for alpha, lead in leads)
        text += f" The gain of {models[1]['model']} less that of {models[0]['model']} is {more}."
    rows = [["Accuracy", *(shown(model["unedited"]) for model in models)]]
    for at, alpha in enumerate(part["alphas"]):
        rows.append([f"Change at alpha {alpha:g}", *(shown(model["gains"][at], True) for model in models)])
    by_length = [{length["tokens"]: length for length in model["sink"]} for model in models]
    for tokens in sorted({tokens for own in by_length for tokens in own}):
        rows.append([f"Sink at {tokens:,} tokens", *(_sink(own.get(tokens)) for own in by_length)])
    header = ("Measure", *(model["model"] for model in models))
    return Section("Alignment", text, Table(header, rows), figures.draw_alignment)


def _sink(length: Part | None) -> str:
    if not length or not (shares := [100 * task["value"] for task in length["tasks"].values()]):
        return "–"
    return f"{fmean(shares):.1f}, spread {pstdev(shares):.1f} over {len(shares)} tasks"
