"""A mixture-of-experts layer whose experts are spread over the ranks.

usage: python moe_layer.py [RANKS]

Each rank brings its own tokens. Their results have the same bits on any number of ranks, and are
checked against a dense layer, in which every expert sees every token.
"""

import hashlib
import sys

import mc2
import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN, INNER, EXPERTS, CHOICES, TOKENS = 256, 128, 8, 4, 50


class DenseLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(HIDDEN, EXPERTS, bias=False)
        self.gate_and_up = nn.Parameter(torch.randn(EXPERTS, HIDDEN, 2 * INNER) / HIDDEN**0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, INNER, HIDDEN) / INNER**0.5)

    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, ids = self.router(x).topk(CHOICES)
        return scores.softmax(-1), ids

    def forward(self, x: Tensor) -> Tensor:
        weights, ids = self.route(x)
        shares = torch.zeros(len(x), EXPERTS).scatter(1, ids, weights)
        outputs = swiglu(x @ self.gate_and_up) @ self.down
        return torch.einsum("te,eth->th", shares, outputs)


def swiglu(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up


class ExpertParallelLayer(nn.Module):
    def __init__(self, dense: DenseLayer, comm: mc2.Communicator) -> None:
        super().__init__()
        self.route, self.comm = dense.route, comm
        self.gate_and_up, self.down = (
            mc2.pack(w.detach().tensor_split(comm.size)[comm.rank])
            for w in (dense.gate_and_up, dense.down)
        )

    def forward(self, x: Tensor) -> Tensor:
        weights, ids = self.route(x)
        rows, counts = mc2.moe_distribute_dispatch(x, ids, self.comm, experts=self.down.shape[0])
        hidden = swiglu(mc2.grouped_matmul(rows, self.gate_and_up, counts))
        outputs = mc2.grouped_matmul(hidden, self.down, counts)
        return mc2.moe_distribute_combine(outputs, ids, weights, counts, self.comm)


@torch.no_grad()
def run(comm: mc2.Communicator) -> None:
    mc2.torch.invariant()  # For the router and the activation.
    torch.manual_seed(0)
    dense, tokens = DenseLayer(), torch.randn(TOKENS, HIDDEN)
    own = ExpertParallelLayer(dense, comm)(tokens.tensor_split(comm.size)[comm.rank])
    y = mc2.all_gather(own, comm)
    torch.testing.assert_close(y, dense(tokens))
    if comm.rank == 0:
        digest = hashlib.sha256(y.numpy().tobytes()).hexdigest()[:16]
        print(f"{TOKENS} tokens agree with the dense layer; digest {digest}")


if __name__ == "__main__":
    mc2.spawn(run, int(sys.argv[1]) if sys.argv[1:] else 2)
