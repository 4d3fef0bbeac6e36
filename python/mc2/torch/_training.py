"""What needs all of a sharded model. All ranks must call these."""

import zlib

import torch
from torch import Tensor, nn

from .._collectives import all_gather, all_reduce
from .._communicator import Communicator
from .._errors import InvalidArgumentError
from ._sharded_layers import ShardedLayer
from ._shards import Shard


def _find_shards(model: nn.Module) -> tuple[Communicator | None, dict[Tensor, Shard]]:
    layers = [layer for layer in model.modules() if isinstance(layer, ShardedLayer)]
    shards: dict[Tensor, Shard] = {
        layer.get_parameter(name): shard for layer in layers for name, shard in layer.shards.items()
    }
    return layers[0].comm if layers else None, shards


def _require_equal_copies(whole: dict[str, Tensor], comm: Communicator) -> None:
    def checksum(tensor: Tensor) -> int:
        return zlib.crc32(tensor.detach().flatten().contiguous().view(torch.uint8).numpy().data)

    sums = all_gather(torch.tensor([list(map(checksum, whole.values()))]), comm)
    for name, of_ranks in zip(whole, sums.t().tolist(), strict=True):
        if len(set(of_ranks)) > 1:
            raise InvalidArgumentError(
                f"{name} differs between ranks, so they are not one model. They must start from "
                "the same weights, get the same inputs, and clip with mc2.torch.clip_grad_norm_"
            )


def full_state_dict(model: nn.Module) -> dict[str, Tensor]:
    """The state of the unsharded model, on every rank."""
    comm, shards = _find_shards(model)
    state = model.state_dict()
    if comm is None:
        return state
    parameters = dict(model.named_parameters(remove_duplicate=False))
    _require_equal_copies({name: p for name, p in parameters.items() if p not in shards}, comm)
    gathered = {parameter: shard.gather(parameter, comm) for parameter, shard in shards.items()}
    state.update({name: gathered[p] for name, p in parameters.items() if p in gathered})
    return state


@torch.no_grad()
def clip_grad_norm_(model: nn.Module, max_norm: float) -> Tensor:
    """As PyTorch's function does with the 2-norm of the unsharded model, which it returns."""
    comm, shards = _find_shards(model)
    square = torch.zeros((), dtype=torch.float64)
    for parameter in model.parameters():
        counts_here = comm is None or comm.rank == 0 or parameter in shards
        if parameter.grad is not None and counts_here:
            square += torch.linalg.vector_norm(parameter.grad, dtype=torch.float32).double() ** 2
    norm = (square if comm is None else all_reduce(square, comm)).sqrt().float()
    torch.nn.utils.clip_grads_with_norm_(model.parameters(), max_norm, norm)
    return norm
