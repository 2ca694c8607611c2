"""The --ray and --workers options."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from headtrace.cli.options import absolute_name, load_model
from headtrace.errors import InputError
from headtrace.jobs.parallel import Cluster

if TYPE_CHECKING:
    from headtrace.backends.protocols import LanguageModel

Ray = Annotated[
    str | None, Option(help="Run on Ray Data. With no address, Ray is started here.", metavar="[ADDRESS]")
]
Workers = Annotated[int | None, Option(min=1, help="For --ray. One for each GPU, or every four cores.")]


class RayCommand(TyperCommand):
    """Lets --ray stand without its address, which typer has no way to say."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def is_bare(at: int) -> bool:
            following = args[at + 1] if at + 1 < len(args) else "-"
            is_address = following in ("local", "auto") or (":" in following and not Path(following).exists())
            return args[at] == "--ray" and (following.startswith("-") or not is_address)

        return super().parse_args(ctx, ["--ray=local" if is_bare(at) else arg for at, arg in enumerate(args)])


def cluster_of(ray: str | None, workers: int | None) -> Cluster | None:
    """Where --ray and --workers send the work, or None to keep it in this process."""
    if workers and not ray:
        raise InputError("--workers is for Ray. Add --ray, or leave it out.")
    return Cluster(ray, workers) if ray else None


def working_on(
    cluster: Cluster | None,
    model: "LanguageModel",
    device: str,
    device_map: str | None = None,
    quantize: str | None = None,
) -> AbstractContextManager[None]:
    """Within this, per-row work goes to the cluster, whose workers load the same model."""
    from headtrace.backends.llamacpp.model import is_gguf
    from headtrace.jobs.cluster import on_cluster

    dtype = "auto" if is_gguf(model.name) else model.precision
    load = partial(load_model, absolute_name(model.name), device, dtype, device_map, quantize)
    return on_cluster(cluster, model, load)
