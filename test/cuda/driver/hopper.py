"""Hopper's instructions give what the PTX manual, CuTe's layouts and MMA-Sim's model say.

This also runs on a real card of sm_90, which then checks both readings of those.
"""

# RUN: %python %s

import itertools
import unittest

import numpy as np
from cuda_driver import CudaError, Driver
from Inputs import hopper_kernels as kernels

driver = Driver().start()
random = np.random.RandomState(1)
# The bits of a format's exponent and of its fraction.
FORMATS = {"bf16": (8, 7), "f16": (5, 10), "f32": (8, 23)}


def split(bits, kind):
    """Returns values, and the exponents that their fields give."""
    width, fraction = FORMATS[kind]
    field = (bits >> fraction).astype(int) % 2**width
    wide = bits.astype(np.uint32) << 16 if kind == "bf16" else bits
    values = wide.view(np.float16 if kind == "f16" else np.float32).astype(float)
    return values, np.maximum(field, 1) - (2 ** (width - 1) - 1)


@np.errstate(all="ignore")
def step(kind, a, b, c):
    x, x_exponents = split(a[..., :, None, :], kind)
    y, y_exponents = split(b[..., None, :, :], kind)
    z, z_exponents = split(c.view(np.uint32)[..., None], "f32")
    terms = np.concatenate([x * y, z], -1)
    exponents = np.concatenate([x_exponents + y_exponents, z_exponents], -1)
    unit = 2.0 ** (np.where(terms == 0, -133, exponents).max(-1, keepdims=True) - 25)
    exact = (np.trunc(terms / unit) * unit).sum(-1)
    unit = 2.0 ** np.maximum(np.frexp(exact)[1] - 24, -149)
    result = np.float32(np.trunc(exact / unit) * unit) + np.float32(0)
    result.view(np.uint32)[np.isnan(result)] = 0x7FFFFFFF
    return result


def numbers(kind, shape, exponents, odd=0.0):
    """Random bits with those unbiased exponents. A share is zero, infinite or NaN instead."""
    width, fraction = FORMATS[kind]
    top = 2**width - 1
    fields = np.clip(random.randint(*exponents, shape) + top // 2, 0, top - 1)
    bits = fields << fraction | random.randint(2**fraction, size=shape)
    others = random.choice([0] * 12 + [top << fraction] * 3 + [top << fraction | 1], shape)
    bits = np.where(random.rand(*shape) < odd, others, bits)
    bits |= random.randint(2, size=shape) << width + fraction
    return np.uint32(bits).view(np.float32) if kind == "f32" else np.uint16(bits)


class Matrices(unittest.TestCase):
    def same(self, actual, expected):
        np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))

    def test_known_sums(self):
        tiny = 2.0**-25
        for products, c, expected in [
            # Terms keep 25 bits below the largest, and are cut toward zero.
            ([(tiny, 1)] * 16, 1, 1 + 16 * tiny),
            ([(tiny, 0.5)] * 16, 1, 1),
            ([(-tiny, 0.5)] * 16, 1, 1),
            # The sum is rounded toward zero.
            ([(tiny, 3)], 1, 1),
            ([(-tiny, 1)], 1, 1 - 2 * tiny),
            # A product is not normalised, so 2.25 has the exponent 0.
            ([(1.5, 1.5), (-1.5, 1.5), (tiny, 1)], 0, tiny),
            ([(2.25, 1), (-2.25, 1), (tiny, 1)], 0, 0),
            ([(0, 2.0**100), (tiny, tiny)], 0, tiny**2),
            ([(-0.0, 1)] * 16, -0.0, 0),
            ([(2.0**127, 2)], 0, np.inf),
        ]:
            factors = np.zeros((2, 16), np.float32)
            factors[:, : len(products)] = np.transpose(products)
            x, y = np.uint16(factors.view(np.uint32) >> 16)
            sums = np.full((1, 16, 8), c, np.float32)
            with self.subTest(products=products):
                actual = kernels.mma(
                    driver, "bf16", np.tile(x, (1, 16, 1)), np.tile(y, (1, 8, 1)), sums
                )
                self.same(actual, np.full_like(sums, expected))

    def test_mma(self):
        for kind, (factors, sums), odd in itertools.product(
            ("bf16", "f16"),
            [
                ((0, 1), (0, 1)),
                ((-8, 8), (-20, 20)),
                ((-16, -12), (-40, -20)),
                ((-76, -62), (-140, -124)),
                ((58, 65), (120, 128)),
                ((-130, 128), (-130, 128)),
            ],
            (0, 0.05, 0.5),
        ):
            a, b = (numbers(kind, (8, rows, 16), factors, odd) for rows in (16, 8))
            c = numbers("f32", (8, 16, 8), sums, odd)
            with self.subTest(kind=kind, factors=factors, odd=odd):
                self.same(kernels.mma(driver, kind, a, b, c), step(kind, a, b, c))

    def test_the_largest_terms_do_not_overflow(self):
        a, c = np.full((1, 16, 16), 0x3FFF, np.uint16), np.full((1, 16, 8), 1.999, np.float32)
        self.same(kernels.mma(driver, "f16", a, a[:, :8], c), step("f16", a, a[:, :8], c))

    def test_wgmma(self):
        for kind in "bf16", "f16":
            a, b = (numbers(kind, (rows, 16), (-8, 8), 0.01) for rows in (64, 128))
            c = numbers("f32", (64, 128), (-8, 8))
            self.same(kernels.wgmma(driver, kind, a, b, c), step(kind, a, b, c))

    def test_a_pipeline(self):
        # The last block of 64 terms ends outside the tensors.
        terms = 6 * 64 + 16
        for kind, packs in ("bf16", False), ("f16", True):
            a, b = (numbers(kind, (rows, terms), (-4, 4)) for rows in (64, 128))
            expected = c = numbers("f32", (64, 128), (-4, 4))
            for k in range(0, terms, 16):
                expected = step(kind, a[:, k : k + 16], b[:, k : k + 16], expected)
            self.same(kernels.pipeline(driver, kind, a, b, c, packs=packs), expected)


