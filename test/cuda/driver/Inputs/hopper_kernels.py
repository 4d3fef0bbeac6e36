"""Small kernels for Hopper. Each function runs one, after `edit` has changed its PTX."""

from pathlib import Path

import numpy as np

HEADER = ".version 8.3\n.target sm_90a\n.address_size 64\n"
COPY = "cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
SWIZZLE_128B = 3
SUMS_AT = "ld.param.u64 %at, [sums]; mad.wide.u32 %at, %thread, 256, %at;"
WORDS = {
    "COPY": COPY,
    "LOAD_SUMS": SUMS_AT + "".join(f"ld.global.b32 %d{i}, [%at+{4 * i}];" for i in range(64)),
    "STORE_SUMS": SUMS_AT + "".join(f"st.global.b32 [%at+{4 * i}], %d{i};" for i in range(64)),
    "WGMMA": "wgmma.mma_async.sync.aligned.m64n128k16.f32.KIND.KIND {"
    + ", ".join(f"%d{i}" for i in range(64))
    + "}, %a, %b, 1, 1, 1, 0, 0;",
}


def load(driver, text, edit, **words):
    for word, meaning in (WORDS | words).items():
        text = text.replace(word, str(meaning))
    return driver.load(edit(HEADER + text))


def fragments(rows, shape, strides):
    """The rows and columns of all threads' values, from a layout in CuTe's notation."""
    places = np.tensordot(strides[::-1], np.indices(shape[::-1]), 1).ravel()
    return places % rows, places // rows


# These are CuTe's layouts for the instructions, with the modes of a thread's values first.
MMA_A = fragments(16, (2, 2, 2, 4, 8), (16, 8, 128, 32, 1))
MMA_B = fragments(8, (2, 2, 4, 8), (8, 64, 16, 1))
MMA_C = fragments(16, (2, 2, 4, 8), (16, 8, 32, 1))
WGMMA_C = fragments(64, (2, 2, 16, 4, 8, 4), (64, 8, 512, 128, 1, 16))


def download_sums(driver, address, like, layout):
    result = np.empty_like(like)
    result[layout] = driver.download(address, like.size, np.float32)
    return result


def encode(driver, address, sizes, strides, box, **others):
    """Returns the bytes of a tensor map of words. `others` replace further arguments."""
    given = dict(offset=0, kind=2, rank=3, steps=(1, 1, 1)) | others
    modes = [given.get(name, 0) for name in ("interleave", "swizzle", "promotion", "fill")]
    room = np.zeros(256, np.uint8)
    result = room[-room.ctypes.data % 64 + given["offset"] :][:128]
    arrays = *map(np.uint64, (sizes, strides)), *map(np.uint32, (box, given["steps"]))
    driver.cuTensorMapEncodeTiled(result, given["kind"], given["rank"], address, *arrays, *modes)
    return result


def mma(driver, kind, a, b, c, edit=str):
    """Each block takes one of the matrices, which are 16 x 16, 8 x 16 and 16 x 8."""
    text = """.entry k(.param .u64 a, .param .u64 b, .param .u64 c) {
      .reg .b32 %i, %j, %a<4>, %b<2>, %c<4>, %d<4>; .reg .b64 %at; .reg .pred %p;
      mov.u32 %i, %ctaid.x; mov.u32 %j, %tid.x; mad.lo.u32 %i, %i, 32, %j;
      ld.param.u64 %at, [a]; mad.wide.u32 %at, %i, 16, %at; ld.v4.b32 {%a0, %a1, %a2, %a3}, [%at];
      ld.param.u64 %at, [b]; mad.wide.u32 %at, %i, 8, %at; ld.v2.b32 {%b0, %b1}, [%at];
      ld.param.u64 %at, [c]; mad.wide.u32 %at, %i, 16, %at; ld.v4.b32 {%c0, %c1, %c2, %c3}, [%at];
      prefetch.global.L2 [%at+1000000000];
      mma.sync.aligned.m16n8k16.row.col.f32.KIND.KIND.f32
        {%d0, %d1, %d2, %d3}, {%a0, %a1, %a2, %a3}, {%b0, %b1}, {%c0, %c1, %c2, %c3};
      st.v4.b32 [%at], {%d0, %d1, %d2, %d3};
    }"""
    layouts = [(slice(None), *layout) for layout in (MMA_A, MMA_B, MMA_C)]
    addresses = [driver.upload(x[layout]) for x, layout in zip((a, b, c), layouts, strict=True)]
    driver.launch(load(driver, text, edit, KIND=kind), len(c), 32, *addresses)
    result = np.empty_like(c)
    result[layouts[2]] = driver.download(addresses[2], c.size, np.float32).reshape(len(c), -1)
    return result


def wgmma(driver, kind, a, b, c, edit=str):
    """One step on 64 x 16 and 128 x 16, which ordinary stores put in shared memory."""
    text = """.extern .shared .align 1024 .b8 room[];
    .entry k(.param .u64 factors, .param .u64 sums) {
      .reg .b32 %thread, %i, %to, %w<4>, %d<64>; .reg .b64 %at, %a, %b; .reg .pred %p;
      mov.u32 %thread, %tid.x; mov.u32 %i, %thread;
      fill: ld.param.u64 %at, [factors]; mad.wide.u32 %at, %i, 16, %at;
      mov.u32 %to, room; mad.lo.u32 %to, %i, 16, %to;
      ld.v4.b32 {%w0, %w1, %w2, %w3}, [%at]; st.shared.v4.b32 [%to], {%w0, %w1, %w2, %w3};
      add.u32 %i, %i, 128; setp.lt.u32 %p, %i, 384; @%p bra fill;
      fence.proxy.async;
      bar.sync 0;
      mov.u64 %a, room; shr.u64 %a, %a, 4; add.u64 %b, %a, 128;
      or.b64 %a, %a, 0x1000080000; or.b64 %b, %b, 0x800800000;
      LOAD_SUMS
      wgmma.fence.sync.aligned;
      WGMMA
      wgmma.commit_group.sync.aligned;
      wgmma.wait_group.sync.aligned 0;
      STORE_SUMS
    }"""
    # A has both halves of eight rows together. B has the first halves of all its rows first.
    parts = a.reshape(8, 8, 2, 8).swapaxes(1, 2), b.reshape(128, 2, 8).swapaxes(0, 1)
    factors, sums = driver.upload(np.concatenate(parts, None)), driver.upload(c[WGMMA_C])
    driver.launch(load(driver, text, edit, KIND=kind), 1, 128, factors, sums, shared=6144)
    return download_sums(driver, sums, c, WGMMA_C)


