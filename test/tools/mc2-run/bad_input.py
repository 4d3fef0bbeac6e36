"""Bad input gets one message and exit status 2, and leaves nothing behind."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %{build}/lib/libmc2_ops.so

import json
import sys
import unittest
import zipfile
from pathlib import Path

import numpy as np
from programs import refuses
from tensors import as_arguments, mixed, save_safetensors

LIBRARY = Path(sys.argv.pop())


class BadInput(unittest.TestCase):
    def setUp(self):
        self.x, self.w = as_arguments(x=mixed(1, 5, 8), w=mixed(2, 8, 4))

    def check(self, message, *arguments, op="matmul_all_reduce", **variables):
        with self.subTest(arguments=arguments):
            said = refuses("mc2-run", op, "-n", 3, "-o", "out", *arguments, **variables)
            self.assertRegex(said, rf"^mc2-run: error: .*{message}.*\n$")
            self.assertFalse(Path("out").exists())

    def check_weights(self, message, array):
        np.save("bad.npy", array)
        self.check(message, self.x, "w=bad.npy")

    def test_usage(self):
        self.check("unknown op 'gemm'; the library has .*matmul", self.x, op="gemm")
        self.check("needs w; add w=FILE", self.x)
        self.check("'gamma'.*x, w, bias, residual", self.x, self.w, "gamma=x.npy")
        self.check("x is given twice", self.x, self.x)
        self.check("expected NAME=FILE, but got 'w.npy'", self.x, "w.npy")
        self.check("y is a result", self.x, self.w, "y=x.npy")
        for message, *options in [
            ("unknown option '--fast'", "--fast"),
            ("--dtype is 'f8', but must be f32, bf16, f16, e4m3 or e5m2", "--dtype", "f8"),
            ("-n is '0', but must be an integer from 1", "-n", 0),
            ("--threads needs a value", "--threads"),
            ("--split has 2 parts, but there are 3 ranks", "--split", "4,4"),
            ("--split 1,2,3 adds up to 6, .* size 8", "--split", "1,2,3"),
            ("unknown target 'sve'", "--target", "sve"),
            ("this CPU cannot run target 'neon'; it runs .*generic", "--target", "neon"),
        ]:
            self.check(message, self.x, self.w, *options)

    def test_settings(self):
        self.check("HCCL_BUFFSIZE is '0'", self.x, self.w, HCCL_BUFFSIZE="0")
        self.check("MC2_NUM_THREADS is 'many'", self.x, self.w, MC2_NUM_THREADS="many")
        unsupported = {"MC2_SOC": "ascend910", "HCCL_DETERMINISTIC": "strict"}
        self.check("must be false or true on ascend910", self.x, self.w, **unsupported)

    def test_limits(self):
        def check(message, name, head, header):
            Path(name.split(":")[0]).write_bytes(head + header.encode() + bytes(4))
            self.check(message, self.x, f"w={name}")

        def npy(header):
            return "big.npy", b"\x93NUMPY\2\0" + len(header).to_bytes(4, "little"), header

        def safetensors(header):
            return "big.safetensors:w", len(header).to_bytes(8, "little"), header

        shaped = "{{'descr': '<f4', 'fortran_order': False, 'shape': ({})}}".format
        check("65 dimensions, but may have at most 64", *npy(shaped("1," * 65)))
        check("header of 1048577 bytes, but may have at most 1048576", *npy(" " * (2**20 + 1)))
        check("damaged header: .*32", *safetensors('{"w":' + "[" * 10**6 + "]" * 10**6 + "}"))

    def test_shapes(self):
        self.check_weights(r"w \(6x4\) has 6 rows, but x \(5x8\) has 8 columns", mixed(1, 6, 4))
        self.check_weights("w is 8x4x1, with 3 dimensions, but must have 2", mixed(1, 8, 4, 1))
        self.check_weights("w is a scalar", np.float32(1))
        self.check(
            "has 5 elements, but w .* has 4 columns",
            self.x,
            self.w,
            *as_arguments(bias=mixed(1, 5)),
        )
        self.check("the same on all ranks, but would be 2, 2, 1", self.x, op="all_reduce")

    def test_types(self):
        self.check_weights("i32.*not integers; --dtype converts them", np.ones((8, 4), np.int32))
        np.save("bad.npy", np.ones((8, 4), bool))
        self.check("type bool, but must hold floats", self.x, "w=bad.npy", "--dtype=f32")
        self.check("--dtype is 'float', but must be", self.x, self.w, "--dtype=float")
        self.check_weights('"<c8"', np.ones((8, 4), np.complex64))
        self.check_weights("holds records", np.zeros((8, 4), [("a", "f4")]))

    def test_values_that_do_not_fit(self):
        self.check_weights(
            r"holds 1e\+300, which is outside the range of f32", np.full((8, 4), 1e300)
        )
        np.save("bad.npy", np.full((8, 4), 70000))
        self.check("holds 70000, .* range of f16", self.x, "w=bad.npy", "--dtype=f16")
        for value in "1e400", "-1e39", "1e-50", "1e-400":
            message = f"epsilon is {value}, which is outside the range of f32"
            self.check(message, self.x, f"epsilon={value}", op="rms_norm")
        self.check("epsilon is '1,5', but must be a number", self.x, "epsilon=1,5", op="rms_norm")
        self.check("epsilon is True, but must be a number", self.x, "epsilon=True", op="rms_norm")
        self.check("causal is 'on', but must be true or false", "causal=on", op="attention")
        self.check("causal is 2, but must be true or false", "causal=2", op="attention")
        np.save("bad.npy", np.full(5, 2**63, np.uint64))
        self.check(f"holds {2**63}, which is no i64", "seeds=bad.npy", op="sample")

    def test_archives(self):
        for save in np.savez, np.savez_compressed:
            save("a.npz", v=mixed(1, 8, 4), w=mixed(2, 8, 4))
            self.check("name a tensor, as in 'a.npz:NAME'; .* v, w", self.x, "w=a.npz")
            whole = bytearray(Path("a.npz").read_bytes())
            Path("a.npz").write_bytes(whole[:-30])
            self.check("'a.npz' is a zip archive that is cut off", self.x, "w=a.npz:w")
            whole[whole.index(b"PK\1\2") - 20] ^= 1
            Path("a.npz").write_bytes(whole)
            self.check("'a.npz:w' is damaged", self.x, "w=a.npz:w")
        np.savez("a.npz", T=mixed(1, 8, 4))
        self.check("the tensor of 'a.npz' is named T", self.x, "w=a.npz:T")

    def test_indices(self):
        def check(message, index):
            Path("i.json").write_text(index if isinstance(index, str) else json.dumps(index))
            self.check(message, self.x, "w=i.json:w")

        check("cannot read the index 'i.json': it is not JSON", '{"weight_map": ')
        check("'i.json' is JSON, but no index", {"hidden_size": 8})
        check("'i.json' has no tensor 'w'; its one tensor is v", {"weight_map": {"v": "a"}})
        check("its entry for 'w' is not the name of a file", {"weight_map": {"w": 1}})
        check("lists the file of 'w': cannot open 'gone'", {"weight_map": {"w": "gone"}})
        check("'i.json' is neither", {"weight_map": {"w": "i.json"}})

    def test_files_that_hold_no_tensor(self):
        self.check("'absent.npy': No such file", self.x, "w=absent.npy")
        self.check("'.' is a folder", self.x, "w=.")
        with zipfile.ZipFile("model.pt", "w") as archive:
            archive.writestr("model/data.pkl", "")
        self.check("'model.pt' is in PyTorch's pickle format", self.x, "w=model.pt:w")
        self.check("'absent.npz': No such file", self.x, "w=absent.npz:w")
        Path("text.csv").write_text("1,2,3,4\n" * 8)
        self.check("'text.csv' is neither a .npy nor a safetensors", self.x, "w=text.csv")

    def test_files_cut_off_anywhere(self):
        save_safetensors("w.safetensors", {"w": ("F32", mixed(2, 8, 4))})
        for name, tensor in ("w.npy", ""), ("w.safetensors", ":w"):
            whole = Path(name).read_bytes()
            for size in [*range(0, len(whole), 7), len(whole) - 1]:
                Path(f"cut-{name}").write_bytes(whole[:size])
                self.check("is (cut off|empty)", self.x, f"w=cut-{name}{tensor}")

    def test_a_shape_that_overflows(self):
        with open("huge.npy", "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (2**62, 2**62)}
            np.lib.format.write_array_header_1_0(file, header)
        self.check(f"{2**62}x{2**62}", self.x, "w=huge.npy")

    def test_tensor_names(self):
        tensors = {"h.0.weight": ("F32", mixed(2, 8, 4)), "ids": ("I64", np.arange(4))}
        save_safetensors("m.safetensors", tensors)
        self.check("no tensor 'h.0.wieght'.*h.0.weight", self.x, "w=m.safetensors:h.0.wieght")
        self.check("name a tensor.*h.0.weight", self.x, "w=m.safetensors")
        self.check("has the element type i64", self.x, "w=m.safetensors:ids")
        self.check("':w' does not apply", self.x, "w=w.npy:w")

    def test_libraries(self):
        Path("cut.so").write_bytes(LIBRARY.read_bytes()[:20000])
        self.check("'cut.so' is cut off", self.x, self.w, "--library", "cut.so")
        self.check("'x.npy' is not a shared library", self.x, self.w, "--library", "x.npy")
        runtime = LIBRARY.with_name("libmc2_runtime.so")
        self.check("was not made by ops-compile", self.x, self.w, "--library", runtime)

    def test_an_output_folder_that_cannot_be_made(self):
        self.check("cannot create the folder 'x.npy/out'", self.x, self.w, "-o", "x.npy/out")


unittest.main()
