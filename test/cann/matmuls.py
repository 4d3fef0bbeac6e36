"""CANN's matmul operators give the reference's bits through aclnn, in each kind of operand."""

# REQUIRES: python-package
# RUN: %pytest %s

import aclnn
import cann_reference
import ml_dtypes
import numpy as np
import pytest
from cann_checks import Maker, bf16, compare, e4m3, e5m2, e8m0, f16, f32, grid, out, run, verify

M, K, N = 6, 192, 12
i4, i8, i32 = ml_dtypes.int4, np.int8, np.int32


def blocks(m, n, k):
    return m << 32 | n << 16 | k


def floats(new, dtype, m=M, k=K):
    return {"x1": new(dtype, m, k), "x2": new(dtype, N, k).T, "bias": new(dtype, N)}


def quantized_weights(new, codes=i8, shape=(N,), group=0):
    return floats(new, f16) | {
        "x2": new(codes, K, N),
        "antiquantScale": new.scale(f16, *shape),
        "antiquantOffset": new(f16, *shape),
        "antiquantGroupSize": group,
    }


def int8(new):
    return {"x1": new(i8, M, K), "x2": new(i8, K, N), "bias": new(i32, N)}


def packed(scale):
    return scale.view(np.uint32).astype(np.uint64) | 1 << 46


