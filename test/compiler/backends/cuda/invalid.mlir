// RUN: mc2-opt %s --mc2-target=target=cuda --split-input-file --verify-diagnostics

// This back end has every kernel op. It lacks only the host's writes to buffers,
// which no source leads to.
func.func @store(%x: memref<8xf32>, %value: f32, %i: index) {
  // expected-error @+1 {{'memref.store' op has no code in the back end 'cuda'}}
  memref.store %value, %x[%i] : memref<8xf32>
  return
}

// -----

// expected-error @+1 {{threads is 48, but must be a power of two from 32 to 1024}}
func.func @part_of_a_warp() attributes {trial = #mc2cuda.rows<thread_elements = 4, threads = 48>} {
  return
}

// -----

// expected-error @+1 {{resident_blocks is 8 for blocks of 256 threads, but must be 1 to 16, with at most 1024 threads in all}}
func.func @no_registers() attributes {trial = #mc2cuda.matmul<tile_rows = 128, tile_columns = 128,
    tile_terms = 8, thread_rows = 8, thread_columns = 8, resident_blocks = 8,
    tiled_from_percent = 50, stream_rows = 8, stream_columns = 4, stream_chunks = 2,
    stream_lanes = 8, stream_threads = 256, stream_blocks = 1, narrow_below_percent = 0>} {
  return
}
