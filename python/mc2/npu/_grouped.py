"""torch_npu's grouped matmul on one rank."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, NotSupportedError
from ._call import Call, DType, empty

Tensors = Sequence[Tensor]
_ALONG_K = 2


def _read_groups(group_list: Any, kind: int, limit: int) -> list[tuple[int, slice]]:
    """The number and the run of each group."""
    listed = torch.as_tensor(group_list).tolist()
    if kind not in (0, 1, 2):
        raise InvalidArgumentError(f"group_list_type is {kind}, but must be 0, 1 or 2")
    numbers = [number for number, _ in listed] if kind == 2 else range(len(listed))
    sizes = [size for _, size in listed] if kind == 2 else listed
    ends = [0, *(sizes if kind == 0 else itertools.accumulate(sizes))]
    if ends != sorted(ends) or ends[-1] > limit:
        raise InvalidArgumentError(
            f"group_list is {listed}, but with group_list_type {kind} it must have "
            f"{'sizes' if kind else 'running sums of sizes'} that add up to at most {limit}"
        )
    return list(zip(numbers, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))


def _of_group(name: str, tensors: Tensors | None, number: int, is_stacked: bool) -> Tensor | None:
    if not tensors:
        return None
    groups = tensors[0] if is_stacked else tensors
    if not 0 <= number < len(groups):
        raise InvalidArgumentError(f"{name} is for {len(groups)} groups, and has no group {number}")
    return groups[number]


def _multiply(arguments: dict[str, Any], dtype: torch.dtype | None) -> Tensor:
    call = Call("npu_grouped_matmul", arguments)
    x, w = call.tensor("x1", holds_int4=True), call.tensor("x2", holds_int4=True)
    # Each row of these scales is for a group of the weights' rows.
    if (scale := arguments["antiquant_scale"]) is not None and scale.ndim == 2:
        call.set(antiquant_group_size=len(w) // len(scale))
    if dtype is None and x.element_size() == 1:
        raise NotSupportedError("without output_dtype the result is an integer, which mc2 lacks")
    y = empty(dtype or x.dtype, *x.shape[:-1], w.shape[-1])
    return call.run("matmul", output=y)[0]  # type: ignore[no-any-return]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_grouped_matmul(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors | None = None,
    scale: Tensors | None = None,
    offset: Tensors | None = None,
    antiquant_scale: Tensors | None = None,
    antiquant_offset: Tensors | None = None,
    per_token_scale: Tensors | None = None,
    group_list: Tensor | Sequence[int] | None = None,
    activation_input: Tensors | None = None,
    activation_quant_scale: Tensors | None = None,
    activation_quant_offset: Tensors | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: DType = None,
    x_dtype: DType = None,
    weight_dtype: DType = None,
    scale_dtype: DType = None,
    per_token_scale_dtype: DType = None,
) -> list[Tensor]:
    """Each group's matmul: one tensor each, or with `split_item` 2 or 3, one for all.

    Rows of a single x that are in no group give zeros.
    """
    with Call("npu_grouped_matmul", locals()) as call:
        for name, value in call.arguments.items():
            if (name == "offset" or name.startswith("act")) and value:
                raise NotSupportedError(f"{name} asks for what mc2 lacks")
        dtype = call.dtype("output_dtype")
        is_stacked = len(weight) == 1 and weight[0].ndim == 3

        def multiply(number: int, rows: Tensor, w: Tensor | None, tokens: Tensor | None) -> Tensor:
            lists = {
                "bias": bias,
                "x2_scale": scale,
                "antiquant_scale": antiquant_scale,
                "antiquant_offset": antiquant_offset,
            }
            own = {name: _of_group(name, each, number, is_stacked) for name, each in lists.items()}
            types = {
                "x1_dtype": x_dtype,
                "x2_dtype": weight_dtype,
                "x2_scale_dtype": scale_dtype,
                "x1_scale_dtype": per_token_scale_dtype,
            }
            w = _of_group("weight", weight, number, is_stacked) if w is None else w
            return _multiply(own | types | {"x1": rows, "x2": w, "x1_scale": tokens}, dtype)

        if len(x) > 1 or group_list is None:
            if len(x) != len(weight[0] if is_stacked else weight):
                raise InvalidArgumentError(f"x has {len(x)} tensors, but weight has other groups")
            results = [
                multiply(at, rows, None, _of_group("per_token_scale", per_token_scale, at, False))
                for at, rows in enumerate(x)
            ]
        elif group_type == _ALONG_K:
            groups = _read_groups(group_list, group_list_type, x[0].shape[-1])
            results = [multiply(at, x[0][:, run], weight[0][run], None) for at, run in groups]
            return results if split_item in (0, 1) else [torch.stack(results)]
        else:
            results = [
                multiply(at, x[0][run], None, per_token_scale[0][run] if per_token_scale else None)
                for at, run in _read_groups(group_list, group_list_type, len(x[0]))
            ]
        if split_item in (0, 1):
            return results
        spare = sum(map(len, x)) - sum(map(len, results))
        return [torch.cat([*results, results[0].new_zeros(spare, *results[0].shape[1:])])]
