"""A call's scratch follows what is live in it, and large scratch does not outlast it."""

# REQUIRES: python-package
# RUN: %pytest %s

from pathlib import Path

import contract
import mc2
import numpy as np
from tensors import assert_same_bits, mixed

M = "tensor<?x?xf32>"


def network(layers):
    """Each layer has a width of its own, and the first one's result is read again at the end."""
    weights = "".join(f", %w{layer}: {M}" for layer in range(layers))
    lines = [f"%v{i + 1} = mc2.matmul %v{i}, %w{i} : {M}, {M} -> {M}" for i in range(layers)]
    return mc2.jit(f"""func.func @f(%v0: {M} {{mc2.batch = 0}}{weights}) -> {M} {{
      {" ".join(lines)}
      %y = arith.addf %v{layers}, %v1 : {M}
      return %y : {M}
    }}""").f


def memory(field):
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split(f"{field}:")[1].split()[0])


def test_layers_that_share_memory_keep_their_bits():
    widths = [9, 40, 3, 70, 5, 130, 40]
    weights = [mixed(seed, *widths[seed : seed + 2]) / 16 for seed in range(6)]
    values = [mixed(9, 21, 9)]
    for w in weights:
        values.append(contract.matmul(values[-1], w))
    assert_same_bits(network(6)(values[0], *weights), values[-1] + values[1])


def test_scratch_is_that_of_a_few_layers_and_goes_back():
    f, x = network(12), np.ones((1 << 20, 16), np.float32)
    weights = [np.eye(16, dtype=np.float32)] * 12
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    assert (f(x, *weights) == 2).all()
    # Three layers and the result are live at once.
    assert memory("VmHWM") - before < 5.5 * x.nbytes
    assert memory("VmRSS") - before < 1.5 * x.nbytes