def pipeline(driver, kind, a, b, c, edit=str, packs=False):
    """With `packs`, B is in panels of 64 rows, and has no swizzle."""

    def plain_map(matrix):
        rows, words = len(matrix), matrix.shape[1] // 2
        shape = (words, rows, 1), (4 * words, matrix.nbytes), (32, rows, 1)
        return encode(driver, driver.upload(matrix), *shape, swizzle=SWIZZLE_128B)

    terms = a.shape[1]
    if packs:
        panels = driver.upload(b.reshape(2, 64, -1, 8).swapaxes(1, 2))
        b_map = encode(driver, panels, (256, 2, terms // 8), (128 * terms, 1024), (256, 2, 8))
        words = dict(B_LAYOUT=8 << 32 | 128 << 16, B_STEP=256, B_CORNER="{0, 0, %z}")
    else:
        b_map = plain_map(b)
        words = dict(B_LAYOUT=1 << 62 | 64 << 32 | 1 << 16, B_STEP=2, B_CORNER="{%x, 0, 0}")
    text = (Path(__file__).parent / "pipeline.ptx").read_text()
    kernel = load(driver, text, edit, KIND=kind, **words)
    maps, sums = driver.upload(np.concatenate([plain_map(a), b_map])), driver.upload(c[WGMMA_C])
    most_dynamic_bytes, shared = 8, 227 << 10
    driver.cuFuncSetAttribute(kernel, most_dynamic_bytes, shared)
    driver.launch(kernel, 1, 256, maps, sums, -(-terms // 64), shared=shared)
    return download_sums(driver, sums, c, WGMMA_C)


def copy(driver, tensor_map, corner, count, edit=str):
    """Returns the words of a box, as each of two blocks finds them in shared memory."""
    text = """.extern .shared .align 1024 .b8 room[];
    .entry k(.param .u64 map, .param .u64 out) {
      .reg .b32 %i, %j, %word; .reg .b64 %map, %to, %at; .reg .pred %p;
      ld.param.u64 %map, [map]; mov.u32 %i, %tid.x; setp.eq.u32 %p, %i, 0;
      mov.u64 %to, room; cvta.shared.u64 %to, %to; cvta.to.shared::cluster.u64 %to, %to;
      @%p mbarrier.init.shared.b64 [room+4096], 1;
      fence.proxy.async;
      bar.sync 0;
      @%p fence.proxy.tensormap::generic.acquire.sys [%map], 128;
      @%p COPY [%to], [%map, {CORNER}], [room+4096];
      @%p mbarrier.arrive.expect_tx.shared.b64 %at, [room+4096], BYTES;
      wait: mbarrier.try_wait.parity.shared::cta.b64 %p, [room+4096], 0; @!%p bra wait;
      mad.wide.u32 %at, %i, 4, %to; ld.shared.b32 %word, [%at];
      mov.u32 %j, %ctaid.x; mad.lo.u32 %i, %j, COUNT, %i;
      ld.param.u64 %at, [out]; mad.wide.u32 %at, %i, 4, %at; st.b32 [%at], %word;
    }"""
    corner = ", ".join(map(str, corner))
    kernel = load(driver, text, edit, CORNER=corner, BYTES=4 * count, COUNT=count)
    out = driver.allocate(8 * count)
    driver.launch(kernel, 2, count, driver.upload(tensor_map), out, shared=4104)
    return driver.download(out, 2 * count, np.uint32).reshape(2, count)


def hand_over(driver, edit=str):
    """The second warp stores its threads' numbers, and the first waits to load them."""
    text = """.entry k(.param .u64 out) {
      .shared .align 8 .b8 ready[8]; .shared .align 4 .b8 words[128];
      .reg .b32 %i, %j, %to; .reg .b64 %at; .reg .pred %p;
      mov.u32 %i, %tid.x; and.b32 %j, %i, 31; mov.u32 %to, words; mad.lo.u32 %to, %j, 4, %to;
      setp.eq.u32 %p, %i, 0; @%p mbarrier.init.shared.b64 [ready], 1;
      bar.sync 0;
      setp.lt.u32 %p, %i, 32; @%p bra wait;
      st.shared.b32 [%to], %i;
      bar.warp.sync -1;
      setp.eq.u32 %p, %j, 0; @%p mbarrier.arrive.shared.b64 _, [ready];
      ret;
      wait: mbarrier.try_wait.parity.shared.b64 %p, [ready], 0; @!%p bra wait;
      ld.shared.b32 %j, [%to];
      ld.param.u64 %at, [out]; mad.wide.u32 %at, %i, 4, %at; st.b32 [%at], %j;
    }"""
    out = driver.allocate(128)
    driver.launch(load(driver, text, edit), 1, 64, out)
    return driver.download(out, 32, np.uint32)
