// Launches, threads and their memories in generated code.
#ifndef MC2_COMPILER_BACKENDS_CUDA_CUDAEMITTER_H
#define MC2_COMPILER_BACKENDS_CUDA_CUDAEMITTER_H

#include "compiler/builder/KernelEmitter.h"

namespace mc2::cuda {

inline constexpr int64_t warpSize = 32;
/// A thread moves at most so many bytes with one instruction.
inline constexpr int64_t widestAccess = 16;

/// On a `gpu.launch`: the name of its kernel.
inline constexpr llvm::StringLiteral kernelNameAttr = "mc2cuda.name";
/// On a `gpu.launch` and its kernel: it uses Hopper's tensor cores.
inline constexpr llvm::StringLiteral hopperAttr = "mc2cuda.hopper";

struct Grid {
  llvm::StringRef name;
  Index blocks, threads;
  /// These two tell the driver how many registers a thread may take.
  int64_t mostThreads, residentBlocks = 1;
  Index sharedBytes = 0;
  bool needsHopper = false;
};

class CudaEmitter : public KernelEmitter {
public:
  using KernelEmitter::KernelEmitter;

  /// Returns an index that can meet a constant, even if it is one itself.
  Index materialize(Index value) { return index(value.get(*this)); }

  // These are for the host.

  /// `body` runs on each thread, and may use any value of the host's.
  void launch(const Grid &grid, llvm::function_ref<void()> body);
  /// Launches about so many threads, or fewer if the card is full many times
  /// over. `body` takes a thread's number, and how many there are.
  void launchThreads(llvm::StringRef name, Index wanted,
                     llvm::function_ref<void(Index, Index)> body);
  /// Launches threads that share out the numbers below `count`.
  void launchForEach(llvm::StringRef name, Index count,
                     llvm::function_ref<void(Index)> body);
  /// The same for the elements of a matrix. Neighbours take the same row.
  void launchForEach(llvm::StringRef name, Index rows, Index columns,
                     llvm::function_ref<void(Index, Index)> body);
  /// Returns how many blocks of `threads` the card runs at once, at most.
  Index fullGrid(Index threads);
  Index multiprocessors() { return threadCount(); }
  /// Returns the GPU's copy of one of the runtime's tables.
  Strided upload(mlir::Value table);

  // These are for the body of a launch.

  Index thread();
  Index threads();
  Index block();
  Index blocks();
  /// Runs `body` on this block's share of the numbers below `count`.
  void forEachOfBlock(Index count, llvm::function_ref<void(Index)> body) {
    loop(block(), count, blocks(), body);
  }
  /// Runs `body` on what it has returned before, until it returns false as its
  /// last value. Unlike `fold`, this tests after an iteration.
  Values repeat(mlir::ValueRange initial,
                llvm::function_ref<Values(Values)> body);
  void barrier();
  /// The same among the threads of one warp.
  void warpBarrier();
  Pointer sharedMemory(mlir::Type element);
  /// Returns room that this thread alone has.
  Pointer localMemory(mlir::Type element, int64_t count);

  /// Returns the value of one lane of the warp. All of its threads take part.
  Lanes fromLane(const Lanes &value, Index lane);
  /// Lane j meets lane j + 16, then j + 8, and so on. All get lane 0's result.
  Lanes reduceWarp(Lanes value,
                   llvm::function_ref<Lanes(Lanes, Lanes)> combine);

  /// The address must be a multiple of the vector's size, or of 16 bytes.
  Lanes loadAligned(Pointer address, int64_t lanes);
  void storeAligned(Pointer address, const Lanes &vector);
  /// The same for memory that the kernel never writes.
  Lanes loadReadOnly(Pointer address, int64_t lanes);

  /// See `llvm.inline_asm`.
  mlir::Value inlinePtx(llvm::StringRef text, llvm::StringRef constraints,
                        mlir::ValueRange operands, mlir::Type result = {});

  /// Returns an i32, for arithmetic in inner loops. An index takes two
  /// instructions for each operation.
  Lanes narrow(Index value) {
    return Lanes::of(*this, 1, value).toUnsigned(32);
  }
  Index widen(const Lanes &value) { return value.toUnsigned(64).firstIndex(); }

  Lanes concatenate(llvm::ArrayRef<Lanes> parts);
  Lanes slice(const Lanes &vector, int64_t first, int64_t count = 1);
  Lanes constant(int64_t lanes, double value);

private:
  Lanes load(Pointer address, int64_t lanes, bool isReadOnly);

  mlir::Block *kernel = nullptr;
};

} // namespace mc2::cuda

#endif // MC2_COMPILER_BACKENDS_CUDA_CUDAEMITTER_H
