"""Ranks that differ in what a result assumes to be equal get that result, or all fail."""

# REQUIRES: python-package
# RUN: %pytest %s

import json
import os
import platform
import re
from pathlib import Path

import contract
import mc2
import numpy as np
import pytest
from tensors import assert_same_bits, mixed, targets
from threads import errors_on_ranks, on_ranks, share, uneven

X, W, BIAS, RESIDUAL = mixed(1, 7, 300), mixed(2, 300, 40), mixed(3, 40), mixed(4, 7, 40)
Y = contract.matmul(X, W) + BIAS


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def changed_on(rank, comm, array):
    """Differs from `array` in its last element alone, on one rank."""
    array = array.copy()
    array.flat[-1] += comm.rank == rank
    return array


def assert_all_fail(ranks, body, pattern):
    for message in errors_on_ranks(ranks, body):
        assert re.search(f"ranks disagree: {pattern}", message), message


@pytest.mark.parametrize("servers", [1, 2])
@pytest.mark.parametrize("givers", [(0,), (2,), (1, 2), (0, 1, 2)])
def test_terms_from_some_ranks_give_the_unsharded_layer(givers, servers):
    normed = contract.normalized(Y + RESIDUAL, 1e-6) * BIAS

    def body(comm):
        own = uneven(300, comm)
        x, w = X[:, own], W[own]
        bias = BIAS if comm.rank in givers else None
        # The rows are not dense, and come from other ranks than the bias.
        residual = np.tile(RESIDUAL, 2)[:, :40] if 2 - comm.rank in givers else None
        y = mc2.matmul_all_reduce(x, w, comm, bias=bias, residual=residual)
        assert_same_bits(y, Y + RESIDUAL)
        assert_same_bits(mc2.matmul_reduce_scatter(x, w, comm, bias=bias), Y[share(7, comm)])
        assert_same_bits(mc2.all_to_all_matmul(x, W, comm, bias=bias), Y[share(7, comm)])
        y = mc2.matmul_all_to_all(X[uneven(7, comm)], W, comm, bias=bias)
        assert_same_bits(y, Y[:, share(40, comm)])
        y, norm = mc2.inplace_matmul_all_reduce_add_rms_norm(
            x, w, comm, bias=bias, residual=RESIDUAL.copy(), gamma=bias
        )
        assert_same_bits(y, Y + RESIDUAL)
        assert_same_bits(norm, normed)

    on_ranks(3, body, servers)


def int8_operands(scale):
    tokens = mc2.QuantizedTokens(ones(7, 4, dtype=np.int8), None, np.float32)
    return tokens, mc2.QuantizedWeights(ones(4, 40, dtype=np.int8), scale)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("bias", lambda c, v: mc2.matmul_all_reduce(X, W, c, bias=v(BIAS))),
        ("bias", lambda c, v: mc2.matmul_reduce_scatter(X, W, c, bias=v(BIAS))),
        ("bias", lambda c, v: mc2.matmul_all_reduce(X, mc2.quantize(W), c, bias=v(BIAS))),
        ("bias", lambda c, v: mc2.matmul_all_to_all(X, W, c, bias=v(BIAS))),
        (
            "bias",
            lambda c, v: mc2.matmul_all_reduce(
                *int8_operands(ones(40)), c, bias=v(ones(40, dtype=np.int32))
            ),
        ),
        ("residual", lambda c, v: mc2.matmul_all_reduce(X, W, c, residual=v(RESIDUAL))),
        ("gamma", lambda c, v: mc2.matmul_all_reduce_add_rms_norm(X, W, c, gamma=v(BIAS))),
        ("w", lambda c, v: mc2.matmul_all_to_all(X, mc2.pack(v(W)), c)),
        ("w", lambda c, v: mc2.all_to_all_matmul(X[:, :100], v(W), c)),
    ],
)
def test_one_element_that_differs_is_found(name, call):
    on_ranks(3, lambda comm: call(comm, np.copy))
    assert_all_fail(
        3,
        lambda comm: call(comm, lambda array: changed_on(2, comm, array)),
        rf"{name} of \w+ must be the same on all ranks, but rank 2 .* other values than rank 0",
    )


def test_scales_are_compared_without_pythons_help():
    op = mc2.load(Path(os.environ["MC2_TEST_LIBRARIES"]) / "libmc2_ops.so").int8_matmul_all_reduce
    x, w = ones(7, 4, dtype=np.int8), ones(4, 40, dtype=np.int8)
    assert_all_fail(2, lambda c: op(c, x, w, changed_on(1, c, ones(40))), "scale of")
    assert_all_fail(2, lambda c: op(c, x, w, ones(40), changed_on(1, c, ones(7))), "token_scale of")


