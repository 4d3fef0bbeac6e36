"""The orders of summation that a caller can select."""

from typing import Literal

from ._errors import InvalidArgumentError

#: None is the default order.
Order = Literal["tensor_cores"] | None

#: In the order for tensor cores, ranks cut K at multiples of this.
TENSOR_CORE_BLOCK = 64


def require_order(order: object) -> None:
    if order is not None and order != "tensor_cores":
        raise InvalidArgumentError(f"order is {order!r}, but must be 'tensor_cores' or None")
