"""What would make the trained weights depend on the split of the batch."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from ..._errors import InvalidArgumentError, InvalidTypeError, NotSupportedError


def require_trainable(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model is a {type(model).__name__}, but must be an nn.Module")
    for name, module in model.named_modules():
        where = f"{name or 'the model'} ({type(module).__name__})"
        if isinstance(module, nn.parallel.DistributedDataParallel):
            raise NotSupportedError(f"{where} would average the gradients; pass the model itself")
        if any(map(_is_compiled, (module, module.forward, module._compiled_call_impl))):
            raise NotSupportedError(f"{where} is compiled; train it in eager mode")
        if getattr(getattr(module, "config", None), "output_router_logits", False):
            raise NotSupportedError(
                f"{where} has a load-balancing loss, which mixes the samples of a batch; set "
                "output_router_logits to False in its config"
            )


def _is_compiled(function: object) -> bool:
    return hasattr(function, "_torchdynamo_orig_callable") and not hasattr(
        function, "_torchdynamo_disable"
    )


def require_own_parameters(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    own = set(model.parameters())
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None and parameter not in own:
                raise InvalidArgumentError(
                    f"the optimiser has a parameter of the shape {tuple(parameter.shape)} that is "
                    "not the model's, so its gradient is only this rank's; put all in one module"
                )


@contextlib.contextmanager
def keeping_buffers(model: nn.Module) -> Iterator[None]:
    """A buffer that a sample changes would carry it over to the later ones of its rank.

    One that is replaced by a larger one is taken for a table that has grown.
    """
    before = {name: (each, each._version) for name, each in model.named_buffers()}
    yield
    for name, now in model.named_buffers():
        old, version = before.get(name, (now, now._version))
        is_replaced = now is not old and now.shape == old.shape and not torch.equal(now, old)
        if is_replaced or old._version != version:
            raise NotSupportedError(
                f"a sample changed the buffer {name}, so the result would depend on which samples "
                "a rank has seen"
            )
