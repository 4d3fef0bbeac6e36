"""fp8 as an element type: every code, every rounding, scales by block, and its sources."""

# REQUIRES: python-package
# RUN: env LD_LIBRARY_PATH=%{build}/test/cuda/lib %pytest %s

import mc2
import ml_dtypes
import numpy as np
import pytest
import torch
from bundled import LIBRARIES
from programs import succeeds
from tensors import mixed, save_safetensors, targets

OPS = mc2.load(LIBRARIES / "libmc2_ops.so")
FORMATS = {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
CONVERSIONS = """
func.func @widen(%x: tensor<?xCODE>) -> tensor<?xf32> {
  %y = arith.extf %x : tensor<?xCODE> to tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @narrow(%x: tensor<?xf32>) -> tensor<?xCODE> {
  %y = arith.truncf %x : tensor<?xf32> to tensor<?xCODE>
  return %y : tensor<?xCODE>
}
"""


def assert_same(actual, expected):
    """NaNs may differ in their sign and payload."""
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(np.float32(expected))
    assert (np.isnan(np.float32(actual)) == is_nan).all()
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("target", [*targets(), "cuda"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_code_and_both_sides_of_every_tie(name, target, monkeypatch):
    monkeypatch.setenv("MC2_TARGET", target)
    codes = np.arange(256, dtype=np.uint8).view(FORMATS[name])
    # All ties of either format are among the bf16.
    upper = np.arange(1 << 16, dtype=np.uint32) << 16
    values = np.concatenate([upper - 1, upper, upper + 1]).view(np.float32)

    def convert(_):
        library = mc2.jit(CONVERSIONS.replace("CODE", name), options=[f"--target={target}"])
        return library.widen(codes), library.narrow(values)

    ((wide, narrow),) = mc2.spawn(convert, 1)
    assert_same(wide, np.float32(codes))
    with np.errstate(all="ignore"):
        assert_same(narrow, values.astype(FORMATS[name]))


@pytest.mark.parametrize("name", FORMATS)
def test_a_checkpoint_and_pytorch_feed_the_same_blocks(name, tmp_path):
    codes, scale = mixed(1, 70, 300).astype(FORMATS[name]), abs(mixed(2, 3, 3))
    expected = np.float32(codes) * scale.repeat(32, 0).repeat(128, 1)[:70, :300]
    dtype = getattr(torch, FORMATS[name].__name__)
    tensors = torch.from_numpy(codes.view(np.uint8)).view(dtype), torch.from_numpy(scale)
    assert_same(OPS.scale_blocks(*tensors, 32, 128).numpy(), expected)

    file = tmp_path / "layer.safetensors"
    stored = {"weight": (f"F8_{name[2:6]}", codes), "weight_scale_inv": ("F32", scale)}
    save_safetensors(file, stored)
    operands = f"x={file}:weight", f"scale={file}:weight_scale_inv"
    succeeds(
        "mc2-run", "scale_blocks", *operands, "block_rows=32", "block_columns=128", "-o", tmp_path
    )
    assert_same(np.load(tmp_path / "y.npy"), expected)

    with pytest.raises(mc2.Error, match="dimension 1 of scale is 3, but must be 5"):
        OPS.scale_blocks(*tensors, 32, 64)


@pytest.mark.parametrize("dtype", FORMATS.values())
def test_a_token_fills_the_range(dtype):
    x = mixed(3, 9, 200)
    codes, scale = OPS.quantize_tokens_fp8.returning(dtype)(x)
    assert_same(scale, abs(x).max(1) / np.float32(ml_dtypes.finfo(dtype).max))
    assert_same(codes, (x / scale[:, None]).astype(dtype))


@pytest.mark.parametrize(
    ("arguments", "line", "message"),
    [
        ("", "arith.addf %x, %x : !T", "computes in fp8"),
        (", %s: f8E5M2", "linalg.fill ins(%s : f8E5M2) outs(%x : !T) -> !T", "cannot be a scalar"),
    ],
)
def test_arithmetic_in_fp8_is_refused(arguments, line, message, tmp_path):
    source = tmp_path / "op.mlir"
    source.write_text(
        f"!T = tensor<?xf8E5M2>\nfunc.func @op(%x: !T{arguments}) -> !T {{\n"
        f"%y = {line}\nreturn %y : !T\n}}"
    )
    with pytest.raises(mc2.Error, match=message):
        mc2.jit(source)
