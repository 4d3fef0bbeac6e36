include "mlir/Pass/PassBase.td"

defvar OrderedDialects = [
  "::mc2::MC2Dialect", "::mlir::arith::ArithDialect",
  "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
];

def FusePass : Pass<"mc2-fuse", "::mlir::ModuleOp"> {
  let summary = "Join matmuls with collectives, and element-wise ops with both";
  let description = [{
    Inlines calls, and gives a function with `shard` collectives a communicator.
    A contraction that goes straight into an all-reduce or a reduce-scatter, or
    comes from an all-gather, becomes one MC² op.

    Once orders are fixed, a chain of `mc2.map` ops becomes one, and joins the
    reduction before or after it. That keeps every rounding. So the pass runs
    twice: before `mc2-batch-invariance`, and after. Remarks say where it
    declines.
  }];
  let dependentDialects = OrderedDialects;
}

def DigestCodePass : Pass<"mc2-digest-code", "::mlir::ModuleOp"> {
  let summary = "Records the digest by which ranks compare their kernels";
  let description = [{
    Sets `mc2.code` on each function that may communicate. It comes first, so
    the digest is of the source, and the same for any target or `--shape`. If the
    source is the output of a later stage, which may have been edited, it
    replaces the digest in that function's entry of the manifest.
  }];
}

def BatchInvariancePass : Pass<"mc2-batch-invariance", "::mlir::ModuleOp"> {
  let summary = "Give every reduction its order from the numerics contract";
  let description = [{
    Replaces named ops, `linalg` and element-wise ops by ordered ones. A
    reduction is classified as it is written:

    | Body | Becomes |
    |-|-|
    | `acc + a * b` | `mc2.reduce` with the matmul tree, or along a sequence the chain |
    | `acc + x * x`, `acc + x`, `maximumf`, `minimumf` | `mc2.reduce` with the row order |
    | anything else | an `mc2.map` that runs the body in ascending order |

    Bodies lose their fast-math flags, and `math` ops become `mc2.math`. Running
    the pass again changes nothing. It refuses to read what was never written.
  }];
  let dependentDialects = OrderedDialects;
}

def VerifyInvariancePass : Pass<"mc2-verify-invariance", "::mlir::ModuleOp"> {
  let summary = "Prove that no token's result depends on the batch or the split";
  let description = [{
    Follows batch, sequence and sharded dimensions through each function, and
    rejects the ops that stand in the way of the proof, unless they are marked
    with `mc2.meant`. Leaves the verdict in `mc2.invariance`, and the dimensions
    that it is about in `mc2.covers`, for the manifest.
  }];
  let options = [
    Option<"ignored", "ignore", "std::string", "",
           "For tests of the proof: drops the objections that hold this text, "
           "and gives the verdict `excepted`">
  ];
  let dependentDialects = OrderedDialects;
}

def AlignRequestsPass : Pass<"mc2-align-requests", "::mlir::func::FuncOp"> {
  let summary = "Makes exported broadcasts and gathers follow the batch";
  let description = [{
    An exporter writes a broadcast as a lookup at `size == 1 ? 0 : i`, and a
    gather as one at `[i, index]`, without saying that the tensor has as many
    requests as the loop. Along a batch, this pass has each call check that, and
    the proof can then follow the lookup. A lookup that only follows loops of
    its own sizes becomes an input.
  }];
  let dependentDialects = OrderedDialects;
}

def BufferizePass : Pass<"mc2-bufferize", "::mlir::ModuleOp"> {
  let summary = "Turn functions on tensors into kernels on the caller's buffers";
  let description = [{
    Arguments become read-only buffers, and results become further arguments.
    Which sizes must be equal is recorded in `mc2.kernel`, for the runtime to
    check at each call, and `mc2.require` checks what the kernel computes itself;
    from here on, the code relies on both.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::memref::MemRefDialect",
    "::mlir::bufferization::BufferizationDialect", "::mlir::scf::SCFDialect"
  ];
}

def OverlapPass : Pass<"mc2-overlap", "::mlir::func::FuncOp"> {
  let summary = "Compute one tile while earlier tiles travel";
  let description = [{
    Replaces each collective on buffers by a loop over tiles, in which each
    stage works one tile behind the stage that feeds it. A gather takes along
    the matmul that follows it, so that the gathered matrix need not exist. An
    exchange takes along the matmuls on either side. A grouped matmul becomes
    a loop of plain ones.
  }];
  let dependentDialects = [
    "::mc2::kernel::KDialect", "::mc2::rt::RTDialect",
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"
  ];
}

def RestartPass : Pass<"mc2-restart", "::mlir::ModuleOp"> {
  let summary = "Let kernels run again after a link fails";
  let description = [{
    In a module that has `mc2.restart`, puts the body of each kernel that
    communicates into an `mc2rt.attempt`, and says so in its manifest. That is
    sound because a kernel on buffers never writes to its inputs.
  }];
  let dependentDialects = ["::mc2::rt::RTDialect"];
}

def FormKernelsPass : Pass<"mc2-form-kernels", "::mlir::ModuleOp"> {
  let summary = "Turn the ordered ops on buffers into kernels";
  let description = [{
    Recognises the reductions that are matmuls, and gives each its plan. Groups
    the other reductions and the maps by the rows that they hand on. A matmul
    takes over the dequantisation of its weights. The checks of sizes and values
    that every back end would need become `mc2.require`.
  }];
  let dependentDialects = [
    "::mc2::kernel::KDialect", "::mc2::rt::RTDialect",
    "::mlir::arith::ArithDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def PlanBuffersPass : Pass<"mc2-plan-buffers", "::mlir::func::FuncOp"> {
  let summary = "Let intermediate buffers that are never live together share memory";
  let description = [{
    Each buffer becomes a `memref.view` of a slot that is free by then. A slot is
    as large as its largest buffer. A buffer whose size is computed after all
    free slots were allocated starts a new one.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def SetTargetPass : Pass<"mc2-set-target", "::mlir::ModuleOp"> {
  let summary = "Record the one target that a module is now for";
  let description = [{
    Sets `mc2.target`. A module that has another target is refused.
  }];
  let options = [Option<"target", "target", "std::string", "", "A target's name">];
}

def ExactArithmeticPass : Pass<"mc2-exact-arithmetic"> {
  let summary = "Expand the contract's routines and roundings into plain arithmetic";
  let description = [{
    Replaces `mc2.math`, `mc2.round` and the widening of 16-bit floats, on scalars
    or vectors, by IEEE and integer operations. Every back end runs it on its
    loops, so that the contract's arithmetic is written once.
  }];
  let options = [
    Option<"convertsF16", "converts-f16", "bool", "false",
           "Use the target's own conversions between f16 and f32">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def LowerRuntimePass : Pass<"mc2-lower-runtime", "::mlir::ModuleOp"> {
  let summary = "Give kernels their ABI, and call the runtime through it";
  let description = [{
    Public functions take a context and an array of buffers, as in
    `abi/kernel_abi.h`. `mc2rt` ops and allocations become calls through the
    context, and parallel regions become functions.
  }];
  let dependentDialects = [
    "::mc2::rt::RTDialect", "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect"
  ];
}

def ConvertToLLVMPass : Pass<"mc2-convert-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lower to the LLVM dialect, and check that no rounding is open";
  let description = [{
    Expects branches in place of structured control flow. Rejects `fmuladd` and
    fast-math flags, which would let LLVM choose the bits.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}
