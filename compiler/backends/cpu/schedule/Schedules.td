// The schedules of the back end `cpu`.
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Cpu_Dialect : Dialect {
  let name = "mc2cpu";
  let cppNamespace = "::mc2::cpu";
  let summary = "Schedules for CPUs with vector units";
  let description = [{
    `mc2-cpu-schedule` puts these on the ops of `mc2k`. They decide speed, and
    never bits. For a tuning trial, edit the output of `--emit=scheduled` and
    compile that. The defaults that differ between targets are in `abi/Targets.h`.
  }];
  let useDefaultAttributePrinterParser = 1;
}

class Cpu_Attr<string name, string attrMnemonic> : AttrDef<Cpu_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

class Cpu_Count<string description> : AttrParameter<"int64_t", description>;

def Cpu_MicroKernel : Cpu_Attr<"MicroKernel", "micro_kernel"> {
  let summary = "The innermost loop of a matmul";
  let description = [{
    A tile of `rows` x `vectors` accumulators stays in registers, and the other
    registers hold operands. The tile's columns must divide 64, because the tiles
    of a collective start at a panel.
  }];
  let parameters = (ins
    Cpu_Count<"The tile's rows, 1 to 16">:$rows,
    Cpu_Count<"The vectors in each of them">:$vectors,
    Cpu_Count<"The terms in one unrolled block, 1 to 32">:$unroll,
    Cpu_Count<"With fewer rows, memory sets the pace, and the loop is not unrolled">:$unroll_from_rows,
    Cpu_Count<"With few rows, weights are prefetched from so many places at once">:$prefetch_streams,
    Cpu_Count<"The streams divide the next aligned run of so many bytes, or with 0 the next step. Narrow panels have steps too short for the CPU to see a stream">:$prefetch_window
  );
}

def Cpu_MatmulSchedule : Cpu_Attr<"MatmulSchedule", "matmul"> {
  let summary = "The schedule of `mc2k.matmul`";
  let description = [{
    Matmuls that share packable weights need tiles of one width. Quantised weights
    need at least two vectors.
  }];
  let parameters = (ins
    Cpu_MicroKernel:$micro_kernel,
    Cpu_Count<"So many rows of x are packed together, and pass each panel of weights">:$block_rows,
    Cpu_Count<"From so many rows on, 16-bit weights are widened once for all of them">:$widen_from_rows,
    DefaultValuedParameter<"int64_t", "1",
      "A single row of x passes so many packed panels together, at most the tile's rows">:$panels_for_one_row
  );
}

def Cpu_BlockMatmulSchedule : Cpu_Attr<"BlockMatmulSchedule", "block_matmul"> {
  let summary = "The schedule of `mc2k.block_matmul`";
  let parameters = (ins
    Cpu_Count<"The rows of a tile, 1 to 16. It is one panel wide">:$rows,
    Cpu_Count<"A task takes about so many rows of x past one panel">:$block_rows,
    Cpu_Count<"A single row of x passes so many panels together, 1 to 16">:$panels_for_one_row,
    Cpu_Count<"With one tile, weights are prefetched so far ahead, or with 0 not at all">:$prefetch_bytes
  );
}

def Cpu_AttentionSchedule : Cpu_Attr<"AttentionSchedule", "attention"> {
  let summary = "The schedule of `mc2k.attention`";
  let parameters = (ins
    Cpu_MicroKernel:$micro_kernel,
    Cpu_Count<"A task takes about so many queries">:$block_rows,
    Cpu_Count<"Up to so many queries read keys and values in place, without packing">:$unpacked_rows
  );
}

def Cpu_RowsSchedule : Cpu_Attr<"RowsSchedule", "rows"> {
  let summary = "The schedule of `mc2k.rows`";
  let parameters = (ins
    Cpu_Count<"A task takes rows for about so many vector instructions">:$task_cost,
    Cpu_Count<"Threads share out the rows of a single op in runs of so many columns">:$run_columns
  );
}
