"""headtrace calibrate"""

import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from headtrace.cli import options
from headtrace.cli.cluster import Ray, Workers, cluster_of, working_on
from headtrace.cli.console import progress_display
from headtrace.cli.own_labels import FalseAlarms, TuneChecker, show_learned
from headtrace.defaults import DEFAULT_CHECKER, DEFAULT_SCENES, ENGLISH_CHECKER
from headtrace.errors import InputError, ModelError, first_line
from headtrace.logs.columns import parse_columns
from headtrace.results import printable

if TYPE_CHECKING:
    from headtrace.backends.protocols import LanguageModel
    from headtrace.datasets.rows import LabelledRow
    from headtrace.heads import Head
    from headtrace.jobs.runner import Progress
    from headtrace.judge.checker import CheckerSource
    from headtrace.profiles.profile import Summary
    from headtrace.prompts.prompt_format import PromptFormat

_FOR_A_PROBE = 500  # labelled answers, from which a profile without a claim probe gets one


def calibrate(
    name: options.ModelArgument = None,
    data: Annotated[
        list[Path] | None,
        Option(help="Learn from your own labelled rows. Can be repeated.", metavar="ROWS"),
    ] = None,
    column: options.Column = None,
    split: options.Split = "all",
    limit: Annotated[
        int | None, Option(min=1, help="Take at most this many rows of each kind from --data.")
    ] = None,
    scenes: Annotated[int, Option(help="How many built-in sets of documents to read.")] = DEFAULT_SCENES,
    quick: Annotated[
        bool, Option("--quick", help="Make the small profile that a first call makes, from 20,000 tokens.")
    ] = False,
    out: Annotated[Path | None, Option(help="Write here instead of in the cache.", metavar="FOLDER")] = None,
    only: Annotated[
        Literal["probes", "dial", "claims"] | None,
        Option(help="Fit just the origin probes, the trust dial or the claim probe of a profile."),
    ] = None,
    method: Annotated[
        Literal["attention", "lrp"],
        Option(help="lrp uses only the heads that relevance finds. See the patent notice in docs/atlas.md."),
    ] = "attention",
    false_alarms: FalseAlarms = None,
    tune_checker: TuneChecker = None,
    checker: options.Checker = DEFAULT_CHECKER,
    template: options.Template = None,
    model: options.SameModel = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    device_map: options.DeviceMap = None,
    quantize: options.Quantize = None,
    ray: Ray = None,
    workers: Workers = None,
) -> None:
    """Find a model's heads, fit its probes and write its profile. An interrupted run resumes."""
    chosen = options.one_model(name, model)
    if quick and (only or data or scenes != DEFAULT_SCENES or method == "lrp"):
        raise InputError("--quick chooses its own rows. Leave out --only, --data, --scenes and --method.")
    if only in ("probes", "dial") and (data or scenes != DEFAULT_SCENES or method == "lrp"):
        raise InputError(
            f"--only {only} keeps the profile's heads, and reads built-in rows only. "
            "Leave out --data, --scenes and --method."
        )
    from headtrace.datasets.claim_loading import has_claim_labels, load_claim_rows
    from headtrace.datasets.origin_loading import load_origin_rows
    from headtrace.training.support.calibration import check_trainable, with_claim_probe, with_own_labels

    columns, of_claims = parse_columns(column or ()), list(filter(has_claim_labels, data or ()))
    of_spans = [path for path in data or () if path not in of_claims]
    if only == "claims" and (of_spans or method == "lrp"):
        raise InputError(
            "--only claims keeps the profile's heads. Leave out --method, and --data that labels no claims."
        )
    rows = load_origin_rows(of_spans, split=split, limit=limit, columns=columns) if of_spans else []
    claims = load_claim_rows(of_claims, split=split, limit=limit, columns=columns) if of_claims else []
    check_trainable(claims)
    if (false_alarms is not None or tune_checker) and not claims:
        raise InputError("--false-alarms and --tune-checker need --data that labels claims. Add that.")
    if tune_checker and (tune_checker.suffix != ".safetensors" or tune_checker.exists()):
        raise InputError(f"Cannot write {tune_checker}. Give the name of a new .safetensors file.")
    if tune_checker and (false_alarms is not None or of_spans or out):
        raise InputError(
            "--tune-checker writes only its own file. Leave out --out, --false-alarms and spans."
        )

    from headtrace.backends.engines import backend_for
    from headtrace.profiles.finding import NoProfileError, profile_to_update
    from headtrace.profiles.folders import warn_if_weak
    from headtrace.prompts.prompt_format import PromptFormat
    from headtrace.training.fitted_rows import noting_fitted
    from headtrace.training.keeping import install, keep, writable_folder
    from headtrace.training.origin.calibration import full_profile, scenes_of, with_dial, with_refitted_probes
    from headtrace.training.quick import quick_profile

    options.quiet_transformers()  # for the entailment model
    loaded = options.load_model(chosen, device, dtype, device_map, quantize)
    prompt_format = PromptFormat(loaded.tokenizer, template=options.template_text(template))
    own_folder = writable_folder(loaded, prompt_format, out)
    checkers = _loaded_checkers(loaded, checker) if claims or only == "claims" else None
    if tune_checker:
        _tune(
            loaded,
            prompt_format,
            claims,
            ENGLISH_CHECKER if checker == DEFAULT_CHECKER else checker,
            tune_checker,
        )
        return
    # Labelled claims say nothing of heads, so they alone leave a model's profile as it is.
    if claims and not (only or of_spans or method == "lrp" or scenes != DEFAULT_SCENES):
        with suppress(NoProfileError):
            profile_to_update(loaded, prompt_format, out)
            only = "claims"
    learned = None
    with (
        working_on(cluster_of(ray, workers), loaded, device, device_map, quantize),
        progress_display() as progress,
    ):
        if quick:
            profile = quick_profile(loaded, prompt_format, progress)
        elif only:
            profile = profile_to_update(loaded, prompt_format, out)
        else:
            among = partial(_relevant_heads, loaded, scenes, progress) if method == "lrp" else None
            profile = full_profile(loaded, prompt_format, scenes, rows, progress, among)
        needs_probe = len(claims) >= _FOR_A_PROBE and "claims" not in profile.arrays and false_alarms is None
        if only == "probes":
            profile = with_refitted_probes(loaded, prompt_format, profile, progress)
        elif checkers and (needs_probe or not claims):
            profile = with_claim_probe(loaded, prompt_format, profile, claims, scenes, checkers, progress)
        elif checkers:
            backend = backend_for(loaded, prompt_format)
            profile, learned = with_own_labels(backend, profile, claims, checkers, false_alarms, progress)
            show_learned(learned)
        if learned and only and not (learned.is_better or learned.trade_off or out):
            return
        profile = noting_fitted(profile, [*rows, *claims])
        if only == "dial":
            profile = with_dial(loaded, prompt_format, profile, scenes_of(profile), progress)
        # The dial changes no verdict, and labels have been held out already.
        if only == "dial" or (only and learned):
            folder, account = install(profile, own_folder)
        else:
            folder, account = keep(loaded, prompt_format, profile, out, progress)

    if not (only and learned):
        _show(profile.summary)
    for line in ("", *account, f"Profile: {folder}"):
        Console(highlight=False).print(Text(printable(line)), soft_wrap=True)
    warn_if_weak(profile.summary, folder)


