include "dialects/mc2/Base.td"
include "dialects/mc2rt/Base.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def RT_Pointer
    : Type<CPred<"::llvm::isa<::mlir::LLVM::LLVMPointerType>($_self)">,
           "pointer">,
      BuildableType<"::mlir::LLVM::LLVMPointerType::get($_builder.getContext())">;

defvar NamesResults =
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>;

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

def RT_AttemptOp : RT_Op<"attempt", [NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "Runs its region again if a link fails";
  let description = [{
    The region is left early when a wait in it is interrupted. However it ends,
    the ranks then decide together whether it stands or runs again, from the same
    inputs and with all scratch freed.

    It holds all of a kernel's effects: only ops without any may come before it,
    and none after.
  }];
  let arguments = (ins MC2_Comm:$comm);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$comm attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def RT_ScheduleOp : RT_Op<"schedule", [NamesResults]> {
  let summary = "Starts a collective on a matrix";
  let description = [{
    Waits for all ranks, checks that they agree, and cuts the matrix into tiles
    that fit the communicator's slots. Rows have owners, in runs of `row_group`;
    each tile has a few rows of every owner.

    For a sum, this rank holds `terms` terms of the tree that `order` gives.
    The plans cover the start of a leaf that a later rank finishes, the subtrees
    that this rank finishes, and the rest of the tree.
  }];
  let arguments = (ins
    MC2_Comm:$comm,
    MC2_CollectiveAttr:$collective,
    Index:$input_rows,
    Index:$output_rows,
    Index:$row_group,
    Index:$columns,
    Optional<Index>:$terms,
    OptionalAttr<MC2_Tree>:$order,
    TypeAttrOf<AnyTypeOf<[MC2_Float, I8, I32]>>:$part_type,
    TypeAttrOf<AnyTypeOf<[MC2_Float, I8]>>:$result_type
  );
  let results = (outs RT_Schedule:$schedule, Index:$tiles, Index:$max_rows,
                      MC2_Plan:$handover, MC2_Plan:$own, MC2_Plan:$join);
  let assemblyFormat = [{
    $collective `across` `(` $comm `)`
    `rows` `(` $input_rows `->` $output_rows `by` $row_group `)`
    `columns` `(` $columns `)`
    (`terms` `(` $terms^ `)` `order` $order)?
    `parts` $part_type `result` $result_type attr-dict
  }];
  let hasVerifier = 1;
}

def RT_TileOp : RT_Op<"tile", [NamesResults]> {
  let summary = "The rows and columns of a tile";
  let description = [{
    `rows` lists the tile's rows. Of those, this rank owns `own_rows`, from
    `own_row` in the whole matrix, which is `own_offset` among all that it owns.
  }];
  let arguments = (ins RT_Schedule:$schedule, Index:$index);
  let results = (outs Index:$column, Index:$columns, MC2_RowTable:$rows,
                      Index:$own_rows, Index:$own_row, Index:$own_offset);
  let assemblyFormat = "$schedule `[` $index `]` attr-dict `:` type($rows)";
}

class RT_TransferOp<string mnemonic, string preposition>
    : RT_Op<mnemonic, [NoTerminator, SingleBlock]> {
  let arguments = (ins RT_Schedule:$schedule, Index:$index, RT_Route:$route);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$schedule `[` $index `]` `" # preposition #
                       "` $route attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def RT_SendOp : RT_TransferOp<"send", "to"> {
  let summary = "Fills a slot and publishes it";
  let description = [{
    The region's argument is the slot: `rows x partial results x columns`, or
    just `rows x columns` where there is one. Every rank sends, and later
    receives, each tile in order; it may be one tile ahead in sending.

    | Route | The slot holds | It goes to |
    |-|-|-|
    | `next` | the accumulators of a cut leaf, if any | the rank that continues it |
    | `owners` | this rank's partial results | each row's owner |
    | `all` | the rows that this rank owns | every rank |
  }];
}

def RT_ReceiveOp : RT_TransferOp<"receive", "as"> {
  let summary = "Waits for what was sent to this rank, and then releases it";
  let description = "The region's argument lists the parts, in rank order.";
}

def RT_PartCountOp : RT_Op<"part_count", [MemoryEffects<[MemRead]>]> {
  let summary = "How many parts were received";
  let arguments = (ins MC2_Parts:$parts);
  let results = (outs Index:$count);
  let assemblyFormat = "$parts attr-dict";
}

def RT_PartOp : RT_Op<"part", [MemoryEffects<[MemRead]>, NamesResults]> {
  let summary = "A received matrix, and its first row in the whole and the tile";
  let arguments = (ins MC2_Parts:$parts, Index:$index);
  let results = (outs MC2_Matrix:$part, Index:$row, Index:$position);
  let assemblyFormat = "$parts `[` $index `]` attr-dict `:` type($part)";
}

def RT_Matrix : MemRefRankOf<[MC2_Element], [2]>;

def RT_ExchangeOp : RT_Op<"exchange", [AttrSizedOperandSegments]> {
  let summary = "Starts an exchange, and gives its number of phases";
  let description = [{
    Waits for all ranks, and checks that they agree. The operands are those of
    `mc2.exchange`, each as a matrix. The runtime does the copying: it reads
    `input` and writes `out` in `mc2rt.advance`.
  }];
  let arguments = (ins
    MC2_ExchangeAttr:$kind,
    Optional<RT_Matrix>:$input,
    Optional<RT_Matrix>:$by_source,
    Optional<RT_Matrix>:$by_expert,
    Optional<RT_Matrix>:$ids,
    Optional<RT_Matrix>:$active,
    RT_Matrix:$out,
    MC2_Comm:$comm
  );
  let results = (outs Index:$phases);
  let assemblyFormat = [{
    $kind (`ins` `(` $input^ `:` type($input) `)`)?
    (`by_source` `(` $by_source^ `:` type($by_source) `)`)?
    (`by_expert` `(` $by_expert^ `:` type($by_expert) `)`)?
    (`ids` `(` $ids^ `:` type($ids) `)`)?
    (`active` `(` $active^ `:` type($active) `)`)?
    `outs` `(` $out `:` type($out) `)` `across` `(` $comm `)` attr-dict
  }];
}

class RT_IterationOp<string mnemonic> : RT_Op<mnemonic> {
  let arguments = (ins Index:$iteration);
  let results = (outs MC2_RowTable:$runs);
  let assemblyFormat = "$iteration attr-dict `:` type($runs)";
}

def RT_DueOp : RT_IterationOp<"due"> {
  let summary = "The rows of the input that an iteration of the exchange will read";
  let description = "Each run of rows is a pair: its first row, and its length.";
}

def RT_AdvanceOp : RT_IterationOp<"advance"> {
  let summary = "Sends one phase of the exchange, and completes the one before";
  let description = [{
    Gives the runs of rows of `out` that are now complete. There is one more iteration
    than there are phases.
  }];
}

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

def RT_PlanOp : RT_Op<"plan"> {
  let summary = "Plans a whole tree on this rank";
  let description = "The sum ends at level 0. A newer plan replaces this one.";
  let arguments = (ins Index:$terms, MC2_Tree:$order);
  let results = (outs MC2_Plan:$plan);
  let assemblyFormat = "$terms `order` $order attr-dict";
}

def RT_PlanSizeOp : RT_Op<"plan_size", [MemoryEffects<[MemRead]>, NamesResults]> {
  let summary = "A plan's number of steps, and the depth of its stack";
  let arguments = (ins MC2_Plan:$plan);
  let results = (outs Index:$steps, Index:$levels);
  let assemblyFormat = "$plan attr-dict";
}

def RT_PlanStepOp : RT_Op<"plan_step", [MemoryEffects<[MemRead]>, NamesResults]> {
  let summary = "The fields of one `mc2_step`";
  let arguments = (ins MC2_Plan:$plan, Index:$index);
  let results = (outs Index:$begin, Index:$end, Index:$start, Index:$merges,
                      Index:$level, Index:$output);
  let assemblyFormat = "$plan `[` $index `]` attr-dict";
}

//===----------------------------------------------------------------------===//
// The call's surroundings
//===----------------------------------------------------------------------===//

def RT_ParallelOp : RT_Op<"parallel", [NoTerminator, SingleBlock]> {
  let summary = "Runs independent tasks on the thread pool";
  let description = [{
    The region takes the task's number and that of its thread, which is below
    `mc2rt.thread_count`. `cost` is roughly the vector instructions in a task;
    little work stays on the calling thread.
  }];
  let arguments = (ins Index:$tasks, Index:$cost);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$tasks `cost` $cost attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def RT_ThreadCountOp : RT_Op<"thread_count", [Pure]> {
  let summary = "How many threads, or multiprocessors of a GPU, the call may use";
  let results = (outs Index:$count);
  let assemblyFormat = "attr-dict";
}

def RT_HasBf16DotOp : RT_Op<"has_bf16_dot", [Pure]> {
  let summary = "Whether the CPU's bf16 dot product equals two f32 FMAs";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def RT_HasInt8DotOp : RT_Op<"has_int8_dot", [Pure]> {
  let summary = "Whether the CPU has the target's int8 dot product";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def RT_PackedOp : RT_Op<"packed", [Pure]> {
  let summary = "The packed form of a kernel's argument, or null";
  let arguments = (ins MemRefRankOf<[MC2_Float, I8], [2, 3]>:$weights);
  let results = (outs RT_Pointer:$packed);
  let assemblyFormat = "$weights attr-dict `:` type($weights)";
}

//===----------------------------------------------------------------------===//
// GPUs
//===----------------------------------------------------------------------===//

def RT_LaunchOp : RT_Op<"launch"> {
  let summary = "Queues a GPU kernel on the call's stream";
  let description = [{
    `ptx` names the string that holds the module, and `entry` the one that holds
    its kernel's name. With `can_reject`, the kernel takes an `mc2_rejection`
    after its arguments, and the runtime waits for it.
  }];
  let arguments = (ins FlatSymbolRefAttr:$ptx, FlatSymbolRefAttr:$entry,
                       Index:$blocks, Index:$threads, Index:$shared_bytes,
                       Variadic<I64>:$words, UnitAttr:$can_reject);
  let assemblyFormat = [{
    $ptx `,` $entry `(` $words `)` `blocks` $blocks `threads` $threads
    `shared` $shared_bytes attr-dict
  }];
}

def RT_TableOp : RT_Op<"table", [MemoryEffects<[MemRead]>]> {
  let summary = "The steps of a plan, or received parts, with a row for each struct";
  let arguments = (ins AnyTypeOf<[MC2_Plan, MC2_Parts]>:$list);
  let results = (outs MemRefRankOf<[Index], [2]>:$table);
  let assemblyFormat = "$list attr-dict `:` type($list) `->` type($table)";
}

def RT_UploadOp : RT_Op<"upload", [AllTypesMatch<["host", "device"]>]> {
  let summary = "A copy of a dense buffer of the host's, for GPU kernels to read";
  let description = "With `is_constant`, the buffer never changes or goes away.";
  let arguments = (ins AnyMemRef:$host, UnitAttr:$is_constant);
  let results = (outs AnyMemRef:$device);
  let assemblyFormat = "$host attr-dict `:` type($host)";
}

def RT_DownloadOp : RT_Op<"download"> {
  let summary = "A copy on the host of some bytes of the GPU's";
  let description = "It waits for the kernels so far, and lasts until the next one.";
  let arguments = (ins RT_Pointer:$device, Index:$bytes);
  let results = (outs RT_Pointer:$host);
  let assemblyFormat = "$device `,` $bytes attr-dict";
}

def RT_TensorMapOp : RT_Op<"tensor_map"> {
  let summary = "A tensor on the GPU, described for Hopper's copy engine";
  let description = "`fields` are those of `mc2_tensor_map` that follow `data`.";
  let arguments = (ins RT_Pointer:$data, Variadic<Index>:$fields);
  let results = (outs RT_Pointer:$map);
  let assemblyFormat = "$data `[` $fields `]` attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Lowering
//===----------------------------------------------------------------------===//

def RT_ReturnIfNullOp : RT_Op<"return_if_null"> {
  let summary = "Leaves the kernel after a call to the runtime has failed";
  let description = [{
    Structured loops have no early exit, so this op stands in for one until
    they have become branches.
  }];
  let arguments = (ins RT_Pointer:$pointer);
  let assemblyFormat = "$pointer attr-dict";
}
