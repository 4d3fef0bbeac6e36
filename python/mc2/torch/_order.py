"""The order of summation that `invariant()` has selected for matmuls."""

from typing import Any

from torch import Tensor

from .._errors import NotSupportedError
from .._matmuls import MATMUL, in_order
from .._orders import Order
from ._frozen import HALVES, packed_or_live


class _TensorCoreLayer:
    """The order for tensor cores holds while it has users."""

    users = 0

    def acquire(self) -> None:
        self.users += 1

    def release(self) -> None:
        self.users -= 1


tensor_core_layer = _TensorCoreLayer()


def order_for(x: Tensor) -> Order:
    """f32 has only the default order."""
    return "tensor_cores" if tensor_core_layer.users and x.dtype in HALVES else None


def matmul_in_order(x: Tensor, w: Tensor, *terms: Any, is_transposed: bool = False) -> Any:
    order = order_for(x)
    return in_order(MATMUL, order)(None, x, packed_or_live(w, is_transposed, order), *terms)


def require_default_order(subject: str) -> None:
    if tensor_core_layer.users:
        raise NotSupportedError(
            f"invariant(order='tensor_cores') is open, but {subject} has only the default order"
        )
