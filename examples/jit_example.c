// Compiles a layer at run time, for its own K and N and for any batch.
//
//   cc jit_example.c -I$PREFIX/include -L$PREFIX/lib -lmc2_jit -lmc2_runtime
#include <mc2/jit.h>
#include <stdio.h>
#include <stdlib.h>

static const char source[] = "!X = tensor<? x K x f32>\n"
                             "!W = tensor<K x N x f32>\n"
                             "!Y = tensor<? x N x f32>\n"
                             "func.func @layer(%x: !X, %w: !W) -> !Y {\n"
                             "  %y = mc2.matmul %x, %w : !X, !W -> !Y\n"
                             "  return %y : !Y\n"
                             "}\n";

int main(void) {
  const char *options[] = {"-DK=3", "-DN=2", NULL};
  const mc2_library *library = NULL;
  mc2_status status = mc2_jit_compile("layer.mlir", source, options, &library);
  fputs(mc2_jit_messages(), stderr);
  if (status != MC2_OK)
    return EXIT_FAILURE;

  float xs[] = {1, 2, 3, 4, 5, 6}, ws[] = {1, 10, 1, 100, 1, 1000}, ys[4];
  for (int64_t rows = 1; rows <= 2; ++rows) {
    mc2_tensor x = {xs, MC2_F32, 2, {rows, 3}}, w = {ws, MC2_F32, 2, {3, 2}};
    mc2_tensor y = {ys, MC2_F32, 2, {rows, 2}};
    const mc2_tensor *tensors[] = {&x, &w, &y};
    if (mc2_call(library, "layer", NULL, tensors, 3) != MC2_OK) {
      fprintf(stderr, "%s\n", mc2_last_error());
      return EXIT_FAILURE;
    }
    printf("the last of %d rows is %g %g\n", (int)rows, ys[2 * rows - 2],
           ys[2 * rows - 1]);
  }
  return EXIT_SUCCESS;
}
