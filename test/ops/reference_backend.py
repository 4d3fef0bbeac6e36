"""Each kernel of the bundled ops gives the same bits on every target as on `reference`."""

# REQUIRES: python-package
# RUN: %pytest %s

import pytest
from bundled import KERNELS, run_on
from tensors import targets


@pytest.fixture(scope="module")
def expected():
    return run_on("reference")


@pytest.mark.parametrize("target", targets()[:-1])
def test_same_bits(expected, target):
    assert run_on(target) == expected
    assert len({key[:2] for key in expected[0]}) == len(KERNELS)


def test_other_inputs_give_other_bits(expected):
    other = run_on(targets()[0], seed=1000)[0]
    unchanged = {key[0] for key in other if other[key] == expected[0][key]}
    assert unchanged == {"distribute_barrier", "moe_balance_experts", "moe_count_tokens"}
