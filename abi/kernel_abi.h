// Everything that a compiled kernel and the runtime know about each other.
// Programs use mc2/runtime.h instead. Sizes and strides count elements.
#ifndef MC2_KERNEL_ABI_H
#define MC2_KERNEL_ABI_H

#include "mc2/types.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  /// Rises when kernels come to need something that earlier runtimes lack. A
  /// runtime takes every version up to its own, so no field here ever moves.
  /// Version 2 adds the plans of the order for tensor cores.
  MC2_KERNEL_ABI_VERSION = 2,
  /// No step of a halving has more terms: a longer chain takes several steps.
  MC2_MAX_STEP = 128,
  /// No plan needs a deeper stack: each level halves an int64_t.
  MC2_MAX_LEVELS = 64,
  /// Tiles start at multiples of this many columns, and slots are padded to
  /// it, so that kernels read and write whole vectors there.
  MC2_COLUMN_ALIGN = 64,
  /// Bytes before the elements of each panel of packed weights.
  MC2_PANEL_HEADER_BYTES = 64,
  /// A longer sum of products of int8 could overflow an int32.
  MC2_MAX_INT8_TERMS = 131071,
};

/// The order for tensor cores. Its plans have one step for each leaf, or for
/// the part of one that a rank holds, so none starts from the stack. A step
/// begins on a block, and ends on one or with the rank's last term. The plans
/// are the same at all deterministic levels.
enum {
  /// As a `leaf`, this asks for that order instead of a halving of terms.
  MC2_TENSOR_CORE_ORDER = 0,
  /// The tree halves blocks of this many terms. Zeros fill the last one.
  MC2_TENSOR_CORE_BLOCK = 64,
  /// It halves at most this often, which bounds `level + merges`.
  MC2_TENSOR_CORE_DEPTH = 3,
};

/// An argument or result. Weights may come as `packed` in place of `data`.
typedef struct mc2_buffer {
  void *data;
  const void *packed;
  int64_t sizes[MC2_MAX_DIMS];
  int64_t strides[MC2_MAX_DIMS];
} mc2_buffer;

/// Where a step's accumulator comes from.
enum {
  MC2_START_FRESH = 0, ///< The reduction's initial value.
  MC2_START_STACK = 1, ///< The stack, at `level + merges`.
  MC2_START_SEED = 2,  ///< The rank that holds the start of the leaf.
};

/// Accumulates terms [begin, end), combines the result with stack levels
/// `level + merges - 1` down to `level`, and leaves it at `level`.
typedef struct mc2_step {
  int64_t begin, end;
  int64_t start;
  int64_t merges;
  int64_t level;
  int64_t output; ///< Which partial result this finishes, or -1.
} mc2_step;

/// An order of summation, applied to the terms that a rank holds.
typedef struct mc2_plan {
  const mc2_step *steps;
  int64_t step_count;
  int64_t level_count;
  int64_t output_count;
} mc2_plan;

enum { MC2_ALL_REDUCE = 0, MC2_REDUCE_SCATTER = 1, MC2_ALL_GATHER = 2 };

/// One rank's view of a collective on a matrix.
typedef struct mc2_collective {
  int64_t kind;
  int64_t part_type, result_type; ///< The mc2_dtype of what travels.
  int64_t input_rows, output_rows;
  int64_t row_group; ///< This many consecutive rows belong to one rank.
  int64_t columns;
  int64_t terms; ///< This rank's run of the sum.
  int64_t leaf;  ///< The most terms in a leaf, or MC2_TENSOR_CORE_ORDER.
} mc2_collective;

/// How all ranks cut a collective into tiles.
typedef struct mc2_schedule {
  int64_t tile_count;
  int64_t max_tile_rows;
  mc2_plan handover; ///< The start of a leaf that a later rank finishes.
  mc2_plan own;      ///< The largest subtrees that this rank can finish.
  mc2_plan join;     ///< The rest of the tree; term i is the i-th part.
} mc2_schedule;

/// A range of columns of a few rows from each owner, in rank order.
typedef struct mc2_tile {
  int64_t column, columns;
  int64_t rows;
  const int64_t *row_table; ///< Each row's index in the whole matrix.
  int64_t own_rows;         ///< How many of the rows this rank owns.
  int64_t own_row;          ///< The first of those, in the whole matrix.
  int64_t own_offset;       ///< The same, among all that this rank owns.
} mc2_tile;