def _show(summary: "Summary") -> None:
    header = "On held-out rows", "Rows", "headtrace (95% interval)", "String search"
    table = Table(*header, box=None, pad_edge=False)
    for measure, score in summary.held_out.items():
        table.add_row(measure, str(score.rows), str(score), f"{score.baseline:.3f}")
    console = Console(highlight=False)
    console.print(table)
    console.print(f"\nRetrieval heads:  {' '.join(summary.retrieval_heads[:8])}")
    console.print(f"Contextual heads: {' '.join(summary.contextual_heads[:8])}")
    if dial := summary.dial:
        heads = " ".join(dial.heads)
        console.print(f"Dial:             {heads}; memory overrules from {dial.confidence_from}")
    if summary.claims and summary.claims.rows:
        sets = ", ".join(f"{name} {count}" for name, count in summary.claims.rows.items())
        console.print(Text(printable(f"Claim probe:      fitted on these answers: {sets}")))


def _tune(
    model: "LanguageModel", prompt_format: "PromptFormat", rows: "list[LabelledRow]", start: str, file: Path
) -> None:
    from headtrace.backends.engines import backend_for
    from headtrace.profiles.finding import find_profile
    from headtrace.training.support.calibration import tune_checker

    backend, profile = backend_for(model, prompt_format), find_profile(model, prompt_format)
    with progress_display() as progress:
        learned = tune_checker(backend, profile, rows, start, file, progress)
    show_learned(learned)
    if learned.is_better:
        print(printable(f"Use them with: --checker {shlex.quote(str(file))}"))


def _loaded_checkers(model: "LanguageModel", name: str) -> "CheckerSource":
    """Fail before the long work. This command has no --no-check to suggest."""
    from headtrace.encoders import checkers_for
    from headtrace.training.stored_checker import stored_checkers

    checkers = stored_checkers(checkers_for(model, name))
    try:
        checkers(True)
    except ModelError as error:
        raise ModelError(f"{first_line(error)}\nName one that loads with --checker.") from error
    return checkers


def _relevant_heads(model: "LanguageModel", scenes: int, progress: "Progress") -> "set[Head]":
    from headtrace.studies.atlas import prepare, score_heads

    found = score_heads(
        prepare(options.in_transformers(model, "--method lrp"), limit=scenes, progress=progress)
    )
    return {*found.best("retrieval"), *found.best("task"), *found.best("in-context")}
