// The schedules of the back end `cuda`.
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Cuda_Dialect : Dialect {
  let name = "mc2cuda";
  let cppNamespace = "::mc2::cuda";
  let summary = "Schedules for NVIDIA GPUs";
  let description = [{
    `mc2-cuda-schedule` puts these on the ops of `mc2k`. They decide speed, and
    never bits. For a tuning trial, edit the output of `--emit=scheduled` and
    compile that. Sizes are powers of two.
  }];
  let useDefaultAttributePrinterParser = 1;
}

class Cuda_Attr<string name, string attrMnemonic> : AttrDef<Cuda_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

class Cuda_Count<string description> : AttrParameter<"int64_t", description>;

def Cuda_MatmulSchedule : Cuda_Attr<"MatmulSchedule", "matmul"> {
  let summary = "The schedule of `mc2k.matmul`";
  let description = [{
    A matmul has two kernels, and each call picks one. In the *tiled* kernel, a
    block takes a tile of the result through all of K. In the *streamed* one, a
    thread takes a few rows and columns through one leaf.
  }];
  let parameters = (ins
    Cuda_Count<"The rows of a block's tile">:$tile_rows,
    Cuda_Count<"Its columns">:$tile_columns,
    Cuda_Count<"So many terms pass through shared memory at a time">:$tile_terms,
    Cuda_Count<"The rows of the tile that a thread keeps in registers">:$thread_rows,
    Cuda_Count<"Their columns">:$thread_columns,
    Cuda_Count<"So many blocks share a multiprocessor, which limits their registers">:$resident_blocks,
    Cuda_Count<"The tiled kernel runs if its tiles keep this percentage of the card busy">:$tiled_from_percent,
    Cuda_Count<"The rows of a streaming thread">:$stream_rows,
    Cuda_Count<"Its columns">:$stream_columns,
    Cuda_Count<"It loads so many chunks of 16 bytes of each at a time">:$stream_chunks,
    Cuda_Count<"At least so many threads share a leaf, and read neighbouring columns">:$stream_lanes,
    Cuda_Count<"The most threads in a streaming block">:$stream_threads,
    Cuda_Count<"So many of those blocks share a multiprocessor">:$stream_blocks,
    Cuda_Count<"A thread takes one column, and twice the chunks, if there would be blocks for less than this percentage of the multiprocessors">:$narrow_below_percent
  );
}

def Cuda_TensorMatmulSchedule : Cuda_Attr<"TensorMatmulSchedule", "tensor_matmul"> {
  let summary = "The schedule of `mc2k.matmul` in the order for tensor cores";
  let description = [{
    Again each call picks a tiled kernel or a streamed one. A tile is 128 x 128.
    In the streamed kernel, a warp takes a few rows and columns through one leaf.
  }];
  let parameters = (ins
    Cuda_Count<"Shared memory holds so many blocks of 64 terms of a tile, 2 to 5">:$stages,
    Cuda_Count<"Tiles run in bands of so many rows, which the second cache holds">:$band_rows,
    Cuda_Count<"The tiled kernel runs from so many rows on">:$tiled_from_rows,
    Cuda_Count<"The rows of a streaming warp">:$stream_rows,
    Cuda_Count<"Its columns">:$stream_columns,
    Cuda_Count<"It loads so many terms ahead">:$stream_terms,
    Cuda_Count<"So many streaming blocks share a multiprocessor">:$stream_blocks
  );
}

def Cuda_AttentionSchedule : Cuda_Attr<"AttentionSchedule", "attention"> {
  let summary = "The schedule of `mc2k.attention`";
  let parameters = (ins
    Cuda_Count<"So many queries share each load of a key or a value">:$queries,
    Cuda_Count<"The threads in a block">:$threads
  );
}

def Cuda_RowsSchedule : Cuda_Attr<"RowsSchedule", "rows"> {
  let summary = "The schedule of `mc2k.rows`";
  let parameters = (ins
    Cuda_Count<"A block takes a row, with a thread for so many of its elements">:$thread_elements,
    Cuda_Count<"The most threads in a block">:$threads
  );
}
