"""The modules that run another `forward` within a sample. Its result has the same bits."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from ..._errors import NotSupportedError
from .._autograd.sample_pass import differentiates
from .._parallel.pairs import overriding
from .._parallel.sharded_experts import forward_as_if_sharded
from .._parallel.survey import is_experts
from . import derivatives

Forward = Callable[..., Any]


@functools.cache
def _is_rms_norm(kind: type[nn.Module]) -> bool:
    """Most of Hugging Face's models have a copy of Llama's."""
    code = getattr(kind.forward, "__code__", None)
    if code is None or "variance_epsilon" not in code.co_names or "transformers" not in sys.modules:
        return False
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    fields = ("co_code", "co_consts", "co_names")
    return all(
        getattr(code, each) == getattr(LlamaRMSNorm.forward.__code__, each) for each in fields
    )


def _rms_norm(module: Any, forward: Forward, hidden_states: Tensor) -> Any:
    def compute(x: Tensor, gamma: Tensor, beta: None) -> Any:
        with overriding([(module, {"_parameters": {"weight": gamma}})]):
            return forward(x)

    gamma = module._parameters.get("weight")
    if gamma is None or gamma.shape != hidden_states.shape[-1:]:
        return forward(hidden_states)
    if not differentiates(hidden_states, gamma):
        return forward(hidden_states)
    options = {"shape": gamma.shape, "epsilon": module.variance_epsilon, "centres": False}
    return derivatives.norm(compute, hidden_states, gamma, None, **options)


def _list_forwards(model: nn.Module) -> Iterator[tuple[nn.Module, Forward]]:
    for module in model.modules():
        forward = module.forward
        if _is_rms_norm(type(module)):  # type: ignore[arg-type]
            forward = functools.partial(_rms_norm, module, forward)
        elif is_experts(module):
            forward = forward_as_if_sharded(module)
        for gathering in vars(module).get("mc2_for_exact_gradients", ()):
            forward = functools.partial(gathering, forward)
        if forward != module.forward:
            yield module, functools.update_wrapper(forward, module.forward)


@contextlib.contextmanager
def exact_forwards(model: nn.Module) -> Iterator[None]:
    forwards = list(_list_forwards(model))
    with contextlib.ExitStack() as undo:
        for module, forward in forwards:
            if "forward" in vars(module):
                undo.callback(vars(module).update, forward=module.forward)
            else:
                undo.callback(vars(module).pop, "forward", None)
            vars(module)["forward"] = forward
        yield
        for module, forward in forwards:
            if vars(module).get("forward") is not forward:
                # This sample would have another gradient than it has as a later one.
                raise NotSupportedError(
                    f"the forward of a {type(module).__name__} was replaced within a sample, as "
                    "Hugging Face's model.train() does; call that before the sample begins"
                )
