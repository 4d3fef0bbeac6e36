"""The stand-in refuses what a real driver refuses, and runs work as late as one may."""

# REQUIRES: cuda-standin
# RUN: %python %s

import ctypes
import os
import signal
import sys
import threading
import unittest

import numpy as np
from cuda_driver import HEADER, CudaError, Driver
from programs import run, succeeds

driver = Driver().start()
VALUES = np.arange(4, dtype=np.uint32)
NON_BLOCKING = 1
INCREMENT = (
    HEADER
    + """.entry k(.param .u64 x) {
    .reg .b64 %x; .reg .b32 %value;
    ld.param.u64 %x, [x]; ld.u32 %value, [%x]; add.u32 %value, %value, 1; st.u32 [%x], %value;
    }"""
)


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def script(code):
    start = "import ctypes, numpy as np; from cuda_driver import *; driver = Driver().start()\n"
    return sys.executable, "-c", start + code


def first_of(address):
    return driver.download(address, 1, np.uint32)[0]


class Api(unittest.TestCase):
    def refuses(self, error):
        return self.assertRaisesRegex(CudaError, f"CUDA_ERROR_{error}$")

    def test_a_thread_needs_a_context(self):
        results, address = [], ctypes.byref(ctypes.c_uint64())
        thread = threading.Thread(
            target=lambda: results.append(driver.library.cuMemAlloc_v2(address, 4))
        )
        thread.start()
        thread.join()
        self.assertEqual(results, [201])

    def test_a_forked_child_cannot_use_the_driver(self):
        child = os.fork()
        if child == 0:
            os._exit(driver.library.cuInit(0))
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 3)

    def test_the_host_cannot_read_device_memory(self):
        result = run(*script("ctypes.string_at(driver.allocate(4), 4)"))
        self.assertEqual(result.returncode, -signal.SIGSEGV)

    def test_a_kernel_cannot_read_host_memory_and_its_failure_stays(self):
        result = run(
            *script(
                "pinned = driver.get('cuMemHostAlloc', 4, 0)\n"
                f"driver.launch(driver.load({INCREMENT!r}), 1, 1, pinned)\n"
                "print(driver.library.cuCtxSynchronize()); driver.allocate(4)"
            )
        )
        self.assertEqual(result.stdout, "700\n")
        self.assertIn("not an address on the device", result.stderr)
        self.assertIn("CudaError: CUDA_ERROR_ILLEGAL_ADDRESS", result.stderr)

    def test_copies_stay_inside_an_allocation(self):
        address = driver.upload(VALUES)
        with self.refuses("INVALID_VALUE"):
            driver.download(address + 4, 4, np.uint32)
        driver.cuMemFree_v2(address)
        with self.refuses("INVALID_VALUE"):
            first_of(address)

    def test_a_copy_of_rows_leaves_the_gaps_unwritten(self):
        host, device, address = 1, 2, driver.allocate(24)
        request = [0, 0, host, VALUES.ctypes.data, 0, 0, 8, 4, 0, device, 0, address, 0, 12, 8, 2]
        driver.cuMemcpy2D_v2(np.array(request, np.uint64))
        garbage = 0xCDCDCDCD
        self.assertEqual(
            list(driver.download(address, 6, np.uint32)), [garbage, 0, 1, garbage, 2, 3]
        )

    def test_large_shared_memory_must_be_asked_for(self):
        kernel, address = driver.load(INCREMENT), driver.upload(VALUES)
        with self.refuses("INVALID_VALUE"):
            driver.launch(kernel, 1, 1, address, shared=49153)
        with self.refuses("INVALID_VALUE"):
            driver.cuFuncSetAttribute(kernel, 8, (227 << 10) + 1)
        driver.cuFuncSetAttribute(kernel, 8, 49153)
        driver.launch(kernel, 1, 1, address, shared=49153)
        self.assertEqual(first_of(address), 1)

    def test_work_runs_only_when_it_is_waited_for(self):
        kernel, address = driver.load(INCREMENT), driver.upload(VALUES)
        driver.cuCtxSynchronize()
        stream, event = driver.get("cuStreamCreate", NON_BLOCKING), driver.get("cuEventCreate", 0)
        driver.launch(kernel, 1, 1, address, stream=stream)
        driver.cuEventRecord(event, stream)
        driver.launch(kernel, 1, 1, address, stream=stream)
        self.assertEqual(first_of(address), 0)
        driver.cuStreamWaitEvent(0, event, 0)
        self.assertEqual(first_of(address), 1)
        with self.refuses("NOT_READY"):
            driver.cuStreamQuery(stream)
        driver.cuStreamQuery(stream)
        self.assertEqual(first_of(address), 2)
        driver.launch(kernel, 1, 1, address, stream=driver.get("cuStreamCreate", 0))
        self.assertEqual(first_of(address), 3)

    def test_a_copy_reads_pinned_memory_late_and_pageable_memory_at_once(self):
        for is_pinned in False, True:
            values, address = VALUES.copy(), driver.allocate(16)
            if is_pinned:
                driver.cuMemHostRegister_v2(values, 16, 0)
            driver.cuMemcpyAsync(address, values, 16, 0)
            values[0] = 7
            self.assertEqual(first_of(address), 7 * is_pinned)
        driver.cuMemHostUnregister(values)

    def test_a_handle_is_for_other_processes(self):
        address, handle = driver.upload(VALUES), IpcHandle()
        driver.cuCtxSynchronize()
        driver.cuIpcGetMemHandle(ctypes.byref(handle), address)
        with self.refuses("INVALID_CONTEXT"):
            driver.get("cuIpcOpenMemHandle_v2", handle, 1)
        succeeds(
            *script(
                "class Handle(ctypes.Structure): _fields_ = [('bytes', ctypes.c_ubyte * 64)]\n"
                f"handle = Handle.from_buffer_copy({bytes(handle)!r})\n"
                "address = driver.get('cuIpcOpenMemHandle_v2', handle, 1)\n"
                f"driver.launch(driver.load({INCREMENT!r}), 1, 1, address)\n"
                "driver.cuCtxSynchronize(); driver.cuIpcCloseMemHandle(address)"
            )
        )
        self.assertEqual(first_of(address), 1)

    def test_another_card_needs_peer_access(self):
        code = (
            "other = driver.get('cuDevicePrimaryCtxRetain', 1); driver.cuCtxPushCurrent_v2(other)\n"
            "address = driver.upload(np.zeros(1)); driver.cuCtxSynchronize()\n"
            f"driver.cuCtxPopCurrent_v2(0); kernel = driver.load({INCREMENT!r})\n"
            "%s; driver.launch(kernel, 1, 1, address); driver.cuCtxSynchronize()"
        )
        before, after = code.split("%s")
        succeeds(
            *script(f"{before}driver.cuCtxEnablePeerAccess(other, 0){after}"), STANDIN_CARDS="2"
        )
        self.assertIn(
            "without peer access", run(*script(f"{before}pass{after}"), STANDIN_CARDS="2").stderr
        )

    def test_other_machines(self):
        command = script(f"driver.allocate(2000); driver.load({INCREMENT!r})")
        succeeds(*command)
        for name, value, error in [
            ("CARDS", "0", "NO_DEVICE"),
            ("MEMORY_BYTES", "1999", "OUT_OF_MEMORY"),
            ("DRIVER_VERSION", "11070", "UNSUPPORTED_PTX_VERSION"),
            ("CAPABILITY", "75", "INVALID_PTX"),
        ]:
            self.assertIn(f"CUDA_ERROR_{error}", run(*command, **{f"STANDIN_{name}": value}).stderr)
        count = script("print(driver.get('cuDeviceGetAttribute', 16, 0))")
        self.assertEqual(succeeds(*count, STANDIN_MULTIPROCESSORS="132").stdout, "132\n")


unittest.main()
