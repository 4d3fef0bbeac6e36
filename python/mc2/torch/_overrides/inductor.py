"""Refuses Inductor's code for CUDA, whose kernels never reach the dispatcher.

It is refused when it runs, since its trace may be older than `invariant()`.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._errors import NotSupportedError
from .._import_hooks import when_imported
from .dtensor.patches import is_backward


def refuse_cuda_code_while(is_in_force: Callable[[], bool]) -> None:
    def guard(module: ModuleType) -> None:
        run = module.CompiledFxGraph.__call__

        @functools.wraps(run)
        def run_unless_refused(graph: Any, *arguments: Any, **named: Any) -> Any:
            if is_in_force() and "cuda" in graph.device_types and not is_backward():
                raise NotSupportedError(
                    "Inductor has compiled this call, but invariant() does not cover "
                    "torch.compile on CUDA tensors; run the model as it is, and give `generate` "
                    "disable_compile=True"
                )
            return run(graph, *arguments, **named)

        module.CompiledFxGraph.__call__ = run_unless_refused

    when_imported("torch._inductor.output_code", guard)
