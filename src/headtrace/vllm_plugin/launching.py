"""Start vLLM with the plug-in, as a child that only this process can talk to."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import httpx

from headtrace.errors import InputError, ModelError, needs_extra
from headtrace.vllm_plugin.wire import FLAGS, NAME

# What `vllm serve` runs. That command itself fails in a build whose distribution has another name.
_PROGRAM = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry", "--model"]
_OURS = ("--host", "--port", "--uds", "--api-key", "--worker-cls", "--kv-transfer-config")
_STOPPING_SECONDS = 30


class Launched(NamedTuple):
    """A vLLM that is ready. `group` is the id of its process group."""

    url: str
    key: str
    group: int


def check_arguments(arguments: Sequence[str]) -> None:
    """Fail before anything slow is loaded."""
    if not arguments or arguments[0].startswith("-"):
        raise InputError('--vllm must begin with a model, as in --vllm "Qwen/Qwen3-8B --max-model-len 8192".')
    if taken := [name for word in arguments if (name := word.split("=")[0].replace("_", "-")) in _OURS]:
        raise InputError(f"headtrace sets vLLM's {taken[0]} itself. Leave it out, or start vLLM on your own.")
    if find_spec("vllm") is None:
        with needs_extra("vllm", "--vllm"):
            import_module("vllm")


@contextmanager
def launched(arguments: Sequence[str], with_plugin: bool = True) -> Iterator[Launched]:
    """`arguments` are those of `vllm serve`. Its log goes to our standard error."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, key = free.getsockname()[1], secrets.token_hex(16)
    command = [*_PROGRAM, *arguments, "--host", "127.0.0.1", "--port", str(port), *FLAGS * with_plugin]
    plugins = ",".join(filter(None, [os.environ.get("VLLM_PLUGINS"), NAME * with_plugin]))
    defaults: Mapping[str, str] = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    environment = {**defaults, **os.environ, "VLLM_PLUGINS": plugins, "VLLM_API_KEY": key}
    # In a group of its own, Ctrl-C does not stop it before our running requests are over.
    child = subprocess.Popen(command, env=environment, stdout=2, start_new_session=True)
    try:
        while not _is_ready(url := f"http://127.0.0.1:{port}"):
            if child.poll() is not None:
                raise ModelError(f"vLLM ended with status {child.returncode}. Its log above has the cause.")
            time.sleep(0.25)
        yield Launched(url, key, child.pid)
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_STOPPING_SECONDS)
        with suppress(ProcessLookupError):  # its engine and worker, if they outlived it
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _is_ready(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False
