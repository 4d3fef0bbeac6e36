"""What CANN's operators give on each rank, in the contract's order and with none of our code.

Each function takes the arguments of all ranks, by aclnn's names, and one rank's among them. Ranks
are in one group if they pass one name for it. Results are not yet rounded to their types.
"""

import contract
import ml_dtypes
import numpy as np
from contract import f32

LARGEST = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344}


def wide(array):
    if array.dtype.kind in "iu" and array.itemsize == 8:
        return array.astype(np.uint32).view(f32)
    return array.astype(f32)


def matrix(array):
    return wide(array).reshape(np.prod(array.shape[:-1], dtype=int), array.shape[-1])


def as_type(values, dtype):
    return np.asarray(values, f32).astype(dtype).astype(f32)


def first(call, *names):
    return next((call[name] for name in names if call.get(name) is not None), None)


def peers(calls, own, group="group"):
    """The group's calls, and this rank's number among them."""
    found = [each for each in calls if each[group] == own[group]]
    return found, next(rank for rank, each in enumerate(found) if each is own)


def over_ranks(terms):
    half = -(-len(terms) // 2)
    return terms[0] if len(terms) == 1 else over_ranks(terms[:half]) + over_ranks(terms[half:])


def in_turn(terms):
    return sum(terms, f32(0))


def spread(scale, shape, group_size=0, is_weights=False):
    """The scale of each element."""
    if scale is None:
        return np.ones(shape, f32)
    values = wide(scale)
    if scale.dtype == ml_dtypes.float8_e8m0fnu:
        runs = (
            values.swapaxes(1, 2).reshape(-1, shape[1])
            if is_weights
            else matrix(values.reshape(shape[0], -1))
        )
        return runs.repeat(32, 0 if is_weights else 1)[: shape[0], : shape[1]]
    if values.size == 1 or (values.size == shape[is_weights] and not group_size):
        return np.broadcast_to(values.reshape((1, -1) if is_weights else (-1, 1)), shape)
    k, n, m = (group_size >> shift & 0xFFFF for shift in (0, 16, 32))
    rows, columns = (k, n) if is_weights else (m, k)
    by_row = matrix(values).repeat(rows or shape[0] // len(matrix(values)), 0)
    return by_row.repeat(columns or shape[1] // values.shape[-1], 1)[: shape[0], : shape[1]]


def quantized(rows, dtype):
    """The codes as floats, and each row's scale."""
    scale = abs(rows).max(-1, keepdims=True, initial=0) / f32(LARGEST[np.dtype(dtype).name])
    steps = rows / np.where(scale == 0, 1, scale)
    return (np.rint(steps) if dtype == np.int8 else as_type(steps, dtype)), scale


def is_int8(call):
    return all(call[name].dtype.name in ("int8", "int4") for name in ("x1", "x2"))


def operands(call):
    """x, w, the bias and the term of a matmul of floats. The last two may be None."""
    x, w, bias = matrix(call["x1"]), wide(call["x2"]), first(call, "bias")
    w, bias = w.T if call.get("transposeX2") else w, None if bias is None else wide(bias)
    term = None if call.get("x3") is None else matrix(call["x3"])
    if (scale := first(call, "antiquantScale")) is not None:
        group = call.get("antiquantGroupSize", 0) and call["antiquantGroupSize"] | 1 << 16
        if (offset := first(call, "antiquantOffset")) is not None:
            w = w + spread(offset, w.shape, group, True)
        return x, as_type(w * spread(scale, w.shape, group, True), scale.dtype), bias, term
    of_x, of_w = first(call, "x1Scale", "pertokenScale"), first(call, "x2Scale", "dequantScale")
    if of_w is None:
        return x, w, bias, term
    is_by_block = of_w.size not in (1, w.shape[1]) or of_w.dtype == ml_dtypes.float8_e8m0fnu
    of_x = spread(of_x, x.shape, call.get("groupSize", 0))
    of_w = spread(of_w, w.shape, call.get("groupSize", 0), True)
    if bias is not None and not is_by_block and call["x1"].itemsize == 1:
        scaled = bias * of_w[0] * of_x[:, :1]
        bias, term = None, scaled if term is None else scaled + term
    return x * of_x, w * of_w, bias, term


def plus(total, *terms):
    for term in terms:
        total = total if term is None else total + term
    return total


def product(call, with_term=True):
    if not is_int8(call):
        x, w, bias, term = operands(call)
        return plus(contract.matmul(x, w), bias, term)
    x, w, bias = matrix(call["x1"]), wide(call["x2"]), first(call, "bias")
    is_whole = bias is not None and bias.dtype == np.int32
    sums = (np.float64(x) @ np.float64(w) + (bias if is_whole else 0)).astype(f32)
    scaled = sums * spread(first(call, "x2Scale", "dequantScale"), w.shape, 0, True)[0]
    scaled = scaled * spread(first(call, "x1Scale", "pertokenScale"), x.shape)[:, :1]
    term = matrix(call["x3"]) if with_term and call.get("x3") is not None else None
    return plus(scaled, None if is_whole or bias is None else wide(bias), term)


def sum_of_given(terms, dtype):
    if all(term is None for term in terms):
        return None
    return as_type(over_ranks([f32(-0.0) if term is None else term for term in terms]), dtype)


def sum_of_products(group, dtype):
    if is_int8(group[0]):
        terms = [None if each.get("x3") is None else matrix(each["x3"]) for each in group]
        total = over_ranks([product(each, with_term=False) for each in group])
        return plus(total, sum_of_given(terms, dtype))
    x, w, biases, terms = zip(*map(operands, group), strict=True)
    is_wide = first(group[0], "x2Scale") is not None or any(
        each.get("bias") is not None and each["bias"].dtype == f32 for each in group
    )
    sums = (sum_of_given(each, f32 if is_wide else dtype) for each in (biases, terms))
    return plus(contract.matmul(np.hstack(x), np.vstack(w)), *sums)


def matmul_all_reduce(calls, own):
    group, _ = peers(calls, own)
    if own.get("commQuantScale1") is None:
        return {"output": sum_of_products(group, own["output"].dtype)}
    there, back = wide(own["commQuantScale1"]), wide(own["commQuantScale2"])

    def through(values, scale):
        return (np.nan_to_num(np.rint(values / scale)).clip(-128, 127) + 0) * scale

    return {"output": through(in_turn([through(product(each), there) for each in group]), back)}


def with_norm(total, dtype, gamma, epsilon):
    total = as_type(total, dtype)
    return total, contract.normalized(total, epsilon) * wide(gamma) if len(total) else total


def matmul_all_reduce_add_rms_norm(calls, own):
    dtype = own["residual"].dtype
    total = sum_of_products(peers(calls, own)[0], dtype) + matrix(own["residual"])
    y, norm = with_norm(total, dtype, own["gamma"], own["epsilon"])
    return {"y" if "y" in own else "residual": y, "normOut": norm}


def matmul_reduce_scatter(calls, own):
    group, rank = peers(calls, own)
    return {"output": np.array_split(sum_of_products(group, own["output"].dtype), len(group))[rank]}


def all_gather_matmul(calls, own):
    group, _ = peers(calls, own)
    rows = [product(own | {"x1": each["x1"], "x1Scale": each.get("x1Scale")}) for each in group]
    return {"output": np.vstack(rows), "gatherOut": np.vstack([wide(each["x1"]) for each in group])}


def matmul_all_to_all(calls, own):
    group, rank = peers(calls, own)
    return {"output": np.vstack([np.array_split(product(c), len(group), 1)[rank] for c in group])}


def all_to_all_matmul(calls, own):
    group, rank = peers(calls, own)

    def arrived(name):
        return np.hstack([np.array_split(each[name], len(group))[rank] for each in group])

    rows = arrived("x1")
    changes = {"x1": rows}
    if own.get("x1QuantMode") == 7:
        dtype = np.int8 if own["x2"].dtype == np.int8 else ml_dtypes.float8_e4m3fn
        smoothing = 1 if own.get("x1Scale") is None else wide(own["x1Scale"])
        codes, scale = quantized(wide(rows) * smoothing, dtype)
        changes = {"x1": codes.astype(dtype), "x1Scale": scale}
    elif own.get("x1QuantMode") == 6:
        changes["x1Scale"] = arrived("x1Scale")
    return {"output": product(own | changes), "alltoAllOut": wide(rows)}


def quant_sum(calls, own):
    group, rank = peers(calls, own)
    terms = [matrix(each["x"]) * spread(each["scales"], matrix(each["x"]).shape) for each in group]
    is_whole = own["output"].size == own["x"].size
    return {
        "output": np.array_split(in_turn(terms), 1 if is_whole else len(group))[
            rank * (not is_whole)
        ]
    }


def all_to_all_all_gather_batch_matmul(calls, own):
    def with_experts(call):
        group, rank = peers(calls, call, "groupEp")
        return np.stack([np.split(wide(each["x"]), len(group))[rank] for each in group], 1)

    shards = [with_experts(each) for each in peers(calls, own, "groupTp")[0]]
    rows = np.concatenate(shards, 2 if own["xShardType"] else 3)
    rows = rows.reshape(len(rows), -1, rows.shape[-1])
    bias = None if own.get("bias") is None else wide(own["bias"]).reshape(len(rows), 1, -1)
    y = as_type(plus(contract.matmul(rows, wide(own["weight"])), bias), own["x"].dtype)
    z = np.float64(y)
    gelu = z / (1 + np.exp(-2 * np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
    activated = [y, gelu, z / (1 + np.exp(-z)), np.maximum(y, 0), z / (1 + np.exp(-1.702 * z))]
    return {"y1Out": activated[own["actType"]], "y2Out": rows, "y3Out": y}


def batch_matmul_reduce_scatter_all_to_all(calls, own):
    homes, home = peers(calls, own, "groupEp")

    def from_experts(call):
        shards, shard = peers(calls, call, "groupTp")
        x = np.concatenate([wide(each["x"]) for each in shards], 2)
        y = contract.matmul(x, np.concatenate([wide(each["weight"]) for each in shards], 1))
        y = np.split(np.split(y, len(homes), 1)[home], len(shards), 2 - call["yShardType"])[shard]
        return y if call.get("bias") is None else y + wide(call["bias"]).reshape(len(y), 1, -1)

    return {"out": np.concatenate([from_experts(each) for each in homes])}


def runs(rows, counts):
    return np.split(rows, np.cumsum(counts)[:-1])


def of_expert(call, rows, scale, expert):
    weights, scales = call["gmmWeight"][expert], first(call, "gmmWeightScale")
    own = scales if scales is None or scales.size == 1 else scales[expert]
    transposed = {"transposeX2": call.get("transGmmWeight")}
    return product({"x1": rows, "x1Scale": scale, "x2": weights, "x2Scale": own} | transposed)


def shared_expert(own):
    if own.get("mmX") is None:
        return {}
    names = {"x1": "mmX", "x2": "mmWeight", "x1Scale": "mmXScale", "x2Scale": "mmWeightScale"}
    names["transposeX2"] = "transMmWeight"
    return {"mmY": product({ours: own.get(theirs) for ours, theirs in names.items()})}


def all_to_all_v_grouped_matmul(calls, own):
    (group, rank), experts = peers(calls, own), len(own["gmmWeight"])
    pieces = [
        (runs(each["gmmX"], each["sendCounts"])[rank * experts + j], each.get("gmmXScale"), j)
        for j in range(experts)
        for each in group
    ]
    y = np.vstack([of_expert(own, *piece) for piece in pieces if len(piece[0])])
    rows = np.vstack([wide(rows) for rows, *_ in pieces])
    return {"gmmY": y, "permuteOut": rows} | shared_expert(own)


def grouped_matmul_all_to_all_v(calls, own):
    (group, rank), experts = peers(calls, own), len(own["gmmWeight"])
    pieces = []
    for each in group:
        by_expert = runs(each["gmmX"], np.reshape(each["sendCounts"], (-1, experts)).T.ravel())
        for j in range(experts):
            if len(rows := by_expert[j * len(group) + rank]):
                pieces.append(of_expert(each, rows, each.get("gmmXScale"), j))
    return {"y": np.vstack(pieces)} | shared_expert(own)


def choices_of(call):
    """Each token's choices that are not masked, as (place in the row, id). Shared ids are < 0."""
    ids, mask = call["expertIds"], first(call, "xActiveMask")
    active = np.broadcast_to(
        True if mask is None else mask if mask.ndim == 2 else mask[:, None], ids.shape
    )
    shared = call["sharedExpertNum"] if call.get("sharedExpertRankNum") else 0
    return [
        [(k, ids[t, k]) for k in np.flatnonzero(active[t])]
        + [(None, -1 - each) for each in range(shared * active[t].any())]
        for t in range(len(ids))
    ]


def arrivals(group, rank):
    """By expert of the rank, and by source, the (source, token, place, id) of its rows."""
    own = group[rank]
    shared_ranks = own.get("sharedExpertRankNum", 0)
    if rank < shared_ranks:
        copies = shared_ranks // own["sharedExpertNum"]
        wanted = [(-1 - rank // copies, range(rank % copies, len(group), copies))]
    else:
        count = own["moeExpertNum"] // (len(group) - shared_ranks)
        wanted = [((rank - shared_ranks) * count + j, range(len(group))) for j in range(count)]
    return [
        [
            [
                (source, token, place, chosen)
                for token, choices in enumerate(choices_of(call))
                for place, chosen in choices
                if chosen == expert and source in sources
            ]
            for source, call in enumerate(group)
        ]
        for expert, sources in wanted
    ]


def flat(blocks):
    return [row for of_expert in blocks for of_source in of_expert for row in of_source]


def shards_from(calls, own):
    """The calls that share this rank's experts, beginning with its own."""
    shards, shard = peers(calls, own, "groupTp") if own.get("tpWorldSize", 0) > 1 else ([own], 0)
    return shards[shard:] + shards[:shard]


def dispatch(calls, own):
    """It gives only the leading elements of each result."""
    rows, scales, mode = [], [], own.get("quantMode", 0)
    for shard in shards_from(calls, own):
        group, rank = peers(calls, shard, "groupEp")
        for source, token, _, expert in flat(arrivals(group, rank)):
            call = group[source]
            row, factors = wide(call["x"][token]), first(call, "scales")
            if mode and factors is not None:
                shared = call["sharedExpertNum"] if call.get("sharedExpertRankNum") else 0
                row = row * factors[-1 - expert if expert < 0 else shared + expert]
            if mode == 1:
                row = np.rint(row).clip(-128, 127)
            elif mode:
                row, scale = quantized(
                    row.reshape(-1, 128 if mode == 3 else len(row)), own["expandX"].dtype
                )
                scales.append(scale.ravel())
            rows.append(row.ravel())
    group, rank = peers(calls, own, "groupEp")
    blocks = arrivals(group, rank)
    totals = [sum(map(len, each)) for each in blocks] if len(blocks) > 1 else [len(rows)]
    results = {
        "expandX": np.reshape(rows, (-1, own["x"].shape[1])),
        "expertTokenNums": totals if own["expertTokenNumsType"] else np.cumsum(totals),
        "epRecvCounts": np.cumsum([len(each) for of_expert in blocks for each in of_expert]),
    }
    if own.get("expertScales") is not None:
        results["expandScales"] = [
            1 if place is None else group[source]["expertScales"][token, place]
            for source, token, place, _ in flat(blocks)
        ]
    return results | ({"dynamicScales": np.concatenate([[], *scales])} if mode > 1 else {})


def experts_rows(calls, call):
    """The rank's rows, summed over the ranks that share its experts."""
    group, rank = peers(calls, call, "groupEp")
    count, parts = len(flat(arrivals(group, rank))), []
    for shard in peers(calls, call, "groupTp")[0] if call.get("tpWorldSize", 0) > 1 else [call]:
        order = shards_from(calls, shard)
        before = order[: next(at for at, each in enumerate(order) if each is call)]
        start = sum(len(flat(arrivals(*peers(calls, each, "groupEp")))) for each in before)
        parts.append(wide(shard["expandX"][start : start + count]))
    rows = as_type(over_ranks(parts), call["expandX"].dtype)
    if call.get("commQuantMode"):
        codes, scale = quantized(rows.reshape(-1, 8), np.int8)
        rows = as_type((codes + 0) * scale, call["expandX"].dtype).reshape(rows.shape)
    return rows


def combine(calls, own):
    (group, home), dtype = peers(calls, own, "groupEp"), own["expandX"].dtype
    returned = {}
    for rank, call in enumerate(group):
        for (source, *key), row in zip(
            flat(arrivals(group, rank)), experts_rows(calls, call), strict=True
        ):
            if source == home:
                returned[tuple(key)] = row
    first_copy = own["moeExpertNum"] + own.get("zeroExpertNum", 0)
    first_constant = first_copy + own.get("copyExpertNum", 0)
    x = np.zeros((len(own["expertIds"]), own["expandX"].shape[1]), f32)
    for token, choices in enumerate(choices_of(own)):
        for place, expert in choices:
            row = returned.get((token, place, expert), 0)
            if expert >= first_copy:
                row = wide(own["oriX"][token])
            if expert >= first_constant:
                a, b, v = (
                    wide(own[f"constExpert{name}"][expert - first_constant])
                    for name in ("Alpha1", "Alpha2", "V")
                )
                row = as_type(a * row + b * v, dtype)
            is_weighed = place is not None and own["expertScales"].size
            weight = own["expertScales"][token, place] if is_weighed else 1
            x[token] = contract.fma(weight, row, x[token])
    for name in "sharedExpertX", "residualX":
        x = x if own.get(name) is None else x + matrix(own[name])
    if "gamma" not in own:
        return {"xOut": x}
    x, y = with_norm(x, dtype, own["gamma"], own["normEps"])
    mean_square = contract.row_sum(x, x) / f32(x.shape[1]) if len(x) else x[:, 0]
    return {"xOut": x, "yOut": y, "rstdOut": 1 / np.sqrt(mean_square + f32(own["normEps"]))}


def update_expert(calls, own):
    entries = own["eplbTable"][own["expertIds"]]
    copies, tokens = entries[..., 0], np.arange(len(entries))[:, None]
    copy = (
        tokens % copies
        if own["balanceMode"]
        else own["localRankId"] // -(-own["worldSize"] // copies)
    )
    kept = np.ones(copies.shape, bool)
    if own.get("pruningThreshold") is not None:
        weights = wide(own["expertScales"])
        kept = weights >= own["pruningThreshold"] * contract.row_sum(weights)[:, None]
        kept &= True if own.get("activeMask") is None else own["activeMask"][:, None]
    chosen = np.take_along_axis(entries, 1 + copy[..., None], -1)[..., 0]
    return {"balancedExpertIds": chosen, "balancedActiveMask": kept}


# The first whose key is in a function's name is for it.
BY_NAME = {
    "Dispatch": dispatch,
    "Combine": combine,
    "UpdateExpert": update_expert,
    "AllGatherBatch": all_to_all_all_gather_batch_matmul,
    "BatchMatMul": batch_matmul_reduce_scatter_all_to_all,
    "MatMulAlltoAllv": grouped_matmul_all_to_all_v,
    "Grouped": all_to_all_v_grouped_matmul,
    "AddRmsNorm": matmul_all_reduce_add_rms_norm,
    "MatmulAllReduce": matmul_all_reduce,
    "MatmulReduceScatter": matmul_reduce_scatter,
    "AllGather": all_gather_matmul,
    "MatmulAlltoAll": matmul_all_to_all,
    "AlltoAll": all_to_all_matmul,
    "Quant": quant_sum,
}


def expected(function, calls, own):
    return next(each for key, each in BY_NAME.items() if key in function)(calls, own)
