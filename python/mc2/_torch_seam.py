"""The one place where the core hands a call over to the PyTorch layer.

The core imports neither PyTorch, which is optional and takes seconds to load, nor `mc2.torch`,
which is built on the core. But a program may pass tensors that need gradients without ever naming
`mc2.torch`. So the core states what it needs as `TorchLayer`, and the first use of `layer` loads
the module that implements it. Write `_torch_seam.layer` at each use, because importing that name
would load PyTorch at once.
"""

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

#: Takes this rank's bytes, and returns those of all ranks in rank order.
AllGather = Callable[[bytes], bytes]


class TorchLayer(Protocol):
    """Its matmuls take tensors and the name of a communicator, and have gradients."""

    def matmul(self, x: Any, w: Any, bias: Any, residual: Any, shared_by: None, /) -> Any: ...

    def matmul_all_reduce(self, x: Any, w: Any, bias: Any, residual: Any, comm: str, /) -> Any: ...

    def matmul_reduce_scatter(
        self, x: Any, w: Any, bias: Any, residual: Any, comm: str, /
    ) -> Any: ...

    def all_gather_matmul(
        self, x: Any, w: Any, bias: Any, residual: Any, comm: str, /
    ) -> tuple[Any, Any]: ...

    def run_without_gradient(
        self, name: str, function: Callable[..., Any], /, *arguments: Any
    ) -> Any:
        """Calls `function` so that a backward pass through its results raises."""

    def rendezvous_through(self, process_group: Any, /) -> tuple[AllGather, int, int]:
        """Returns an all-gather over the group, this process's rank in it, and its size."""


def is_tracked(*arguments: Any) -> bool:
    """Whether PyTorch's autograd or compiler must see a call with these arguments.

    Every op asks this, so it loads nothing: a program that has not imported PyTorch has no tensors.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_compiling() or torch.autograd.forward_ad._current_level >= 0:
        return True
    if torch.is_grad_enabled():
        for argument in arguments:  # A generator would take as long as a small op.
            if getattr(argument, "requires_grad", False):
                return True
    return False


def needs_custom_op(*operands: Any) -> bool:
    """Whether a matmul is one for `layer`, which takes only tensors."""
    return is_tracked(*operands) and all(
        each is None or isinstance(each, sys.modules["torch"].Tensor) for each in operands
    )


if TYPE_CHECKING:
    layer: TorchLayer
else:

    def __getattr__(name: str) -> TorchLayer:
        # Dynamo cannot trace `import_module`, so a function would break the graph of a program
        # whose first call is compiled. It reads a module's attribute without tracing.
        if name != "layer":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        global layer
        layer = importlib.import_module("mc2.torch._for_core")
        return layer