/// Who reads what a rank sends. Each route is a queue of its own.
enum {
  MC2_ROUTE_NEXT = 0,   ///< The rank that continues a cut leaf.
  MC2_ROUTE_OWNERS = 1, ///< Each row's owner.
  MC2_ROUTE_ALL = 2,    ///< Every rank; the sender sends the rows it owns.
  MC2_ROUTE_COUNT = 3,
};

/// Room for `rows` x `count` x `columns` elements.
typedef struct mc2_slot {
  void *data;
  int64_t rows, count, columns;
  int64_t row_stride, count_stride;
} mc2_slot;

/// A received matrix.
typedef struct mc2_part {
  const void *data;
  int64_t rows, columns, row_stride;
  int64_t row;      ///< Its first row, in the whole matrix.
  int64_t position; ///< The same, in the tile.
} mc2_part;

typedef struct mc2_parts {
  const mc2_part *parts;
  int64_t count;
} mc2_parts;

/// Rows of consecutive elements. One that is absent has -1 rows.
typedef struct mc2_matrix {
  void *data;
  int64_t rows, columns, row_stride;
} mc2_matrix;

enum {
  /// Each rank gets its share of the columns of all ranks, stacked.
  MC2_SPLIT_COLUMNS = 0,
  /// Each rank gets its share of the rows of all ranks, side by side.
  MC2_SPLIT_ROWS = 1,
  /// Rows go from home to their experts, or back.
  MC2_TO_EXPERTS = 2,
  MC2_FROM_EXPERTS = 3,
  /// The output is the `by_source` that goes with `ids`. There is no input.
  MC2_COUNT_TOKENS = 4,
};

/// One rank's view of an exchange of rows. Experts are numbered through the
/// ranks. Their rows are sorted by expert, and then by the rank that is home.
typedef struct mc2_exchange {
  int64_t kind;
  int64_t type; ///< The mc2_dtype of the input and the output.
  mc2_matrix input, output;
  /// Ranks x this rank's experts, in i64: how many rows each has of each.
  mc2_matrix by_source;
  /// Either: one row of i64, with how many rows at home are for each expert.
  mc2_matrix by_expert;
  /// Or: tokens x choices of experts in i64, and one row with a byte for each
  /// token that is 0 to leave it out. A token has one row on the way out, and
  /// one for each choice on the way back. The experts may have rows to spare.
  /// Rows of the output that get nothing become zeros.
  mc2_matrix ids, active;
} mc2_exchange;

/// Runs of rows, as pairs: the first row, and how many.
typedef struct mc2_runs {
  const int64_t *values;
  int64_t value_count;
} mc2_runs;

enum {
  /// The CPU's bf16 dot product was seen to equal two f32 FMAs.
  MC2_FEATURE_BF16_DOT = 1,
  /// The CPU has the int8 dot product of the target that runs.
  MC2_FEATURE_INT8_DOT = 2,
};

/// A GPU kernel: a module of PTX with one entry, whose parameters have eight
/// bytes each. It stays at its address for the life of the process.
typedef struct mc2_launch {
  const char *ptx, *entry;
  int64_t blocks, threads; ///< Along x. With no blocks, nothing runs.
  int64_t shared_bytes;    ///< Dynamic shared memory.
  const uint64_t *arguments;
  int64_t argument_count;
  /// If not 0, the runtime appends an argument, the device address of a zeroed
  /// mc2_rejection. It waits for the kernel, and fails the call if that is set.
  int64_t can_reject;
} mc2_launch;

/// The arguments of `reject`, as the first GPU thread to fail has left them.
typedef struct mc2_rejection {
  const char *message; ///< An address on the host.
  int64_t values[4];
} mc2_rejection;

/// A tensor of 32-bit words, from which Hopper's copy engine brings boxes into
/// shared memory. It reads zeros beyond the sizes. The first dimension is
/// dense.
typedef struct mc2_tensor_map {
  const void *data; ///< Aligned to 16 bytes, as the strides are.
  int64_t sizes[3];
  int64_t strides[2]; ///< Of the other two dimensions.
  int64_t box[3];
  /// If not 0, a box has rows of 128 bytes, and arrives with that swizzle.
  int64_t is_swizzled;
} mc2_tensor_map;

typedef void (*mc2_task)(void *closure, int64_t task, int64_t thread);

