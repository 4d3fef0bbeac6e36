"""torch_npu's dispatch and combine, for mixtures of experts."""

from typing import Any

import torch
from torch import Tensor

from ._call import Call, DType, empty

_BY_GROUP, _GROUP_COLUMNS = 3, 128


def _join_groups(call: Call) -> int:
    """Returns how many ranks share each expert."""
    call.group("group_ep")
    shards = max(call.arguments["tp_world_size"], 1)
    if shards > 1:
        call.group("group_tp")
    else:
        call.set(group_tp=None)
    return shards


def _count_room(given: dict[str, Any], tokens: int, choices: int) -> tuple[int, int]:
    """This rank's experts, and the most rows that can come. The operator checks the arguments."""
    ranks, shared_ranks = max(given["ep_world_size"], 1), given["shared_expert_rank_num"]
    all_tokens = max(given["global_bs"], 0) or tokens * ranks
    if given["ep_rank_id"] < shared_ranks:
        copies = max(shared_ranks // max(given["shared_expert_num"], 1), 1)
        return 1, all_tokens // ranks * -(-ranks // copies)
    experts = max(given["moe_expert_num"] // max(ranks - shared_ranks, 1), 0)
    return experts, all_tokens * min(experts, choices)


def _dispatch(call: Call, is_v2: bool) -> tuple[Tensor, ...]:
    shards, given = _join_groups(call), call.arguments
    x, ids, mode = call.tensor("x"), call.tensor("expert_ids"), given["quant_mode"]
    experts, room = _count_room(given, *ids.shape[:2])
    dtype = call.dtype("y_dtype") or (torch.int8 if mode else x.dtype)
    in_a_row: tuple[int, ...] = (x.shape[1] // _GROUP_COLUMNS,) if mode == _BY_GROUP else ()
    if not mode and given["scales"] is not None:
        in_a_row = call.tensor("scales", 1).shape[1:]
    index = "assist_info_for_combine" if is_v2 else "expand_idx"
    return call.run(  # type: ignore[no-any-return]
        "dispatch",
        expand_x=empty(dtype, shards * room, x.shape[1]),
        dynamic_scales=empty(torch.float32, shards * room, *in_a_row).zero_(),
        **{index: empty(torch.int32, max(ids.numel(), 128 * room * is_v2))},
        expert_token_nums=empty(torch.int64, experts),
        ep_recv_counts=empty(torch.int32, shards * experts * max(given["ep_world_size"], 0)),
        tp_recv_counts=empty(torch.int32, max(given["tp_world_size"], 0)).zero_(),
        expand_scales=empty(torch.float32, room).zero_(),
    )


def _combine(call: Call) -> Tensor:
    _join_groups(call)
    rows = call.tensor("expand_x")
    x = empty(rows.dtype, len(call.tensor("expert_ids")), rows.shape[1])
    return call.run("combine", x_out=x)[0]  # type: ignore[no-any-return]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_moe_distribute_dispatch(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: Any,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    group_tp: Any = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
) -> tuple[Tensor, ...]:
    """expand_x, dynamic_scales, expand_idx, expert_token_nums, and three more for combine."""
    with Call("npu_moe_distribute_dispatch", locals()) as call:
        return _dispatch(call, is_v2=False)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_moe_distribute_dispatch_v2(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: Any,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    elastic_info: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: Any = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
    y_dtype: DType = None,
    x_dtype: DType = None,
    scales_dtype: DType = None,
) -> tuple[Tensor, ...]:
    """The same, also with ids for experts of zeros, of copies and of constants."""
    with Call("npu_moe_distribute_dispatch_v2", locals()) as call:
        return _dispatch(call, is_v2=True)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_moe_distribute_combine(
    expand_x: Tensor,
    expert_ids: Tensor,
    expand_idx: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: Any,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    activation_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    group_list: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    group_tp: Any = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    out_dtype: int = 0,
    comm_quant_mode: int = 0,
    group_list_type: int = 0,
) -> Tensor:
    """`ep_send_counts` is the fifth result of the dispatch."""
    with Call("npu_moe_distribute_combine", locals()) as call:
        return _combine(call)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_moe_distribute_combine_v2(
    expand_x: Tensor,
    expert_ids: Tensor,
    assist_info_for_combine: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: Any,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    elastic_info: Tensor | None = None,
    ori_x: Tensor | None = None,
    const_expert_alpha_1: Tensor | None = None,
    const_expert_alpha_2: Tensor | None = None,
    const_expert_v: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: Any = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    comm_quant_mode: int = 0,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> Tensor:
    """The experts of copies and of constants take their tokens from `ori_x`."""
    with Call("npu_moe_distribute_combine_v2", locals()) as call:
        return _combine(call)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_moe_distribute_combine_add_rms_norm(
    expand_x: Tensor,
    expert_ids: Tensor,
    expand_idx: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    residual_x: Tensor,
    gamma: Tensor,
    group_ep: Any,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    activation_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    group_list: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    elastic_info: Tensor | None = None,
    ori_x: Tensor | None = None,
    const_expert_alpha_1: Tensor | None = None,
    const_expert_alpha_2: Tensor | None = None,
    const_expert_v: Tensor | None = None,
    group_tp: Any = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    out_dtype: int = 0,
    comm_quant_mode: int = 0,
    group_list_type: int = 0,
    comm_alg: str = "",
    norm_eps: float = 1e-6,
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The norm of x, its factor for each token, and x: the combined rows plus the residual."""
    with Call("npu_moe_distribute_combine_add_rms_norm", locals()) as call:
        _join_groups(call)
        dtype, shape = call.tensor("expand_x").dtype, call.tensor("residual_x").shape
        return call.run(  # type: ignore[no-any-return]
            "combine_add_rms_norm",
            y_out=empty(dtype, *shape),
            rstd_out=empty(torch.float32, *shape[:-1], 1),
            x_out=empty(dtype, *shape),
        )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_moe_update_expert(
    expert_ids: Tensor,
    eplb_table: Tensor,
    *,
    expert_scales: Tensor | None = None,
    pruning_threshold: Tensor | None = None,
    active_mask: Tensor | None = None,
    local_rank_id: int = -1,
    world_size: int = -1,
    balance_mode: int = 0,
) -> tuple[Tensor, Tensor]:
    """The id of one copy of each choice's expert, and whether the choice is kept."""
    with Call("npu_moe_update_expert", locals()) as call:
        ids = call.tensor("expert_ids")
        return call.run(  # type: ignore[no-any-return]
            "update_expert",
            balanced_expert_ids=empty(ids.dtype, *ids.shape),
            balanced_active_mask=empty(torch.bool, *ids.shape),
        )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _npu_distribute_barrier(
    x_ref: Tensor,
    group: Any,
    world_size: int,
    *,
    time_out: Tensor | None = None,
    elastic_info: Tensor | None = None,
) -> Tensor:
    """Gives `x_ref` back once all ranks have called it."""
    with Call("_npu_distribute_barrier", locals()) as call:
        call.group("group")
        call.set(x_ref=None)
        call.run("barrier")
        return x_ref
