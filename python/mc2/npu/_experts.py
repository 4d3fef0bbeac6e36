"""torch_npu's ops for mixtures of experts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _experts
from .._errors import InvalidArgumentError
from ._arguments import ON_THE_WIRE, SECOND_GROUP, Arguments, checking


def _by_source(check: Arguments, name: str, counts: Any) -> Tensor:
    flat = torch.as_tensor(_experts.as_counts(name, counts)).long()
    if flat.ndim != 1 or len(flat) % check.comm.size:
        raise InvalidArgumentError(
            f"{check.op}: {name} has the shape {tuple(flat.shape)}, but must have as many "
            f"counts for each of {check.comm.size} ranks"
        )
    return flat.view(check.comm.size, len(flat) // check.comm.size)


def _refuse_tensors_of_counts(
    check: Arguments, send: Tensor | None, receive: Tensor | None
) -> None:
    check.refuse("counts beside the lists", send_counts_tensor=send, recv_counts_tensor=receive)


def _shared_expert(
    check: Arguments, x: Tensor | None, w: Tensor | None, is_transposed: bool
) -> tuple[Tensor, Tensor] | None:
    if x is None and w is None:
        return None
    if x is None or w is None:
        raise InvalidArgumentError(f"{check.op}: mm_x and mm_weight come together, or not at all")
    return x, w.mT if is_transposed else w


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_alltoallv_gmm(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: Any,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    trans_gmm_weight: bool = False,
    trans_mm_weight: bool = False,
    permute_out_flag: bool = False,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The results of the experts' matmuls, that of the shared expert, and the rows that arrived."""
    with checking("npu_alltoallv_gmm", hcom, gmm_x=gmm_x, gmm_weight=gmm_weight) as check:
        check.require_size("ep_world_size", ep_world_size)
        _refuse_tensors_of_counts(check, send_counts_tensor, recv_counts_tensor)
        by_source = _by_source(check, "recv_counts", recv_counts)
        shared = _shared_expert(check, mm_x, mm_weight, trans_mm_weight)
        w = gmm_weight.mT if trans_gmm_weight else gmm_weight
    results = _experts.all_to_all_v_grouped_matmul(
        gmm_x, w, send_counts, by_source, check.comm, shared=shared, return_exchanged=True
    )
    return results[0], results[1] if shared else None, results[-1] if permute_out_flag else None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def npu_gmm_alltoallv(
    gmm_x: Tensor,
    gmm_weight: Tensor,
    hcom: Any,
    ep_world_size: int,
    send_counts: Sequence[int],
    recv_counts: Sequence[int],
    *,
    send_counts_tensor: Tensor | None = None,
    recv_counts_tensor: Tensor | None = None,
    mm_x: Tensor | None = None,
    mm_weight: Tensor | None = None,
    trans_gmm_weight: bool = False,
    trans_mm_weight: bool = False,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The way back, with the two lists of counts swapped."""
    with checking("npu_gmm_alltoallv", hcom, gmm_x=gmm_x, gmm_weight=gmm_weight) as check:
        check.require_size("ep_world_size", ep_world_size)
        _refuse_tensors_of_counts(check, send_counts_tensor, recv_counts_tensor)
        by_source = _by_source(check, "send_counts", send_counts)
        shared = _shared_expert(check, mm_x, mm_weight, trans_mm_weight)
        w = gmm_weight.mT if trans_gmm_weight else gmm_weight
    results = _experts.grouped_matmul_all_to_all_v(
        gmm_x, w, recv_counts, by_source, check.comm, shared=shared
    )
    return (results[0], results[1]) if shared else (results, None)


class _Placement:
    """The first ranks may hold copies of shared experts, which are then further choices."""

    def __init__(
        self, check: Arguments, size: int, rank: int, experts: int, shared: int, shared_ranks: int
    ) -> None:
        check.require_size("ep_world_size", size)
        check.require("ep_rank_id", rank, check.comm.rank)
        if shared_ranks and (not 0 < shared <= shared_ranks < size or shared_ranks % shared):
            raise InvalidArgumentError(
                f"{check.op}: shared_expert_rank_num is {shared_ranks}, but must be below {size} "
                f"and a multiple of shared_expert_num, which is {shared}"
            )
        if experts < 0 or experts % (size - shared_ranks):
            raise InvalidArgumentError(
                f"{check.op}: moe_expert_num is {experts}, but must be a multiple of the "
                f"{size - shared_ranks} ranks that hold them"
            )
        self.check, self.experts, self.shared_ranks = check, experts, shared_ranks
        self.own_experts = 1 if rank < shared_ranks else experts // (size - shared_ranks)
        copies = shared_ranks // shared if shared_ranks else 1
        self.shared_ids = range(rank % copies, shared_ranks, copies)

    def ids_for(self, expert_ids: Tensor) -> Tensor:
        ids = expert_ids.long() if expert_ids.dtype is torch.int32 else expert_ids
        if not self.shared_ranks:
            return ids
        if len(wrong := ids[(ids < 0) | (ids >= self.experts)]):
            raise InvalidArgumentError(
                f"{self.check.op}: expert_ids has {wrong[0]}, but there are {self.experts} experts"
            )
        shared = torch.tensor(self.shared_ids).expand(len(ids), -1)
        return torch.cat([ids + self.shared_ranks, shared], 1)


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
    group_tp: str = "",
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
    with checking("npu_moe_distribute_dispatch", group_ep, x=x) as check:
        check.refuse(ON_THE_WIRE, quant_mode=quant_mode, scales=scales)
        check.refuse(SECOND_GROUP, tp_world_size=tp_world_size > 1, tp_rank_id=tp_rank_id)
        check.require("expert_shard_type", expert_shard_type, 0)
        check.require("expert_token_nums_type", expert_token_nums_type, 0, 1)
        shared = shared_expert_num, shared_expert_rank_num
        placement = _Placement(check, ep_world_size, ep_rank_id, moe_expert_num, *shared)
        ids = placement.ids_for(expert_ids)
        experts = placement.own_experts
        room = (global_bs or len(x) * ep_world_size) * min(experts, expert_ids.shape[-1])
    rows, by_source = _experts.moe_distribute_dispatch(
        x, ids, check.comm, experts=experts, active=x_active_mask, room=room
    )
    counts = by_source.sum(0)
    return (
        rows,
        torch.zeros(room, dtype=torch.float32),
        torch.zeros(expert_ids.numel(), dtype=torch.int32),
        counts if expert_token_nums_type else counts.cumsum(0),
        by_source.flatten().int(),
        torch.zeros(0, dtype=torch.int32),
        torch.zeros(room, dtype=torch.float32),
    )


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
    group_tp: str = "",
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
    with checking("npu_moe_distribute_combine", group_ep, expand_x=expand_x) as check:
        check.refuse(ON_THE_WIRE, comm_quant_mode=comm_quant_mode)
        check.refuse(SECOND_GROUP, tp_world_size=tp_world_size > 1, tp_rank_id=tp_rank_id)
        scales = {"activation_scale": activation_scale, "weight_scale": weight_scale}
        check.refuse("quantised rows", **scales, group_list=group_list, out_dtype=out_dtype)
        check.require("expert_shard_type", expert_shard_type, 0)
        shared = shared_expert_num, shared_expert_rank_num
        placement = _Placement(check, ep_world_size, ep_rank_id, moe_expert_num, *shared)
        ids = placement.ids_for(expert_ids)
        weights = torch.nn.functional.pad(expert_scales, (0, len(placement.shared_ids)), value=1)
        by_source = _by_source(check, "ep_send_counts", ep_send_counts)
        own_shared = None if shared_expert_x is None else shared_expert_x.flatten(0, -2)
    return _experts.moe_distribute_combine(
        expand_x, ids, weights, by_source, check.comm, active=x_active_mask, shared=own_shared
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
    with checking("_npu_distribute_barrier", group) as check:
        check.require_size("world_size", world_size)
        check.refuse("a limit other than HCCL_EXEC_TIMEOUT", time_out=time_out)
        check.refuse("ranks that come and go", elastic_info=elastic_info)
    _experts.distribute_barrier(check.comm)
    return x_ref
