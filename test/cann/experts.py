"""CANN's dispatch and combine give the reference's bits through aclnn."""

# REQUIRES: python-package
# RUN: %pytest %s

import numpy as np
import pytest
from cann_checks import bf16, e4m3, f16, f32, grid, out, verify

K, ROOM = 3, 80
SPECIAL = {"zeroExpertNum": 1, "copyExpertNum": 2, "constExpertNum": 2}
# Ranks for experts, shards of each, and the other settings.
LAYERS = {
    "plain": (3, 1, {"moeExpertNum": 6}),
    "shared ranks": (6, 1, {"moeExpertNum": 4, "sharedExpertNum": 2, "sharedExpertRankNum": 4}),
    "special experts": (2, 1, {"moeExpertNum": 4} | SPECIAL),
    "sharded experts": (2, 3, {"moeExpertNum": 1, "sharedExpertNum": 1, "sharedExpertRankNum": 1}),
}


def routing(layer, device, mask=None):
    """What both operators take. Ranks have 5, 0, 7, ... tokens."""
    ep, tp, settings = LAYERS[layer]
    tokens, random = [5, 0, 7][device % 3], np.random.RandomState(device)
    ids = sum(settings.get(name, 0) for name in ("moeExpertNum", *SPECIAL))
    own = {"epWorldSize": ep, "epRankId": device // tp, "tpWorldSize": tp, "tpRankId": device % tp}
    own["expertIds"] = random.randint(0, ids, (tokens, K), np.int32)
    own["expertScales"] = random.randn(tokens, K).astype(f32)
    if mask:
        own["xActiveMask"] = random.rand(*(tokens, K)[:mask]) < 0.6
        # What is masked must not be read.
        own["expertIds"][~own["xActiveMask"]] = 999
        own["expertScales"][~own["xActiveMask"]] = np.nan
    return settings | own


def groups_of(layer):
    ep, tp, _ = LAYERS[layer]
    return grid(ep, tp) if tp > 1 else [range(ep)]


def dispatch(layer, version="V3", mask=None, columns=21, codes=f16, **options):
    def make(device, new):
        own = routing(layer, device, mask)
        shared_ranks = own.get("sharedExpertRankNum", 0)
        experts = own["moeExpertNum"] // (own["epWorldSize"] - shared_ranks)
        experts = 1 if own["epRankId"] < shared_ranks else experts
        own |= {"x": new(f16, len(own["expertIds"]), columns), "expandX": out(codes, ROOM, columns)}
        own |= {"expertTokenNums": out(np.int64, experts), "expertTokenNumsType": device % 2}
        own["epRecvCounts"] = out(np.int32, own["tpWorldSize"] * experts * own["epWorldSize"])
        own |= {"tpRecvCounts": out(np.int32, own["tpWorldSize"]), "expandScales": out(f32, ROOM)}
        own["assistInfoForCombine" if version else "expandIdx"] = out(np.int32, ROOM)
        if mode := options.get("quantMode"):
            own["scales"] = 50 * new(
                f32, own["moeExpertNum"] + own.get("sharedExpertNum", 0), columns
            )
            own["dynamicScales"] = out(f32, ROOM, columns // 128) if mode == 3 else out(f32, ROOM)
        return own | options

    return verify(f"MoeDistributeDispatch{version}", make, groups=groups_of(layer))


def combine(function, layer, mask=None, columns=24, **options):
    dispatched = dispatch(layer, mask=mask)

    def make(device, new):
        own = routing(layer, device, mask)
        shape = len(own["expertIds"]), 1, columns
        own |= {"expandX": new(bf16, ROOM, columns), "xOut": out(bf16, *shape)}
        own["epSendCounts"] = dispatched[device]["epRecvCounts"]
        if function != "Combine":
            own["sharedExpertX"] = new(bf16, *shape)
        if "copyExpertNum" in own:
            own |= {"oriX": new(bf16, shape[0], columns), "constExpertAlpha1": new(bf16, 2)}
            own |= {f"constExpert{name}": new(bf16, 2, columns) for name in ("Alpha2", "V")}
        if "Norm" in function:
            own |= {"residualX": new(bf16, *shape), "gamma": new(bf16, columns), "normEps": 0.25}
            own |= {"yOut": out(bf16, *shape), "rstdOut": out(f32, *shape[:2], 1)}
        return own | options

    verify(f"MoeDistribute{function}", make, groups=groups_of(layer))


@pytest.mark.parametrize("mask", [None, 1, 2])
@pytest.mark.parametrize("layer", LAYERS)
def test_there_and_back(layer, mask):
    combine("CombineV3", layer, mask)


def test_the_first_versions():
    for own in dispatch("plain", ""):
        ids = own["expertIds"].ravel()
        earlier = [np.sum(ids[:at] == each) for at, each in enumerate(ids)]
        assert own["expandIdx"][: len(ids)].tolist() == earlier
    dispatch("shared ranks", "V2")
    combine("Combine", "sharded experts")
    combine("CombineV2", "shared ranks")


def test_the_last_versions_and_no_weights():
    dispatch("special experts", "V4")
    combine("CombineV4", "special experts", expertScales=np.zeros(0, f32))


@pytest.mark.parametrize("layer", ["shared ranks", "sharded experts"])
@pytest.mark.parametrize(("mode", "codes"), [(1, np.int8), (2, np.int8), (2, e4m3), (3, e4m3)])
def test_quantised_rows(layer, mode, codes):
    dispatch(layer, columns=256 if mode == 3 else 21, codes=codes, quantMode=mode)


def test_int8_on_the_way_back():
    combine("CombineV2", "shared ranks", commQuantMode=2)


def test_the_norm():
    combine("CombineAddRmsNorm", "sharded experts", 1)
    combine("CombineAddRmsNormV2", "special experts", 2)


@pytest.mark.parametrize(("mode", "dtype"), [(0, np.int32), (1, np.int64)])
def test_update_expert(mode, dtype):
    def make(rank, new):
        random = np.random.RandomState(rank)
        table = np.hstack([random.randint(1, 4, (9, 1)), random.randint(0, 99, (9, 3))])
        own = {"expertIds": random.randint(0, 9, (20, K), dtype), "eplbTable": np.int32(table)}
        own |= {"balancedExpertIds": out(dtype, 20, K), "balancedActiveMask": out(bool, 20, K)}
        if rank:
            own |= {"expertScales": abs(new(f16, 20, K)), "activeMask": np.arange(20) < 15}
            own["pruningThreshold"] = f32([[0, 0.2, 0.4]])
        return own | {"localRankId": rank, "worldSize": 5, "balanceMode": mode}

    verify("MoeUpdateExpert", make, 5)
