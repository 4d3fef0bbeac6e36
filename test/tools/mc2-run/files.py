"""However a tensor is stored, mc2-run reads the same values."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s

import itertools
import unittest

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
