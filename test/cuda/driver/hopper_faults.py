"""Each fault that is planted in a correct kernel for Hopper is reported."""

# REQUIRES: cuda-standin
# RUN: %python %s

import os
import re
import sys
import tempfile
import traceback
import unittest

import numpy as np
from cuda_driver import Driver
from Inputs import hopper_kernels as kernels

BOX = (32, 8, 1), (128, 1024), (32, 8, 1)


def operands(rows, columns, terms):
    a, b = np.ones((rows, terms), np.uint16), np.ones((columns, terms), np.uint16)
    return a, b, np.ones((rows, columns), np.float32)


def pipeline(driver, edit):
    kernels.pipeline(driver, "bf16", *operands(64, 128, 5 * 64), edit)


def wgmma(driver, edit):
    kernels.wgmma(driver, "bf16", *operands(64, 128, 16), edit)


def mma(driver, edit):
    kernels.mma(driver, "bf16", *(matrix[None] for matrix in operands(16, 8, 16)), edit)


def copy(driver, edit, words=256, shape=BOX, **others):
    address = driver.upload(np.ones(words, np.uint32))
    kernels.copy(driver, kernels.encode(driver, address, *shape, **others), (0, 0, 0), 256, edit)


def errors_of(kernel, old="", new="", capability=90, **arguments):
    """A failed kernel spoils its context, so each runs in a process of its own."""

    def edit(text):
        assert re.search(old, text), old
        return re.sub(old, new, text, count=1)

    with tempfile.TemporaryFile("w+") as log:
        if (child := os.fork()) == 0:
            try:
                os.dup2(log.fileno(), sys.stderr.fileno())
                os.environ["STANDIN_CAPABILITY"] = str(capability)
                kernel(Driver().start(), edit, **arguments)
            except Exception:
                traceback.print_exc(0)
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        log.seek(0)
        return log.read()


