"""The two phases of aclnn: statuses, streams, executors, levels and failures."""

# REQUIRES: python-package
# RUN: %pytest %s

import threading
import time
from ctypes import byref, c_int64, c_size_t, c_void_p

import aclnn
import numpy as np
import pytest
from aclnn import Failure, acl, call, check, launch, on_devices, prepare, synchronize, tensor
from cann_checks import Maker, e4m3, f16, f32, out

SUM = "MatmulAllReduceV2"


def ones(group, dtype=f16, **changes):
    operands = {"x1": np.ones((2, 8), dtype), "x2": np.ones((8, 4), dtype)}
    return operands | {"output": out(dtype, 2, 4), "group": group, "reduceOp": "sum"} | changes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x1": None}, "161001: x1 is needed"),
        ({"output": None}, "161001: output is needed"),
        ({"group": None}, "161001: group is needed"),
        ({"group": "nowhere"}, "161002: no communicator has the name 'nowhere'"),
        ({"reduceOp": "max"}, "161002: reduceOp is 'max', but must be 'sum'"),
        ({"commTurn": 2}, "161002: commTurn is 2, but must be 0"),
        ({"x2": np.ones((8, 4), f32)}, "161002: x1 is f16 and x2 is f32"),
        ({"x2": np.ones((8, 4), e4m3)}, "161001: x2 is e4m3, and needs"),
        ({"x1": np.ones((2, 8), np.int32)}, "161002: x1 is i32, but must be f16 or"),
        ({"x2": np.ones((7, 4), f16)}, r"161002: x2 has the shape \(7, 4\), but must have 8 rows"),
        ({"bias": np.ones(5, f16)}, r"161002: bias has the shape \(5\), but must have \(4\)"),
        ({"x3": np.ones((4, 2), f16)}, r"161002: x3 has the shape \(4, 2\)"),
        ({"output": out(f16, 3, 4)}, r"161002: output has the shape \(3, 4\)"),
        ({"output": out(f32, 2, 4)}, "161002: .*the result cannot be f32"),
        ({"x2": tensor(np.ones((8, 4), f16), layout=29)}, "161002: x2 has the tiled format 29"),
        ({"x2": c_void_p(64)}, "161002: x2 was never created, or has been destroyed"),
    ],
)
def test_the_first_phase_names_the_cause_and_changes_nothing(changes, message):
    def body(rank, group):
        if rank == 0:
            with pytest.raises(Failure, match=message):
                prepare(SUM, **ones(group) | changes)
        call(SUM, **(arguments := ones(group)))
        assert (arguments["output"] == 16).all()

    on_devices(body, range(2))


def test_what_needs_a_device_says_so():
    with pytest.raises(Failure, match="361001: this needs an Ascend device"):
        prepare("ElasticReceivableInfoCollect", group="any", worldSize=1, y=out(np.int32, 1, 1))


def test_a_launch_returns_before_the_other_rank_has_come():
    launched = threading.Event()

    def body(rank, group):
        arguments = ones(group)
        executor = prepare(SUM, **arguments)
        for handle in executor.arguments[:2]:
            check(acl.aclDestroyTensor(handle))
        assert rank == 0 or launched.wait(60)
        launch(SUM, executor)
        assert rank or (arguments["output"] == 77).all()
        launched.set()
        synchronize()
        assert (arguments["output"] == 16).all()
        with pytest.raises(Failure, match="161002: the executor was never created, or has been"):
            launch(SUM, executor)

    on_devices(body, range(2))


def test_an_executor_repeats_with_other_addresses_and_in_a_graph():
    def body(_, group):
        arguments, stream, graph = ones(group), c_void_p(), c_void_p()
        check(acl.aclrtCreateStream(byref(stream)))
        executor = prepare(SUM, **arguments)
        with pytest.raises(Failure, match=f"the executor is for aclnn{SUM}"):
            launch("MatmulAllReduce", executor)
        check(acl.aclSetAclOpExecutorRepeatable(executor))
        outputs = [out(f16, 2, 4) for _ in range(3)]
        for number, output in enumerate(outputs):
            address = c_void_p(output.ctypes.data)
            check(
                acl.aclSetOutputTensorAddr(executor, c_size_t(0), executor.arguments[-1], address)
            )
            if number == 2:
                check(acl.aclmdlRICaptureBegin(stream, 0))
            launch(SUM, executor, stream)
        check(acl.aclmdlRICaptureEnd(stream, byref(graph)))
        check(acl.aclDestroyAclOpExecutor(executor))
        synchronize(stream)
        assert [each[0, 0] for each in (arguments["output"], *outputs)] == [77, 16, 16, 77]
        for value in 2, 3:
            arguments["x1"][:] = value
            check(acl.aclmdlRIExecuteAsync(graph, stream))
            synchronize(stream)
            assert (outputs[2] == 16 * value).all()

    on_devices(body, range(2))


