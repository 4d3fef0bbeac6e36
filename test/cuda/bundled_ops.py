"""Each kernel of the bundled ops gives the CPU's bits on `cuda`, on 1 to 5 ranks."""

# REQUIRES: python-package
# RUN: %pytest %s

import os

import bundled
import pytest
from bundled import LIBRARIES, run_on
from cuda_kernels import launches_in, modules_in
from tensors import targets

# The order for tensor cores needs other shards. The known answers and any_schedule.py have it.
KERNELS = [each for each in bundled.KERNELS if not each["op"].startswith("tensor_core")]
COMMUNICATING = [kernel for kernel in KERNELS if kernel["communicates"]]
OF_HEADS = [kernel for kernel in KERNELS if kernel["op"] == "attention_backward"]
# Ranks, rows, multiprocessors and kernels. Many rows on a small card take the tiled matmul, and
# few the streamed, whose strips are narrow on a large card.
SET_UPS = {
    "1 rank, many rows": (1, 126, 1, KERNELS),
    "1 rank, few rows": (1, 2, 132, KERNELS),
    "heads of an odd size, many rows": (1, 128, 1, OF_HEADS),
    "heads of an odd size, few rows": (1, 4, 1, OF_HEADS),
    "2 ranks": (2, 38, 132, KERNELS),
    "1 rank, few rows, wide strips": (1, 2, 1, KERNELS),
    "2 ranks, wide strips": (2, 38, 1, KERNELS),
    "4 ranks, wide strips": (4, 4, 1, COMMUNICATING),
    "3 ranks": (3, 126, 1, COMMUNICATING),
    "4 ranks": (4, 4, 132, COMMUNICATING),
    "5 ranks": (5, 10, 132, COMMUNICATING),
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("stand-in") / "launches"


@pytest.mark.parametrize("name", SET_UPS)
def test_same_bits(name, log, monkeypatch):
    ranks, m, multiprocessors, kernels = SET_UPS[name]
    monkeypatch.setenv("STANDIN_LOG", str(log))
    monkeypatch.setenv("STANDIN_MULTIPROCESSORS", str(multiprocessors))
    expected = run_on(targets()[0], 0, ranks, m, kernels)
    assert len({key[:2] for key in expected[0]}) == len(kernels)
    assert run_on("cuda", 0, ranks, m, kernels) == expected


@pytest.mark.skipif("MC2_TEST_REAL_DRIVER" in os.environ, reason="only the stand-in has a log")
def test_the_set_ups_above_launched_every_module(log):
    modules = {}
    for code in (LIBRARIES.parent / "ops/mc2_ops.dir").glob("*.o"):
        own = {} if code.name.startswith("tensor_core") else modules_in(code)
        # A token's choices are a matmul of one row, which never fills a tile.
        unused = "matmul_tiled" if code.name.startswith("moe_choices") else None
        modules |= {checksum: module for checksum, module in own.items() if module.name != unused}
    launched = {launch.checksum for launch in launches_in(log)}
    assert len(modules) > 100
    assert [module.name for checksum, module in modules.items() if checksum not in launched] == []


def test_other_inputs_give_other_bits():
    expected, other = (
        run_on(*each, 1, 4, KERNELS)[0] for each in [(targets()[0], 0), ("cuda", 1000)]
    )
    unchanged = {key[0] for key in other if other[key] == expected[key]}
    assert unchanged == {"distribute_barrier", "moe_balance_experts", "moe_count_tokens"}
