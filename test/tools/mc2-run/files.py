"""However a tensor is stored, mc2-run reads the same values."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s

import itertools
import json
import unittest
from pathlib import Path

import numpy as np
from programs import succeeds
from tensors import as_arguments, assert_same_bits, mixed, run_op, save_safetensors


def to_bf16_bits(array):
    bits = array.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def from_bf16_bits(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def read_back(source, *options):
    return run_op("all_gather", f"x={source}", *options)


class Files(unittest.TestCase):
    def test_npy_in_any_order_byte_order_and_format(self):
        values = mixed(1, 2, 3, 5)
        for size, ends, order, version in itertools.product("248", "<>", "CF", (1, 2, 3)):
            with self.subTest(size=size, ends=ends, order=order, version=version):
                stored = values.astype(f"{ends}f{size}", order=order)
                with open("stored.npy", "wb") as file:
                    np.lib.format.write_array(file, stored, version=(version, 0))
                expected = values.astype(np.float16) if size == "2" else values
                assert_same_bits(read_back("stored.npy"), expected)

    def test_safetensors_of_each_type(self):
        values = mixed(1, 3, 5)
        half, bits = values.astype(np.float16), to_bf16_bits(values)
        save_safetensors(
            "a:b.safetensors",
            {
                "layer.0.half": ("F16", half),
                "unaligned:single": ("F32", values),
                "brain": ("BF16", bits),
                "double": ("F64", values.astype(np.float64)),
                "unused": ("I64", np.arange(3)),
            },
        )
        assert_same_bits(read_back("a:b.safetensors:layer.0.half"), half)
        assert_same_bits(read_back("a:b.safetensors:unaligned:single"), values)
        assert_same_bits(read_back("a:b.safetensors:brain"), from_bf16_bits(bits))
        assert_same_bits(read_back("a:b.safetensors:double:T"), values.T)

    def test_npz_stored_and_compressed(self):
        values = mixed(1, 300, 50)
        for save in np.savez, np.savez_compressed:
            save("a.npz", np.arange(3), **{"h.0/w": values, "T": values.T})
            assert_same_bits(read_back("a.npz:h.0/w"), values)
            assert_same_bits(read_back("a.npz:T:T"), values)
            save("a.npz", values)
            assert_same_bits(read_back("a.npz"), values)

    def test_an_index_of_safetensors_files(self):
        # As in Hugging Face's cache, the index is a link to another folder.
        Path("model").mkdir()
        tensors = {"first": mixed(1, 3, 5), "second": mixed(2, 3, 5)}
        for name, values in tensors.items():
            save_safetensors(f"model/{name}.safetensors", {name: ("F32", values)})
        files = {name: f"{name}.safetensors" for name in tensors}
        Path("blob").write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=2))
        Path("model/model.safetensors.index.json").symlink_to("../blob")
        for name, values in tensors.items():
            assert_same_bits(read_back(f"model/model.safetensors.index.json:{name}:T"), values.T)

    def test_integers_are_rounded_once(self):
        # By way of a double, the last two would first land on a tie.
        tie = 2**62 + 2**38
        np.save("stored.npy", np.array([[0, -7, 2**24 + 1, -(2**63), tie + 1, -tie - 1]], ">i8"))
        expected = [[0, -7, 2**24, -(2**63), 2**62 + 2**39, -(2**62) - 2**39]]
        assert_same_bits(read_back("stored.npy", "--dtype=f32"), np.array(expected, "f4"))
        np.save("stored.npy", np.array([[2**64 - 1]], np.uint64))
        assert_same_bits(read_back("stored.npy", "--dtype=bf16"), np.array([[2.0**64]], "f4"))

    def test_spellings_of_types(self):
        (x,) = as_arguments(x=mixed(1, 2, 3))
        for name, spellings in {
            "f32": ["F32", "float32", "fp32", "torch.float32"],
            "bf16": ["BF16", "bfloat16"],
            "f16": ["FP16", "half", "np.float16"],
        }.items():
            for spelling in spellings:
                printed = succeeds("mc2-run", "exp", x, "--dtype", spelling).stdout
                self.assertIn(f"y: 2x3 {name},", printed)

    def test_spellings_of_values(self):
        heads = dict.fromkeys("qkv", mixed(1, 1, 1, 3, 4))

        def attend(*values):
            return {run_op("attention", value, **heads).tobytes() for value in values}

        causal = attend("causal=true", "causal=True", "causal=TRUE", "causal=1")
        full = attend("causal=false", "causal=False", "scale=+0.5", "scale=.5", "scale=5E-1")
        self.assertEqual((len(causal), len(full), len(causal | full)), (1, 1, 2))

    def test_a_mask_may_overflow(self):
        q, hides = mixed(1, 1, 1, 2, 4), np.array([[[[False, True]] * 2]])
        found = [
            run_op("attention", "--dtype=f16", q=q, k=q, v=q, mask=np.where(hides, lowest, 0))
            for lowest in (-np.inf, -1e9)
        ]
        assert_same_bits(*found)

    def test_transposing_npy(self):
        values = mixed(1, 3, 5)
        for order in "CF":
            np.save("stored.npy", values.copy(order))
            assert_same_bits(read_back("stored.npy:T"), values.T)

    def test_dtype_converts(self):
        values = mixed(1, 30, 50)
        np.save("stored.npy", values)
        assert_same_bits(read_back("stored.npy", "--dtype", "f16"), values.astype(np.float16))
        rounded = from_bf16_bits(to_bf16_bits(values))
        assert_same_bits(read_back("stored.npy", "--dtype=bf16"), rounded)

    def test_rounding_that_was_not_asked_for_gets_a_note(self):
        arguments = as_arguments(x=np.ones((2, 3)), w=np.ones((3, 4), np.float16))
        result = succeeds("mc2-run", "matmul", *arguments)
        self.assertIn("y: 2x4 f32", result.stdout)
        self.assertRegex(result.stderr, r"^mc2-run: note: x is f64, and is rounded to f32.*\n$")
        self.assertEqual(succeeds("mc2-run", "matmul", *arguments, "--dtype=f32").stderr, "")

    def test_the_output_may_replace_an_input(self):
        values = run_op("all_gather", x=mixed(1, 3, 5))
        assert_same_bits(read_back("out/y.npy:T"), values.T)


unittest.main()