class Copies(unittest.TestCase):
    def test_boxes(self):
        # The second dimension has the largest stride, and rows end within a chunk.
        words = np.arange(1, 1 + 11 * 3 * 40, dtype=np.uint32).reshape(11, 3, 40)
        padded = np.pad(words.swapaxes(0, 1)[..., :38], 40)
        address, shape = driver.upload(words), ((38, 11, 3), (480, 160), (32, 8, 2))
        for swizzle, corner in itertools.product(
            (0, kernels.SWIZZLE_128B), [(0, 0, 0), (12, 5, 2), (-8, -3, -1), (40, 0, 0)]
        ):
            x, y, z = np.add(corner, 40)
            rows = padded[z : z + 2, y : y + 8, x : x + 32].reshape(16, 8, 4)
            if swizzle:
                rows = np.array([row[np.arange(8) ^ i % 8] for i, row in enumerate(rows)])
            tensor_map = kernels.encode(driver, address, *shape, swizzle=swizzle)
            with self.subTest(swizzle=swizzle, corner=corner):
                actual = kernels.copy(driver, tensor_map, corner, 512)
                np.testing.assert_array_equal(actual, [rows.ravel()] * 2)

    def test_maps_that_are_invalid(self):
        address = driver.allocate(4096)
        valid = dict(address=address, sizes=(32, 8, 2), strides=(128, 1024), box=(32, 8, 2))
        kernels.encode(driver, **valid)
        for change in [
            dict(address=address + 8),
            dict(rank=0),
            dict(sizes=(32, 0, 2)),
            dict(sizes=(32, 8, 2**32 + 1)),
            dict(strides=(136, 1024)),
            dict(strides=(128, 2**40)),
            dict(box=(32, 257, 2)),
            dict(box=(32, 8, 0)),
            dict(box=(30, 8, 2)),
            dict(box=(36, 8, 2), swizzle=kernels.SWIZZLE_128B),
            dict(steps=(1, 0, 1)),
            dict(steps=(1, 1, 9)),
            dict(promotion=4),
            dict(fill=1),
        ]:
            with self.subTest(change), self.assertRaisesRegex(CudaError, "INVALID_VALUE"):
                kernels.encode(driver, **valid | change)

    def test_an_mbarrier_orders_ordinary_accesses(self):
        self.assertEqual(list(kernels.hand_over(driver)), list(range(32, 64)))


CAPABILITY_MAJOR = 75
if driver.get("cuDeviceGetAttribute", CAPABILITY_MAJOR, 0) == 9:
    unittest.main()