def test_the_level_of_the_context_beats_that_of_the_process():
    new = Maker(0)
    x, w = new(f32, 5, 900), new(f32, 900, 40)

    def bits(ranks, of_process, of_context=None):
        def body(rank, group):
            if of_context is not None:
                check(acl.aclrtCreateContext(byref(c_void_p()), rank))
                check(acl.aclrtCtxSetSysParamOpt(0, c_int64(of_context)))
            operands = {"x1": np.split(x, ranks, 1)[rank], "x2": np.split(w, ranks)[rank]}
            call(SUM, **operands, group=group, output=(y := out(f32, 5, 40)))
            return y.tobytes()

        check(acl.aclrtSetSysParamOpt(0, c_int64(of_process)))
        return on_devices(body, range(ranks))[0]

    exact = bits(1, 3)
    assert bits(3, 0) == bits(3, 3, 0) != exact
    assert bits(3, 0, 3) == bits(3, 3) == exact


def routed(rank, group, **changes):
    counts = {"expertTokenNums": out(np.int64, 1), "epRecvCounts": out(np.int32, 2)}
    own = {"x": np.ones((3, 8), f16), "expertIds": np.zeros((3, 1), np.int32), "groupEp": group}
    own |= {"epWorldSize": 2, "epRankId": rank, "moeExpertNum": 2, "expandX": out(f16, 6, 8)}
    return (
        own | counts | {"assistInfoForCombine": out(np.int32, 9)} | (changes if rank == 0 else {})
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"expertIds": np.full((3, 1), 2, np.int32)}, "token 0 chooses expert 2, but there are 2"),
        ({"expandX": out(f16, 5, 8)}, "6 rows have come, but the tensor for them has room for 5"),
        ({"x": np.ones((3, 4), f16), "expandX": out(f16, 6, 4)}, r"disagree.*\(any, 4\)"),
        ({"elasticInfo": np.int32([1, 1, 0, 1])}, "1 of 2 ranks are left"),
    ],
)
def test_what_shows_only_in_the_elements_fails_all_ranks(changes, message):
    def body(rank, group):
        with pytest.raises(Failure, match=message):
            call("MoeDistributeDispatchV3", **routed(rank, group, **changes))
            call("DistributeBarrier", group=group, worldSize=2)

    on_devices(body, range(2))


def test_ranks_must_agree_on_the_scales_for_the_wire():
    def body(rank, group):
        scales = {"commQuantScale1": np.full(4, 1 + rank, f16), "commQuantScale2": np.ones(4, f16)}
        own = ones(group, np.int8, output=out(f16, 2, 4), dequantScale=np.ones(4, f32))
        with pytest.raises(Failure, match="scales for the wire"):
            call("QuantMatmulAllReduceV3", **own | scales)

    on_devices(body, range(2))


def test_barriers_wait_for_all_but_not_beyond_their_limit():
    arrived, has_failed = [], threading.Event()

    def body(rank, group):
        time.sleep(0.05 * rank)
        arrived.append(rank)
        present = np.ones(2, np.int32)
        call(
            "MoeDistributeBufferReset",
            elasticInfo=present,
            groupEp=group,
            epWorldSize=2,
            needSync=1,
        )
        assert len(arrived) == 2
        call("DistributeBarrier", group=group, worldSize=2)
        assert rank == 0 or has_failed.wait(60)
        with pytest.raises(Failure, match="within its 200000 us"):
            call("DistributeBarrierV2", group=group, worldSize=2, timeOut=np.int32([200_000]))
        has_failed.set()

    on_devices(body, range(2))


def test_each_function_of_the_headers_is_in_the_library():
    assert len(aclnn.SIGNATURES) > 40
    for function in aclnn.SIGNATURES:
        with pytest.raises(Failure, match=r"^(161001|361001)"):
            prepare(function)
        with pytest.raises(Failure, match="161001: the executor is null"):
            launch(function, None)
