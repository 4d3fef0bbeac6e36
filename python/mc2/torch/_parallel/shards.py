"""Which part of a parameter each rank holds."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..._collectives import all_gather
from ..._communicator import Communicator


@dataclass(frozen=True)
class Shard:
    """Along `dim`, the tensor has `blocks` equal blocks, and a rank has a run of each."""

    dim: int
    #: Of each rank's run, in rank order.
    sizes: tuple[int, ...]
    blocks: int = 1

    @property
    def total(self) -> int:
        return sum(self.sizes) * self.blocks

    def start(self, rank: int) -> int:
        """Of the rank's run within a block."""
        return sum(self.sizes[:rank])

    def _in_blocks(self, tensor: Tensor) -> Tensor:
        return torch.unflatten(
            tensor, self.dim, (self.blocks, tensor.shape[self.dim] // self.blocks)
        )

    def take(self, whole: Tensor, rank: int) -> Tensor:
        """A copy, so that the whole can be freed."""
        if len(self.sizes) == 1:
            return whole
        runs = self._in_blocks(whole).narrow(self.dim + 1, self.start(rank), self.sizes[rank])
        return runs.clone(memory_format=torch.contiguous_format).flatten(self.dim, self.dim + 1)

    def gather(self, own: Tensor, comm: Communicator) -> Tensor:
        runs = all_gather(self._in_blocks(own.detach()).movedim(self.dim + 1, 0), comm)
        return runs.movedim(0, self.dim + 1).flatten(self.dim, self.dim + 1).contiguous()

    def cut(self, parameter: nn.Parameter, rank: int) -> None:
        """In place, so that tied layers stay tied."""
        with torch.inference_mode(parameter.is_inference()):
            own = self.take(parameter.data, rank)
            gradient = None if parameter.grad is None else self.take(parameter.grad, rank)
            # Only a new type makes autograd forget the shape that an earlier graph saw.
            parameter.data = own.new_empty(0, dtype=torch.float64)
            parameter.data, parameter.grad = own, gradient