def test_a_scalar_is_shown():
    assert_all_fail(
        2,
        lambda c: mc2.matmul_all_reduce_add_rms_norm(X, W, c, epsilon=[1e-6, 1e-5][c.rank]),
        r"epsilon of \w+ is 1e-06 on rank 0 .*, but 1e-05 on rank 1",
    )


def test_a_part_is_passed_by_all_ranks_or_by_none():
    def scatter(comm):
        mc2.matmul_reduce_scatter(X, W, comm, residual=None if comm.rank else RESIDUAL[:4])

    assert_all_fail(2, scatter, r"rank 0 .* passes residual to \w+, but rank 1 .* does not")
    assert_all_fail(
        2,
        lambda c: mc2.all_gather_matmul(X, W, c, bias=BIAS if c.rank else None),
        "rank 1 .* passes bias",
    )

    def with_an_idle_rank(comm):
        if comm.rank:
            return mc2.all_gather_matmul(X[:0], W[:, :0], comm)
        return mc2.all_gather_matmul(X, W, comm, bias=BIAS)

    assert_same_bits(on_ranks(2, with_an_idle_rank)[0], Y)


def test_equal_weights_agree_however_they_are_stored():
    w = mixed(5, 300, 2000)
    forms = w, np.asfortranarray(w), mc2.pack(w)
    found = on_ranks(3, lambda c: mc2.all_to_all_matmul(X[:, share(300, c)], forms[c.rank], c))
    assert_same_bits(np.concatenate(found), contract.matmul(X, w))


def test_weights_of_each_rank_are_not_compared():
    def body(comm):
        bias = None if comm.rank else BIAS
        return mc2.matmul_all_to_all(X, W + comm.rank, comm, bias=bias, per_rank_weights=True)

    expected = np.concatenate([Y, contract.matmul(X, W + 1)])
    assert_same_bits(np.concatenate(on_ranks(2, body), 1), expected)


@pytest.mark.parametrize(
    "call",
    [
        mc2.all_reduce,
        mc2.reduce_scatter,
        mc2.all_gather,
        mc2.broadcast,
        lambda x, comm: mc2.matmul_all_reduce(x, ones(4, 4), comm),
    ],
)
def test_whole_shapes_are_compared(call):
    shapes = (2, 2, 3, 4), (2, 3, 2, 4)
    assert_all_fail(2, lambda c: call(ones(*shapes[c.rank]), c), r".*x2x3.*, but .*x3x2")


def test_bytes_are_not_truth_values():
    assert_all_fail(
        2, lambda c: mc2.all_reduce(ones(3, dtype=[bool, np.uint8][c.rank]), c, "max"), ".*bool 3"
    )


SUM = """shard.grid @g(shape = ?)
!X = tensor<?x?x ROW x f32>
func.func @f(%NAMED: !X) -> !X {
  %c = arith.constant FACTOR : f32
  %s = linalg.map ins(%NAMED : !X) outs(%NAMED : !X) (%v: f32, %unused: f32) {
    %p = arith.mulf %v, %c : f32
    linalg.yield %p : f32
  }
  %y = shard.all_reduce %s on @g grid_axes = [0] reduction = KIND : !X -> !X
  return %y : !X
}"""


def build_sum(name="x", options=(), **changes):
    defines = {"ROW": "?", "FACTOR": "2.0", "KIND": "sum"} | changes
    return mc2.jit(SUM.replace("NAMED", name), defines, options=options).f


@pytest.mark.parametrize("change", [{"KIND": "max"}, {"FACTOR": "3.0"}])
def test_two_builds_with_one_name(change):
    builds = build_sum(), build_sum(**change)
    assert_all_fail(2, lambda c: builds[c.rank](c, ones(2, 3, 4)), ".* different builds of f")


def test_targets_names_and_fixed_sizes_do_not_make_another_build():
    builds = [
        build_sum(options=[f"--target={targets()[0]}", "-g"]),
        build_sum("other", ["--target=generic", "-O0"]),
        build_sum(options=["--shape=x=?x?x4"]),
        build_sum(ROW="4"),
    ]
    for y in on_ranks(4, lambda c: builds[c.rank](c, ones(2, 3, 4))):
        assert_same_bits(y, 8 * ones(2, 3, 4))


def test_a_kernel_compares_whole_shapes_for_any_caller():
    f, shapes = build_sum(), [(2, 3, 4), (3, 2, 4)]
    assert_all_fail(2, lambda c: f(c, ones(*shapes[c.rank])), ".*2.*3")


