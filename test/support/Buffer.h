// A matrix in a kernel's element type, between two pages that fault.
#ifndef MC2_TEST_SUPPORT_BUFFER_H
#define MC2_TEST_SUPPORT_BUFFER_H

#include "mc2/runtime.h"
#include "test/reference/Reference.h"

#include <gtest/gtest.h>
#include <memory>

namespace mc2::test {

using reference::Matrix;
using reference::Problem;
using reference::Type;

inline constexpr std::array allTypes{Type::F32, Type::BF16, Type::F16};

const char *nameOf(Type type);

class Buffer {
public:
  struct Layout {
    /// Stored column by column.
    bool transposed = false;
    /// Elements from one stored line to the next, if not adjacent.
    int64_t stride = 0;
  };

  /// Its last element is followed by the guard page.
  Buffer(Type type, const Matrix &values, Layout layout);
  Buffer(Type type, const Matrix &values) : Buffer(type, values, Layout()) {}
  /// For a result: filled with a value that no test expects.
  Buffer(Type type, int64_t rows, int64_t columns)
      : Buffer(type, Matrix(rows, columns, 12345)) {}

  Matrix read() const;
  mc2_tensor &tensor() { return view; }
  /// Drops the first dimension, of size 1.
  Buffer &asVector();

private:
  std::byte *at(int64_t row, int64_t column) const;

  Type type;
  int64_t rows, columns, rowStride, columnStride;
  std::shared_ptr<void> mapping;
  mc2_tensor view{};
};

Matrix block(const Matrix &matrix, int64_t row, int64_t rows, int64_t column,
             int64_t columns);
inline Matrix rowsOf(const Matrix &matrix, int64_t row, int64_t rows) {
  return block(matrix, row, rows, 0, matrix.columns);
}
void paste(Matrix &matrix, int64_t row, int64_t column, const Matrix &part);

testing::AssertionResult sameBits(const Matrix &actual, const Matrix &expected);

} // namespace mc2::test

#endif // MC2_TEST_SUPPORT_BUFFER_H
