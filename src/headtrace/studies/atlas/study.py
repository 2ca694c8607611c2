"""Run the study's parts, and write its folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from headtrace.studies.atlas.bench import Bench
from headtrace.studies.atlas.copying import needle
from headtrace.studies.atlas.functions import vectors
from headtrace.studies.atlas.provenance import probe
from headtrace.studies.atlas.ranking import heads
from headtrace.studies.atlas.removal import ablation, transfer
from headtrace.studies.atlas.sections import introduction, sections
from headtrace.studies.report import Results, setting_of, write_report, write_results

PARTS: dict[str, Callable[[Bench], Any]] = {
    part.__name__: part for part in (heads, ablation, transfer, vectors, needle, probe)
}


def run_study(bench: Bench, folder: Path, only: Sequence[str]) -> Results:
    """results.json is written after each part, since a whole run is long."""
    setting = setting_of("atlas", bench.model, bench.material, limit=bench.limit, notes=bench.material.notes)
    for name in (name for name in PARTS if name in only):
        results = write_results(folder, setting, {name: PARTS[name](bench)}, list(PARTS))
    write_report(
        folder, f"Atlas of in-context learning: {bench.model.name}", introduction(results), sections(results)
    )
    return results