LAYER = """!M = tensor<?x?xf32>
func.func @f(%comm: !mc2.comm, %x: !M X_IS, %up: !M UP_IS, %down: !M, %bias: tensor<?xf32>) -> !M {
  %h = mc2.matmul %x, %up : !M, !M -> !M
  %y = mc2.matmul_reduce_scatter %h, %down bias(%bias : tensor<?xf32>) across(%comm) : !M, !M -> !M
  return %y : !M
}"""


@pytest.mark.parametrize(
    ("x_is", "up_is", "compares_x"),
    [
        ("", "{mc2.shard = 1}", True),
        ("{mc2.per_rank}", "{mc2.shard = 1}", False),
        ("", "", False),
        ("{mc2.replicated}", "", True),
    ],
)
def test_what_a_users_op_compares(x_is, up_is, compares_x):
    f = mc2.jit(LAYER, {"X_IS": x_is, "UP_IS": up_is}).f

    def call(comm, differs):
        operands = {"x": X, "up": W + comm.rank, "down": W[:40] + comm.rank, "bias": BIAS}
        return f(comm, **operands | {differs: changed_on(1, comm, operands[differs])})

    assert_all_fail(2, lambda comm: call(comm, "bias"), "bias of f")
    if compares_x:
        assert_all_fail(2, lambda comm: call(comm, "x"), "x of f")
    else:
        assert [y.shape for y in on_ranks(2, lambda comm: call(comm, "x"))] == [(4, 40), (3, 40)]


def test_the_bias_of_an_all_reduce_cannot_be_a_ranks_own():
    source = LAYER.replace("reduce_scatter", "all_reduce").replace(">) ->", "> {mc2.per_rank}) ->")
    with pytest.raises(mc2.CompileError, match="has mc2.per_rank, but one rank adds it"):
        mc2.jit(source, {"X_IS": "", "UP_IS": ""})


def test_a_routers_weights_are_compared():
    f = mc2.jit(
        """!M = tensor<?x?xf32>
!Table = tensor<?x?xi64>
func.func @f(%comm: !mc2.comm, %x: !M {mc2.shard = 0}, %router: !M, %active: tensor<?xi1>,
             %experts: i64) -> !Table {
  %scores = mc2.matmul %x, %router : !M, !M -> !M
  %ids = arith.fptosi %scores : !M to !Table
  %own = arith.index_cast %experts : i64 to index
  %counts = mc2.count_tokens ids(%ids : !Table) active(%active : tensor<?xi1>) experts(%own)
      across(%comm) : !Table
  return %counts : !Table
}""",
        options=["--no-verify-invariance"],
    ).f

    def call(comm, router):
        return f(comm, ones(3, 1), router, ones(3, dtype=bool), 1 + comm.rank)

    assert_all_fail(2, lambda comm: call(comm, changed_on(1, comm, ones(1, 1))), "router of f")


def test_the_manual_lists_what_each_bundled_op_compares():
    manifest = json.loads((Path(os.environ["MC2_TEST_LIBRARIES"]) / "mc2_ops.json").read_text())
    built = {
        kernel["op"]: {each["name"] for each in kernel["parameters"] if each.get("replicated")}
        for kernel in manifest["kernels"]
    }
    page = (Path(__file__).parents[2] / "docs/reference/agreement.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (`.*`) \|$", page, re.M)
    listed = {
        op: set(re.findall(r"`(\w+)`", operands))
        for ops, operands in rows
        for op in re.findall(r"`(\w+)`", ops)
    }
    assert listed == {op: names for op, names in built.items() if names}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the library is for x86-64")
def test_a_library_of_the_first_release(tmp_path):
    released = Path(__file__).parents[1] / "released/Inputs/libreleased.so"
    (tmp_path / "libcopy.so").write_bytes(released.read_bytes())
    copies = [mc2.load(path).matmul_all_reduce for path in (released, tmp_path / "libcopy.so")]

    def layer(comm, bias):
        own = share(300, comm)
        return copies[comm.rank](comm, X[:, own], W[own], bias)

    for y in on_ranks(2, lambda comm: layer(comm, None if comm.rank else BIAS)):
        assert_same_bits(y, Y)
    assert_all_fail(2, lambda comm: layer(comm, changed_on(1, comm, BIAS)), "bias of")
    copies[1] = lambda comm, x, w, bias: mc2.matmul_all_reduce(x, w, comm, bias=bias)
    assert_all_fail(2, lambda comm: layer(comm, BIAS), ".* different builds")
