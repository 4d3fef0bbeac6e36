add_ops_library(mc2_ops SOURCES
  activation_backward.mlir
  all_gather.mlir
  all_gather_matmul.mlir
  all_reduce.mlir
  all_to_all_matmul.mlir
  all_to_all_v.mlir
  all_to_all_v_grouped_matmul.mlir
  attention.mlir
  attention_backward.mlir
  batch_matmul.mlir
  binned_matmul.mlir
  binned_matmul_reduce_scatter.mlir
  binned_sum.mlir
  block_matmul.mlir
  convert.mlir
  distribute_barrier.mlir
  elementwise.mlir
  embedding_backward.mlir
  grouped_matmul.mlir
  grouped_matmul_all_to_all_v.mlir
  grouped_matmul_backward.mlir
  inplace_matmul_all_reduce_add_rms_norm.mlir
  int8_all_gather_matmul.mlir
  int8_matmul.mlir
  int8_matmul_all_reduce.mlir
  int8_matmul_reduce_scatter.mlir
  int8_scale_blocks.mlir
  inverse_rms.mlir
  layer_norm.mlir
  log_softmax.mlir
  math.mlir
  matmul.mlir
  matmul_all_reduce.mlir
  matmul_all_reduce_add_rms_norm.mlir
  matmul_all_to_all.mlir
  matmul_reduce_scatter.mlir
  mean.mlir
  moe_choices.mlir
  moe_distribute_combine.mlir
  moe_distribute_dispatch.mlir
  moe_update_expert.mlir
  norm_backward.mlir
  optimizers.mlir
  paged_attention.mlir
  quantize_blocks.mlir
  quantize_columns.mlir
  quantize_tokens.mlir
  quantize_tokens_e4m3.mlir
  quantize_tokens_e5m2.mlir
  reduce_scatter.mlir
  rms_norm.mlir
  rotary_embedding.mlir
  sample.mlir
  scale_blocks.mlir
  scale_blocks_e4m3.mlir
  scale_blocks_e5m2.mlir
  sequence_matmul.mlir
  softmax.mlir
  softmax_backward.mlir
  sum.mlir
  sum_of_squares.mlir
  tensor_core_all_gather_matmul.mlir
  tensor_core_matmul.mlir
  tensor_core_matmul_all_reduce.mlir
  tensor_core_matmul_reduce_scatter.mlir
  weight_quant_all_gather_matmul.mlir
  weight_quant_matmul.mlir
  weight_quant_matmul_all_reduce.mlir
  weight_quant_matmul_reduce_scatter.mlir)

install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmc2_ops.so TYPE LIB)
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/mc2_ops.h TYPE INCLUDE)

set(MC2_OPS_TARGETS "" CACHE STRING
  "The targets of the bundled ops, separated by commas; by default host,cuda")
if(NOT MC2_OPS_TARGETS)
  set(MC2_OPS_TARGETS host,cuda)
endif()
add_ops_compile_options(ALL OPTIONS --target=${MC2_OPS_TARGETS})
add_ops_compile_options(ALL OPTIONS -DAICORE_EXCEPTION_RESTART)
