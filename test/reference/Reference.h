// The numerics contract in plain scalar C++. It shares no code with the
// product. Values of every type are held as float.
#ifndef MC2_TEST_REFERENCE_REFERENCE_H
#define MC2_TEST_REFERENCE_REFERENCE_H

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace reference {

enum class Type { F32, BF16, F16 };

struct Matrix {
  Matrix() = default;
  Matrix(int64_t rows, int64_t columns, float value = 0)
      : rows(rows), columns(columns), values(rows * columns, value) {}

  float &operator()(int64_t row, int64_t column) {
    return values[row * columns + column];
  }
  float operator()(int64_t row, int64_t column) const {
    return values[row * columns + column];
  }

  int64_t rows = 0, columns = 0;
  std::vector<float> values;
};

/// Operands of a matmul. A bias, which is one row, or a residual may be absent.
struct Problem {
  Type type;
  Matrix x, w;
  std::optional<Matrix> bias, residual;
};

float roundTo(Type type, float value);
Matrix sample(uint64_t seed, Type type, int64_t rows, int64_t columns);
/// With the seeds of the known answers, unless `seed` moves them.
Problem sampleProblem(Type type, int64_t m, int64_t k, int64_t n,
                      uint64_t seed = 0);

Matrix matmul(const Problem &problem, int64_t leaf = 128);
/// Gives `problem` the residual that leaves only what rounding took off the
/// product. Without it, rounding to 16 bits hides most errors of order.
Problem exposeRounding(Problem problem);
Matrix sumOverRanks(Type type, const std::vector<Matrix> &ranks);

std::string digest(const Matrix &matrix);

} // namespace reference

#endif // MC2_TEST_REFERENCE_REFERENCE_H
