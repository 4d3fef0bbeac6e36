"""The ranks that share a model are one replica, and take the same samples."""

import torch
from torch import nn

from ..._collectives import all_gather, broadcast
from ..._communicator import Communicator
from ..._errors import InvalidArgumentError
from .._parallel.holders import find_shards
from .._parallel.tensors import local


def find_replicas(model: nn.Module, comm: Communicator | None) -> Communicator | None:
    """The ranks of `comm` that hold the same shard as this one, unless there is no other."""
    if comm is None or comm.size == 1:
        return None
    sharing, _ = find_shards(model)
    own = (0, 1, comm.rank)
    if sharing is not None and sharing.size > 1:
        own = (sharing.rank, sharing.size, int(broadcast(torch.tensor(comm.rank), sharing)))
    table = all_gather(torch.tensor([own]), comm).tolist()
    for rank, (_, size, _) in enumerate(table):
        if size != table[0][1]:
            raise InvalidArgumentError(
                f"rank 0 has a model that is sharded over {table[0][1]} ranks, and rank {rank} one "
                f"over {size}; shard all replicas alike"
            )
    # Ranks of one replica agree on its number, since they sort by the same first rank.
    peers = sorted((first, rank) for rank, (shard, _, first) in enumerate(table) if shard == own[0])
    ranks = [rank for _, rank in peers]
    if len(ranks) == 1:
        return None
    return comm if ranks == list(range(comm.size)) else comm.subset(ranks)


def copy_first_replica(model: nn.Module, replicas: Communicator) -> None:
    for each in map(local, (*model.parameters(), *model.buffers())):
        if each.numel():
            # As bytes, any type can be sent.
            own = each.contiguous().view(-1).view(torch.uint8)
            each.copy_(broadcast(own, replicas).view(each.dtype).view(each.shape))
