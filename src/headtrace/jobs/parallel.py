"""Run a worker over rows, here or on Ray Data. Either way its results come back in the rows' order."""

import logging
import os
import pickle
import site
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, TypeVar

from headtrace.errors import HeadtraceError, InputError, first_line, needs_extra

Row = TypeVar("Row")
Done = TypeVar("Done")
LOCAL = "local"
_FIRST_BLOCK, _LARGEST_BLOCK = 1, 16  # rows: a short job reaches every worker, and a long one has few blocks
_CORES_PER_WORKER = 4


@dataclass(frozen=True)
class Cluster:
    """Where Ray runs, and with how many workers."""

    address: str = LOCAL  # or that of a running cluster
    workers: int | None = None  # by default one for each GPU or, with none, for every four cores


def map_rows(
    make_worker: Callable[[], Callable[[Row], Done]], rows: Iterable[Row], cluster: Cluster | None = None
) -> Generator[Done]:
    """`make_worker` runs once in each process, and only if there is a row. For Ray, it must pickle."""
    waiting = iter(rows)
    for first in waiting:
        if cluster is None:
            yield from map(make_worker(), chain([first], waiting))
        else:
            yield from _on_ray(make_worker, chain([first], waiting), cluster)


class _Actor:
    def __init__(self, make_worker: bytes, home: str | None) -> None:
        if home is not None:
            os.environ["HOME"] = home
        try:
            self._work = pickle.loads(make_worker)()
        except HeadtraceError as error:
            # Raised here, it would reach the user inside Ray's own traceback.
            self._work = lambda _, error=error: error

    def __call__(self, batch: Any) -> Any:
        import pyarrow

        return pyarrow.table({"row": [pickle.dumps(self._done(row)) for row in batch["row"].to_pylist()]})

    def _done(self, row: bytes) -> Any:
        try:
            return self._work(pickle.loads(row))
        except HeadtraceError as error:  # as from a model that loads on first use
            return error


def _on_ray(make_worker: Callable[[], Any], rows: Iterator[Any], cluster: Cluster) -> Iterator[Any]:
    import pyarrow

    home = str(Path.home()) if cluster.address == LOCAL else None
    with connected(cluster.address) as ray:
        cores, gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
        workers = cluster.workers or gpus or max(1, cores // _CORES_PER_WORKER)
        if workers > min(cores, gpus or cores):
            raise InputError(f"The cluster has {cores} cores and {gpus} GPUs: too few for {workers} workers.")
        nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        # The most cores that let every worker fit on some node.
        each = max(
            size for size in range(1, _CORES_PER_WORKER + 1) if sum(own // size for own in nodes) >= workers
        )
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        # Blocks go to Ray's object store, which spills to disk, so this process holds few rows at a time.
        sizes = (min(_FIRST_BLOCK + number // 16, _LARGEST_BLOCK) for number in count())
        blocks = iter(lambda: list(map(pickle.dumps, islice(rows, next(sizes)))), [])
        stored = [ray.put(pyarrow.table({"row": block})) for block in blocks]
        done = ray.data.from_arrow_refs(stored).map_batches(
            _Actor,
            fn_constructor_args=(pickle.dumps(make_worker), home),
            compute=ray.data.ActorPoolStrategy(size=workers),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=1 if gpus else each,
            num_gpus=min(gpus, 1),
        )
        for batch in done.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, batch["row"].to_pylist()):
                if isinstance(result, HeadtraceError):
                    raise result
                yield result


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Give the `ray` module, connected to this address. A cluster that this starts ends with it."""
    if address == LOCAL:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system: listen on loopback
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with needs_extra("ray", "--ray"):
        import ray
        import ray.data
    if ray.is_initialized():  # by an outer use, which also ends it
        yield ray
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    with tempfile.TemporaryDirectory() as folder:
        try:
            if address == LOCAL:
                with _offline_home(Path(folder)):
                    ray.init(LOCAL, include_dashboard=False, **quiet)
            else:
                ray.init(address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise InputError(
                f"Cannot reach Ray at {address}: {first_line(error)}. Check the address."
            ) from error
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _offline_home(folder: Path) -> Iterator[None]:
    """A new cluster asks the clouds' metadata services where it is, unless its home has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())  # which is otherwise found from the home
    home = os.environ.get("HOME")
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = home or ""
        if home is None:
            del os.environ["HOME"]
