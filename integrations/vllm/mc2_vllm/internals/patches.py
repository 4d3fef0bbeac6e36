"""The places where vLLM has no hook."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import refusals

#: The file in which the engine's processes tell the front end why they failed.
_NOTICES = "MC2_VLLM_NOTICES"


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the method that it replaces, and then its arguments."""

    def patch(wrapper: Callable[..., Any]) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def patched(*arguments: Any, **named: Any) -> Any:
            return wrapper(method, *arguments, **named)

        setattr(owner, name, patched)

    return patch


@functools.cache
def _keep_notices() -> Any:
    """The file goes with this process."""
    file = tempfile.NamedTemporaryFile(prefix="mc2-vllm-")  # noqa: SIM115
    os.environ[_NOTICES] = file.name
    return file


def leave_notice(text: str) -> None:
    if (path := Path(os.environ.get(_NOTICES, ""))).is_file():
        with path.open("a") as file:
            print(text, file=file)


@functools.cache
def patch_front_end() -> None:
    from vllm.config import VllmConfig
    from vllm.v1.engine.exceptions import EngineDeadError

    notices = Path(_keep_notices().name)

    @_around(VllmConfig, "try_verify_and_update_config")
    def refuse_first(verify: Any, config: Any) -> None:
        """vLLM would else fail on its own, or choose values that look like the user's."""
        if config.model_config is not None:
            refusals.require_supported_server(config)
            config.scheduler_config.async_scheduling = False
        verify(config)

    @_around(EngineDeadError, "__init__")
    def name_the_rank(initialize: Any, error: Any, *arguments: Any, **named: Any) -> None:
        told = notices.read_text().splitlines()[:1]
        initialize(error, *told, *arguments, **named)
        error.CLIENT_MESSAGE = " ".join([error.CLIENT_MESSAGE, *told])


@functools.cache
def patch_engine() -> None:
    from vllm.config import ModelConfig
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.executor.multiproc_executor import MultiprocExecutor

    # vLLM calls these as it ends, and they raise without an accelerator.
    vars(torch.accelerator).update(empty_cache=lambda: None, empty_host_cache=lambda: None)

    @_around(ModelConfig, "verify_with_parallel_config")
    def allow_any_ranks(*arguments: Any) -> None:
        """mc2 shares out heads unevenly, and refuses the other kinds of parallelism."""

    @_around(EngineCore, "collective_rpc")
    def forget_old_keys(call: Any, engine: Any, method: Any, *others: Any, **named: Any) -> Any:
        """Keys that the old weights made would mix the two models."""
        if method == "reload_weights" and not engine.reset_prefix_cache(True):
            raise RuntimeError("the weights stay as they are, since the cache is in use")
        return call(engine, method, *others, **named)

    @_around(Scheduler, "update_from_output")
    def fail_requests(update: Any, scheduler: Any, step: Any, output: Any, *others: Any) -> Any:
        """A worker has no way to fail one request, but the scheduler fails all in this set."""
        scheduler.encoder_cache_mismatch_reqs.update(getattr(output, "failed", ()))
        return update(scheduler, step, output, *others)

    @_around(MultiprocExecutor, "shutdown")
    def name_the_dead(shutdown: Any, executor: Any) -> None:
        if executor.is_failed and not getattr(executor, "shutting_down", False):
            for worker in executor.workers:
                worker.proc.join(0.02)  # Its pipes close just before it has a status.
                if worker.proc.exitcode is not None:
                    leave_notice(f"mc2: rank {worker.rank} died with status {worker.proc.exitcode}")
        shutdown(executor)