def scaled(new, kind, m=M, k=K):
    """The operands of the newer operators."""
    x, w = {"int8": (i8, i8), "int4": (i4, i4), "mixed": (e5m2, e4m3)}.get(kind, (e4m3, e4m3))
    operands = {
        "x1": new(x, m, k),
        "x2": new(w, k, N),
        "bias": new(i32 if "int" in kind else f32, N),
    }
    if kind == "tensor":
        return operands | {"x1Scale": new.scale(f32, 1), "x2Scale": new.scale(f32, 1)}
    if kind == "mx":
        pairs = -(-k // 64)
        return operands | {
            "x1Scale": new.scale(e8m0, m, pairs, 2),
            "x2Scale": new.scale(e8m0, pairs, N, 2),
        }
    if kind == "block":
        scales = {"x1Scale": new.scale(f32, 2, 2), "x2Scale": new.scale(f32, 2, 3)}
        return operands | scales | {"groupSize": blocks(4, 5, 128)}
    return operands | {"x1Scale": new.scale(f32, m), "x2Scale": new.scale(f32, N)}


KINDS = ["int8", "int4", "token", "mixed", "tensor", "mx", "block"]
ALL_REDUCES = {
    "MatmulAllReduce": lambda new: floats(new, f16),
    "MatmulAllReduceV2": lambda new: floats(new, f16) | {"x3": new(f16, 2, M // 2, N)},
    "WeightQuantMatmulAllReduce": lambda new: quantized_weights(new) | {"x3": new(f16, M, N)},
    "MatmulAllReduceV3": lambda new: floats(new, f16) | {"commMode": "ai_cpu"},
    "QuantMatmulAllReduceV5": lambda new: scaled(new, "block"),
    "WeightQuantMatmulAllReduceV2 by tensor": lambda new: quantized_weights(new, shape=(1,)),
    "WeightQuantMatmulAllReduce in int4": lambda new: quantized_weights(new, i4, (2, N), 128),
    "QuantMatmulAllReduce": lambda new: int8(new) | {"dequantScale": packed(new.scale(f32, N))},
    "QuantMatmulAllReduceV2": lambda new: (
        int8(new)
        | {
            "dequantScale": new.scale(bf16, 1, N),
            "pertokenScale": new.scale(f32, M),
            "x3": new(f16, M, N),
        }
    ),
    "QuantMatmulAllReduceV3": lambda new: (
        ALL_REDUCES["QuantMatmulAllReduceV2"](new)
        | {
            "commQuantScale1": 20 * Maker(8).scale(f16, N),
            "commQuantScale2": 30 * Maker(9).scale(f16, N),
        }
    ),
} | {
    f"QuantMatmulAllReduceV4 {kind}": lambda new, kind=kind: (
        scaled(new, kind) | {"x3": new(f16, M, N)}
    )
    for kind in KINDS
}


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", ALL_REDUCES)
def test_all_reduce(name, ranks):
    verify(
        name.split()[0], lambda _, new: ALL_REDUCES[name](new) | {"output": out(f16, M, N)}, ranks
    )


def test_the_comparison_notices_one_ranks_bias():
    before, after = run(
        "MatmulAllReduce", lambda _, new: floats(new, f16) | {"output": out(f16, M, N)}, [range(2)]
    )
    before[1]["bias"] = None
    with pytest.raises(AssertionError):
        compare("MatmulAllReduce", before, after)


@pytest.mark.parametrize("dtype", [bf16, f32])
def test_any_rank_may_leave_its_bias_out_or_have_it_in_f32(dtype):
    def make(rank, new):
        bias = [None, new(f32, N), new(dtype, N)][rank]
        return floats(new, dtype, k=[70, 0, 300][rank]) | {
            "bias": bias,
            "output": out(dtype, N, M).T,
        }

    verify("MatmulAllReduce", make)


def test_fp8_in_blocks_gives_the_same_bits_on_any_ranks():
    new = Maker(0)
    x, w, of_x, of_w = (
        new(e4m3, M, 768),
        new(e5m2, 768, N),
        new.scale(f32, M, 6),
        new.scale(f32, 6, 1),
    )

    def on(ranks):
        def make(rank, _):
            axes = {"x1": (x, 1), "x2": (w, 0), "x1Scale": (of_x, 1), "x2Scale": (of_w, 0)}
            own = {name: np.split(whole, ranks, axis)[rank] for name, (whole, axis) in axes.items()}
            return own | {"groupSize": blocks(1, 128, 128), "output": out(f32, M, N)}

        return verify("QuantMatmulAllReduceV4", make, ranks)[0]["output"].tobytes()

    assert on(1) == on(2) == on(3)


@pytest.mark.parametrize("place", ["", "Inplace"])
@pytest.mark.parametrize("kind", ["", "Quant", "WeightQuant"])
@pytest.mark.parametrize("is_residual_own", [False, True])
def test_add_rms_norm(place, kind, is_residual_own):
    def make(_, new):
        shape = 1, M, N
        norm = {
            "residual": (new if is_residual_own else Maker(7))(f16, *shape),
            "gamma": new(f16, N),
            "epsilon": 1e-3,
            "normOut": out(f16, *shape),
        }
        operands = ALL_REDUCES[f"{kind}MatmulAllReduce"](new)
        operands.pop("x3", None)
        return operands | norm | ({} if place else {"y": out(f16, *shape)})

    verify(f"{place}{kind}MatmulAllReduceAddRmsNorm", make)


@pytest.mark.parametrize("kind", [None, *KINDS])
def test_reduce_scatter_and_all_gather(kind):
    def operands(new):
        return scaled(new, kind) if kind else floats(new, bf16)

    def gathering(_, new):
        own = operands(new)
        rows = None if kind == "int4" else out(own["x1"].dtype, 3 * M, K)
        return own | {"output": out(bf16, 3 * M, N), "gatherOut": rows}

    version = "V2" if kind else ""
    verify(
        f"MatmulReduceScatter{version}",
        lambda _, new: operands(new) | {"output": out(bf16, M // 3, N)},
    )
    verify(f"AllGatherMatmul{version}", gathering)


@pytest.mark.parametrize("kind", [None, *KINDS])
def test_matmul_all_to_all(kind):
    def make(_, new):
        return (scaled(new, kind) if kind else floats(new, f16)) | {
            "output": out(f16, 3 * M, N // 3)
        }

    verify("QuantMatmulAlltoAll" if kind else "MatmulAlltoAllV2", make)


@pytest.mark.parametrize("kind", ["floats", "wide bias", "int8", "fp8", "weights", "token", "mx"])
def test_all_to_all_matmul(kind):
    def make(_, new):
        own = floats(new, bf16) | {"x1": new(bf16, M, K // 3), "output": out(bf16, M // 3, N)}
        if kind == "wide bias":
            own |= {"bias": new(f32, N), "x2": new(bf16, N, K), "transposeX2": True}
        if kind in ("int8", "fp8", "weights"):
            own |= {"x2": new(e4m3 if kind == "fp8" else i8, K, N), "x2Scale": new.scale(f32, N)}
        if kind in ("int8", "fp8"):
            own |= {"x1QuantMode": 7, "x1QuantDtype": 36, "x1Scale": new(bf16, K)}
        if kind in ("token", "mx"):
            own |= scaled(new, kind, M // 3) | {"x1": new(e4m3, M, K // 3)}
        if kind == "mx":
            own |= {"x1QuantMode": 6, "x1Scale": new.scale(e8m0, M, 1, 2)}
        return own | {"alltoAllOut": out(own["x1"].dtype, M // 3, K)}

    verify("AlltoAllMatmul" if kind in ("floats", "wide bias") else "AlltoAllQuantMatmul", make)


@pytest.mark.parametrize(
    ("function", "rows"), [("QuantAllReduce", M), ("QuantReduceScatter", M // 3)]
)
@pytest.mark.parametrize("codes", [i8, e5m2])
def test_sums_of_quantised_terms(function, rows, codes):
    def make(_, new):
        scales = new.scale(f32, M, 2) if codes is i8 else new.scale(e8m0, M, 4, 2)
        return {"x": new(codes, M, 256), "scales": scales, "output": out(bf16, rows, 256)}

    verify(function, make)


@pytest.mark.parametrize(("shard", "activation"), [(0, 0), (1, 1), (0, 2), (1, 3), (1, 4)])
@pytest.mark.parametrize(("dtype", "of_bias"), [(f16, f16), (bf16, f32)])
def test_batch_matmuls_over_two_groups(shard, activation, dtype, of_bias):
    ep, tp, experts, capacity, hidden, inner = 3, 2, 2, 4, 6, 90
    home = (ep * experts, *((capacity // tp, hidden) if shard else (capacity, hidden // tp)))
    away, sizes = (experts, ep * capacity), {"epWorldSize": ep, "tpWorldSize": tp}

    def there(_, new):
        operands = {"x": new(dtype, *home), "weight": new(dtype, experts, hidden, inner)}
        outputs = {f"y{n}Out": out(dtype, *away, hidden if n == 2 else inner) for n in (1, 2, 3)}
        options = {
            "xShardType": shard,
            "actType": activation,
            "bias": new(of_bias, experts, 1, inner),
        }
        return operands | outputs | options | sizes

    def back(_, new):
        operands = {"x": new(dtype, *away, inner), "weight": new(dtype, experts, inner, hidden)}
        bias = new(of_bias, experts, home[2]) if activation else None
        return operands | sizes | {"yShardType": shard, "bias": bias, "out": out(dtype, *home)}

    verify("AlltoAllAllGatherBatchMatMul", there, groups=grid(ep, tp))
    verify("BatchMatMulReduceScatterAlltoAll", back, groups=grid(ep, tp))


@pytest.mark.parametrize("codes", [None, i8, e4m3])
def test_grouped_matmuls(codes):
    counts = np.array([[1, 0, 2, 5, 0, 0], [3, 0, 1, 1, 0, 2], [0, 0, 4, 0, 7, 1]])
    depth, dtype = 135, codes or f16

    def make(rank, new, is_to_experts):
        lists = counts[rank].tolist(), counts[:, 2 * rank : 2 * rank + 2].ravel().tolist()
        sent, received = lists if is_to_experts else lists[::-1]
        own = {"sendCounts": sent, "recvCounts": received, "epWorldSize": 3}
        own |= {"gmmX": new(dtype, sum(sent), depth), "gmmWeight": new(dtype, 2, depth, N)}
        own |= {"mmX": new(dtype, M, K), "mmWeight": new(dtype, K, N), "mmY": out(f16, M, N)}
        if codes:
            own |= {name: new.scale(f32, 1) for name in ("gmmXScale", "mmXScale", "mmWeightScale")}
            own["gmmWeightScale"] = new.scale(f32, 2, N)
        else:
            own |= {"gmmWeight": new(dtype, 2, N, depth), "transGmmWeight": True}
        if is_to_experts:
            own |= {"permuteOutFlag": True, "permuteOut": out(dtype, sum(received), depth)}
        return own | {"gmmY" if is_to_experts else "y": out(f16, sum(received), N)}

    kind = "Quant" if codes else ""
    verify(f"AlltoAllv{kind}GroupedMatMul", lambda rank, new: make(rank, new, True))
    verify(f"{kind}GroupedMatMulAlltoAllv", lambda rank, new: make(rank, new, False))


@pytest.mark.parametrize("split", range(4))
def test_grouped_all_reduce(split):
    sizes = [4, 0, 2]
    makers = [Maker(rank) for rank in range(3)]
    operands = [[floats(new, bf16, m) | {"bias": new(f32, N)} for m in sizes] for new in makers]

    def body(rank, group):
        x, w, bias = ([each[name] for each in operands[rank]] for name in ("x1", "x2", "bias"))
        y = [out(bf16, m, N) for m in ([sum(sizes)] if split >= 2 else sizes)]
        own = {"x": [np.vstack(x)] if split % 2 else x, "weight": w, "bias": bias, "y": y}
        own |= {"splitItem": split, "group": group, "groupList": sizes}
        with pytest.raises(aclnn.Failure, match="161002: bias has 2 tensors, but must have 3"):
            aclnn.prepare("GroupedMatMulAllReduce", **own | {"bias": bias[:2]})
        if split % 2:
            with pytest.raises(aclnn.Failure, match=r"\(4, 4, 6\), but must have 3 sizes"):
                aclnn.prepare("GroupedMatMulAllReduce", **own | {"groupList": [4, 4, 6]})
        aclnn.call("GroupedMatMulAllReduce", **own)
        return np.vstack(y).tobytes()

    sums = [cann_reference.sum_of_products(each, bf16) for each in zip(*operands, strict=True)]
    assert aclnn.on_devices(body, range(3)) == [np.vstack(sums).astype(bf16).tobytes()] * 3
