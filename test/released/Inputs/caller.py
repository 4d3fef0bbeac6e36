"""A program of release 0.1 for the Python package. Never edit it."""

import sys

import mc2
import numpy as np
import torch


def layer(comm, x, w):
    own = mc2.split(len(w), comm.size)[comm.rank]
    packed = mc2.pack(w[own], offset=own.start, total=len(w))
    released = mc2.load(library).matmul_all_reduce
    return [
        mc2.matmul_all_reduce(x[:, own], packed, comm),
        released(comm, x[:, own], w=released.pack("w", w[own])),
        mc2.all_gather(mc2.matmul_reduce_scatter(x[:, own], w[own], comm), comm),
        mc2.npu.npu_mm_all_reduce_base(
            torch.from_numpy(x[:, own]), torch.from_numpy(w[own]), comm.name
        ).numpy(),
    ]


library = sys.argv[1]
random = np.random.RandomState(0)
x, w = random.randn(4, 700).astype("f4"), random.randn(700, 24).astype("f4")
y = mc2.matmul(x, w)
for results in mc2.spawn(layer, 2, [x, w]):
    assert all(np.array_equal(each, y) for each in results)

model = torch.nn.Linear(700, 24, bias=False)
model.weight.data = torch.from_numpy(w.T.copy())
with mc2.torch.invariant(strict=True), torch.no_grad():
    assert np.array_equal(mc2.torch.freeze(model)(torch.from_numpy(x)), y)

try:
    mc2.matmul(x, x)
except mc2.InvalidArgumentError as error:
    assert isinstance(error, ValueError)
    print("all is well")
