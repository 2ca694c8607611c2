"""Run the study's parts, and write its folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from headtrace.studies.atlas import Bench, ablation, heads, needle, probe, roles, transfer, vectors
from headtrace.studies.atlas.sections import report_of
from headtrace.studies.report import Report, check_same_run, setting_of, write_report, write_results

PARTS: dict[str, Callable[[Bench], Any]] = {
    part.__name__: part for part in (heads, roles, ablation, transfer, vectors, needle, probe)
}


def run_study(bench: Bench, folder: Path, only: Sequence[str]) -> Report:
    """results.json is written after each part, since a whole run is long."""
    setting = setting_of("atlas", bench.model, bench.material, limit=bench.limit, notes=bench.material.notes)
    check_same_run(folder, setting)
    for name in (name for name in PARTS if name in only):
        results = write_results(folder, setting, {name: PARTS[name](bench)}, list(PARTS))
    return write_report(folder, report_of(results))