/// The runtime, as one call sees it. A function that returns a pointer fails
/// with null, and the kernel then returns at once; the runtime keeps the cause.
/// Only the calling thread uses the functions.
typedef struct mc2_context mc2_context;
struct mc2_context {
  int64_t threads;
  int64_t features;

  /// Scratch, aligned to 64 bytes. `deallocate` frees the newest block, and
  /// the end of the call all others.
  void *(*allocate)(mc2_context *, int64_t bytes);
  void (*deallocate)(mc2_context *);
  /// `cost` is roughly the vector instructions in a task.
  void (*parallel)(mc2_context *, int64_t tasks, int64_t cost, mc2_task,
                   void *closure);
  /// The whole tree over `terms`; valid until the next `plan`.
  const mc2_plan *(*plan)(mc2_context *, int64_t leaf, int64_t terms);

  /// The sum of `size` over all ranks.
  const int64_t *(*total_size)(mc2_context *, int64_t size);
  /// This rank's even share of `size`.
  int64_t (*share_size)(mc2_context *, int64_t size);

  /// Agrees with all ranks. The functions below refer to the newest schedule.
  const mc2_schedule *(*schedule)(mc2_context *, const mc2_collective *);
  /// Valid until a tile four or more away is used.
  const mc2_tile *(*tile)(mc2_context *, int64_t tile);
  const mc2_slot *(*acquire)(mc2_context *, int64_t route, int64_t tile);
  void (*publish)(mc2_context *, int64_t route);
  const mc2_parts *(*wait)(mc2_context *, int64_t route, int64_t tile);
  void (*release)(mc2_context *, int64_t route);

  /// A restartable kernel calls this in place of returning, also after a
  /// failure, and starts over if the result is not 0.
  int64_t (*end_attempt)(mc2_context *);

  /// Fails the call for bad input. In the message, %d is the next value, %g the
  /// f32 with its bits, and %% a percent sign. Unlike the others, any thread
  /// may use this; from then on, the functions that can fail do.
  void (*reject)(mc2_context *, const char *message, int64_t, int64_t, int64_t,
                 int64_t);

  /// Agrees with all ranks, and gives the number of phases. The kernel then
  /// runs each iteration from 0 up to and including that number.
  const int64_t *(*exchange)(mc2_context *, const mc2_exchange *);
  /// The rows of the input that the iteration will read.
  const mc2_runs *(*due)(mc2_context *, int64_t iteration);
  /// Runs the iteration. Gives the rows of the output that it has completed.
  const mc2_runs *(*advance)(mc2_context *, int64_t iteration);

  // Only the target `cuda` uses the rest, and a runtime that lacks them never
  // picks it. Its entries run on the host too, and `threads` counts the card's
  // multiprocessors. The `data` of buffers, slots, parts and matrices is device
  // memory, as are packed weights and scratch; the structs and their tables are
  // not. Scratch is aligned to 256 bytes, and slots and parts to 16.

  /// Queues the kernel on the call's stream, and returns its argument.
  const mc2_launch *(*launch)(mc2_context *, const mc2_launch *);
  /// A copy on the device that kernels may read until the call ends, aligned to
  /// 16 bytes. With `is_constant`, the bytes at `data` never change or go away.
  const void *(*upload)(mc2_context *, const void *data, int64_t bytes,
                        int64_t is_constant);
  /// A copy on the host, as the kernels so far leave it. It is valid until the
  /// next `download`.
  const void *(*download)(mc2_context *, const void *data, int64_t bytes);
  /// Uploads the driver's encoding of the map.
  const void *(*tensor_map)(mc2_context *, const mc2_tensor_map *);
};

/// `buffers` holds the arguments, then the results.
typedef void (*mc2_entry_function)(mc2_context *, const mc2_buffer *buffers);

typedef struct mc2_entry {
  const char *name;
  mc2_entry_function function;
} mc2_entry;

/// What a kernel library exports, as MC2_LIBRARY_SYMBOL and under its own name.
struct mc2_library {
  int64_t abi_version;
  const char *manifest; ///< JSON.
  const mc2_entry *entries;
  int64_t entry_count;
};

#define MC2_LIBRARY_SYMBOL "mc2_kernel_library"

#ifdef __cplusplus
}
#endif

#endif // MC2_KERNEL_ABI_H