class Faults(unittest.TestCase):
    def reported(self, error, message, *planted, **arguments):
        with self.subTest(message):
            errors = errors_of(*planted, **arguments)
            self.assertRegex(errors, f"libcuda stand-in: .*{message}")
            self.assertIn(f"CudaError: CUDA_ERROR_{error}", errors)

    def each_reported(self, kernel, error, faults):
        for old, new, message in faults:
            self.reported(error, message, kernel, old, new)

    def test_the_kernels_are_correct(self):
        for kernel in pipeline, wgmma, mma, copy, kernels.hand_over:
            self.assertEqual(errors_of(kernel), "")

    def test_a_stage_that_is_read_too_early(self):
        wait = r"\{ again: .*49152.*"
        skip_second = r"setp.eq.u32 %p, %i, 1; @%p bra past; \g<0> past:"
        one_lane = r"and.b32 %x, %thread, 31; setp.ne.u32 %p, %x, 0; @%p bra past; \g<0> past:"
        race = "shared memory .* read races with the copy at line"
        faults = [
            (wait, "", race),
            (wait, skip_second, race),
            (wait, one_lane, race),
            (r"(49152\]), 24576", r"\1, 8192", race),
        ]
        self.each_reported(pipeline, "LAUNCH_FAILED", faults)
        self.assertEqual(errors_of(pipeline, wait, one_lane + " bar.warp.sync -1;"), "")
        self.reported("LAUNCH_FAILED", race, copy, "wait: .*", "bar.sync 0;")

    def test_a_stage_that_is_overwritten_too_early(self):
        race = "thread 128: writing 16 bytes of shared .* races with a wgmma of warp"
        faults = [
            ("wait_group.sync.aligned 1", "wait_group.sync.aligned 2", race),
            ("wgmma.commit_group.sync.aligned;", "", race),
            (
                r"(?s)(wgmma.wait_group.sync.aligned 1;)(.*?)(add.u32 %i)",
                r"\2 \1 \3",
                race,
            ),
            (r"49168\], 4", "49168], 3", "an arrival before any wait has seen the last phase"),
            (r"\{ again: .*49168.*", "", "an arrival before any wait has seen the last phase"),
            ("wgmma.commit_group.sync.aligned;", r"\g<0> st.shared.b8 [ring], 0;", "with a wgmma"),
        ]
        self.each_reported(pipeline, "LAUNCH_FAILED", faults)

    def test_deadlocks(self):
        full = "deadlock; thread 0 waits at line .*: phase 0 of the mbarrier at 0xc400 lacks"
        faults = [
            (r"(49152\]), 24576", r"\1, 24592", f"{full} 0 arrivals and 16 bytes; thread 128"),
            (r"(49152\]), 24576", r"\1, 24560", f"{full} 0 arrivals and -16 bytes"),
            ("xor.b32 %parity, %parity, 1;", "", f"{full} 1 arrivals"),
            (r"49176\], 4", "49176], 5", "deadlock.* thread 128 .* 0xc418 lacks 1 arrivals"),
            ("u32 216", "u32 224", "deadlock.* too few free registers"),
        ]
        self.each_reported(pipeline, "LAUNCH_FAILED", faults)

    def test_mbarriers(self):
        arrive = r"@%p mbarrier.arrive.shared.b64 _, \[ready\];"
        wait = r"mbarrier.try_wait.parity.shared.b64 %p, [ready], 0; @!%p bra"
        faults = [
            ("bar.warp.sync -1;", "", "read races with a write by thread 33"),
            ("@!%p bra wait;", "", "was never written"),
            ("bar.sync 0;", "", "read races with a write by thread 0"),
            (r"\[ready\], 1", "[ready], 0", "cannot count 0 arrivals"),
            (r"\[ready\], 0", "[ready], 2", "the parity is 2"),
            ("bar.sync 0;", r"@%p st.shared.b8 [ready], 0; \g<0>", "there is no mbarrier"),
            ("@%p mbarrier.init.*", r"\g<0> \g<0>", "there is already an mbarrier"),
            (
                arrive,
                rf"\g<0> @!%p ret; one: {wait} one; \g<0> two: {wait.replace('0', '1')} two; \g<0>",
                "thread 0: the wait could have ended two phases earlier",
            ),
        ]
        self.each_reported(kernels.hand_over, "LAUNCH_FAILED", faults)
        faults = [
            (
                "4096], 1;",
                "4096], 1; @%p mbarrier.arrive.expect_tx.shared.b64 _, [room+4096], 8;",
                "one arrival too many",
            ),
            ("4096], 1024", "4096], 2000000", "cannot count .* bytes"),
            ("wait: ", "ret; wait:", "ends without a wait for a copy"),
        ]
        self.each_reported(copy, "LAUNCH_FAILED", faults)

    def test_missing_fences(self):
        for kernel, fence, message in [
            (pipeline, "fence.mbarrier_init.*", "no fence has followed the mbarrier.init"),
            (pipeline, r"fence.proxy.tensormap.*\+128.*", "no fence.proxy.tensormap has acquired"),
            (pipeline, "wgmma.fence.*", "no wgmma.fence comes before the first wgmma"),
            (wgmma, "fence.proxy.async;", "no fence.proxy.async has followed an ordinary write"),
            (wgmma, "wgmma.wait_group.*", "ends without a wait for its wgmma"),
        ]:
            self.reported("LAUNCH_FAILED", message, kernel, fence, "")
        late = r"\g<0> st.shared.b8 [%to], 0; fence.proxy.async;"
        self.reported("LAUNCH_FAILED", "read races with a write", wgmma, "bar.sync 0;", late)

    def test_bad_copies(self):
        self.reported("ILLEGAL", "global .* out of bounds", copy, words=252)
        self.reported("INVALID_VALUE", "aligned to 64 bytes", copy, offset=16)
        for change in dict(kind=1), dict(rank=2), dict(swizzle=2), dict(interleave=1):
            self.reported("NOT_SUPPORTED", "only maps of rank 3", copy, **change)
        for old, new, error, message in [
            (r"\[%map, ", "[%map+32, ", "MISALIGNED", "the tensor map .* is misaligned"),
            (r"%map, \[map\]", "%map, [out]", "LAUNCH_FAILED", "global .* was never written"),
            (r"\[%to\], ", "[%to+64], ", "MISALIGNED", "not aligned to 128 bytes"),
            (r"\[%to\], ", "[%to+3584], ", "ILLEGAL", "shared .* out of bounds"),
            (r"\{0, 0, 0\}", "{2, 0, 0}", "MISALIGNED", "the box starts at element 2"),
            ("bar.sync 0;", r"\g<0> @%p st.shared.b8 [room], 0;", "LAUNCH", "fence.proxy.async"),
            ("@%p cp.async.*", r"\g<0> \g<0>", "LAUNCH_FAILED", "write races with the copy"),
        ]:
            self.reported(error, message, copy, old, new)
        self.reported("LAUNCH", "there is no tensor map", pipeline, "%maps, 128", "%maps, 64")

    def test_bad_descriptors(self):
        for old, new, error, message in [
            ("mov.u64 %a, room;", "mov.u64 %a, 0;", "ILLEGAL", "offset -1024 is out of bounds"),
            ("0x800800000", "0x1000800000", "ILLEGAL", "shared .* out of bounds"),
            ("0x800800000", "0x2000800800000", "NOT_SUPPORTED", "a base offset"),
            ("0x800800000", "0x4000000800800000", "MISALIGNED", "not those of a swizzle"),
            ("%a, %b, 1,", "%a, %b, 0,", "NOT_SUPPORTED", "scale-d"),
            ("%a, %b, 1,", "%at, %b, 1,", "LAUNCH_FAILED", "lanes have different descriptors"),
        ]:
            self.reported(error, message, wgmma, old, new)

    def test_divergence(self):
        fence = "wgmma.fence.sync.aligned;"
        faults = [
            (fence, r"setp.lt.u32 %p, %thread, 96; @%p mov.b64 %a, %b; \g<0>", "another warp ran"),
            (fence, r"setp.ge.u32 %p, %thread, 96; @%p ret; \g<0>", "warp 3 skips line"),
            (fence, r"setp.eq.u32 %p, %thread, 5; @%p ret; \g<0>", "only some lanes"),
        ]
        self.each_reported(wgmma, "LAUNCH_FAILED", faults)
        early = r"setp.eq.u32 %p, %j, 5; @%p ret; \g<0>"
        self.reported("LAUNCH_FAILED", "only some lanes", mma, "mma.sync", early)

    def test_registers(self):
        for old, new, error, message in [
            ("u32 40", "u32 16", "INVALID_PTX", "a multiple of 8 from 24 to 256"),
            ("u32 40", "u32 44", "INVALID_PTX", "a multiple of 8 from 24 to 256"),
            ("u32 216", "u32 264", "INVALID_PTX", "a multiple of 8 from 24 to 256"),
            (".maxntid 256", "", "INVALID_PTX", "the kernel needs .maxnreg"),
            ("u32 40", "u32 136", "LAUNCH_FAILED", "128 registers cannot decrease to 136"),
            (".minnctapersm 2", ".maxnreg 224", "LAUNCH_FAILED", "224 registers cannot increase"),
        ]:
            self.reported(error, message, pipeline, old, new)

    def test_other_forms_and_other_cards_are_refused(self):
        for kernel, old, new, message in [
            (mma, "sm_90a", "sm_90", "only in a module for sm_90a"),
            (wgmma, "sm_90a", "sm_90", "only in a module for sm_90a"),
            (kernels.hand_over, "sm_90a", "sm_80", "only in a module for sm_90a"),
            (mma, "8.3", "7.8", "from .version 8.3 on"),
            (mma, "bf16.bf16", "bf16.f16", "unknown instruction"),
            (wgmma, "n128", "n64", "unknown instruction"),
            (wgmma, "1, 1, 0, 0", "1, 1, 0, 1", "transposed operands are not simulated"),
            (copy, "3d", "2d", "unknown instruction"),
            (copy, "try_wait", "test_wait", "unknown instruction"),
        ]:
            self.reported("INVALID_PTX", message, kernel, old, new)
        for capability in 80, 100:
            self.reported("NO_BINARY_FOR_GPU", "sm_90a runs only", mma, capability=capability)
        self.reported("NOT_SUPPORTED", "tensor maps need", copy, capability=89)


unittest.main()
