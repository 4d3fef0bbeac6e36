#include "test/support/Buffer.h"

#include <bit>
#include <cstring>
#include <fmt/core.h>
#include <sys/mman.h>

namespace mc2::test {

const char *nameOf(Type type) {
  return type == Type::F32 ? "f32" : type == Type::BF16 ? "bf16" : "f16";
}

static int64_t bytesOf(Type type) { return type == Type::F32 ? 4 : 2; }

Buffer::Buffer(Type type, const Matrix &values, Layout layout)
    : type(type), rows(values.rows), columns(values.columns),
      rowStride(layout.transposed ? 1 : std::max(layout.stride, columns)),
      columnStride(layout.transposed ? std::max(layout.stride, rows) : 1) {
  constexpr int64_t page = 4096;
  int64_t span = values.values.empty() ? 0
                                       : (rows - 1) * rowStride +
                                             (columns - 1) * columnStride + 1;
  int64_t bytes = span * bytesOf(type),
          usable = (bytes + page - 1) / page * page;
  int64_t total = usable + 2 * page;
  void *start = mmap(nullptr, total, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  std::byte *first = static_cast<std::byte *>(start) + page;
  if (start == MAP_FAILED ||
      mprotect(first, usable, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  mapping.reset(start, [total](void *address) { munmap(address, total); });
  view = {.data = first + usable - bytes,
          .dtype = type == Type::F32    ? MC2_F32
                   : type == Type::BF16 ? MC2_BF16
                                        : MC2_F16,
          .dims = 2,
          .sizes = {rows, columns},
          .strides = {rowStride, columnStride}};

  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column) {
      auto bits = std::bit_cast<uint32_t>(values(row, column));
      if (type == Type::F32)
        *reinterpret_cast<uint32_t *>(at(row, column)) = bits;
      else if (type == Type::BF16)
        *reinterpret_cast<uint16_t *>(at(row, column)) = bits >> 16;
      else
        *reinterpret_cast<_Float16 *>(at(row, column)) =
            static_cast<_Float16>(values(row, column));
    }
}

std::byte *Buffer::at(int64_t row, int64_t column) const {
  return static_cast<std::byte *>(view.data) +
         (row * rowStride + column * columnStride) * bytesOf(type);
}

Matrix Buffer::read() const {
  Matrix values(rows, columns);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column) {
      const std::byte *element = at(row, column);
      if (type == Type::F32)
        values(row, column) = *reinterpret_cast<const float *>(element);
      else if (type == Type::BF16)
        values(row, column) = std::bit_cast<float>(
            uint32_t{*reinterpret_cast<const uint16_t *>(element)} << 16);
      else
        values(row, column) = *reinterpret_cast<const _Float16 *>(element);
    }
  return values;
}

Buffer &Buffer::asVector() {
  view = {.data = view.data,
          .dtype = view.dtype,
          .dims = 1,
          .sizes = {columns},
          .strides = {1}};
  return *this;
}

Matrix block(const Matrix &matrix, int64_t row, int64_t rows, int64_t column,
             int64_t columns) {
  Matrix part(rows, columns);
  for (int64_t i = 0; i < rows; ++i)
    std::copy_n(matrix.values.begin() + (row + i) * matrix.columns + column,
                columns, part.values.begin() + i * columns);
  return part;
}

void paste(Matrix &matrix, int64_t row, int64_t column, const Matrix &part) {
  for (int64_t i = 0; i < part.rows; ++i)
    std::copy_n(part.values.begin() + i * part.columns, part.columns,
                matrix.values.begin() + (row + i) * matrix.columns + column);
}

testing::AssertionResult sameBits(const Matrix &actual,
                                  const Matrix &expected) {
  if (actual.rows != expected.rows || actual.columns != expected.columns)
    return testing::AssertionFailure()
           << fmt::format("the shape is {}x{}, not {}x{}", actual.rows,
                          actual.columns, expected.rows, expected.columns);
  for (int64_t index = 0; index < std::ssize(actual.values); ++index) {
    float got = actual.values[index], wanted = expected.values[index];
    if (std::bit_cast<uint32_t>(got) != std::bit_cast<uint32_t>(wanted))
      return testing::AssertionFailure()
             << fmt::format("[{}, {}] is {} ({:#x}), not {} ({:#x})",
                            index / actual.columns, index % actual.columns, got,
                            std::bit_cast<uint32_t>(got), wanted,
                            std::bit_cast<uint32_t>(wanted));
  }
  return testing::AssertionSuccess();
}

} // namespace mc2::test
