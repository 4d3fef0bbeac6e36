#include "test/reference/Reference.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <openssl/sha.h>

namespace reference {

static int mantissaBits(Type type) {
  return type == Type::F32 ? 23 : type == Type::F16 ? 10 : 7;
}

float roundTo(Type type, float value) {
  if (std::isnan(value))
    return std::bit_cast<float>(0x7FC00000U);
  if (type == Type::F32 || std::isinf(value) || value == 0)
    return value;
  int maxExponent = type == Type::F16 ? 15 : 127;
  int exponent = std::max(std::ilogb(value), 1 - maxExponent);
  double unit = std::ldexp(1.0, exponent - mantissaBits(type));
  double rounded = std::nearbyint(value / unit) * unit;
  if (std::abs(rounded) >= std::ldexp(1.0, maxExponent + 1))
    return std::copysign(INFINITY, value);
  return static_cast<float>(rounded);
}

Matrix sample(uint64_t seed, Type type, int64_t rows, int64_t columns) {
  Matrix matrix(rows, columns);
  uint64_t counter = seed << 32;
  for (float &value : matrix.values) {
    uint64_t z = ++counter * 0x9E3779B97F4A7C15ULL;
    z ^= z >> 30;
    z *= 0xBF58476D1CE4E5B9ULL;
    z ^= z >> 27;
    z *= 0x94D049BB133111EBULL;
    z ^= z >> 31;
    uint32_t u = z >> 32;
    int bits = mantissaBits(type);
    uint32_t significand = (1U << bits) + ((u & 0x7FFFFF) >> (23 - bits));
    value = std::ldexp(static_cast<float>(significand),
                       static_cast<int>(u >> 23 & 7) - 6 - bits);
    value = u >> 31 ? -value : value;
  }
  return matrix;
}

Problem sampleProblem(Type type, int64_t m, int64_t k, int64_t n,
                      uint64_t seed) {
  return {.type = type,
          .x = sample(seed + 1, type, m, k),
          .w = sample(seed + 2, type, k, n)};
}

static float dot(const Problem &problem, int64_t i, int64_t j, int64_t lo,
                 int64_t hi, int64_t leaf) {
  if (hi - lo > leaf) {
    int64_t mid = lo + (hi - lo + 1) / 2;
    return dot(problem, i, j, lo, mid, leaf) +
           dot(problem, i, j, mid, hi, leaf);
  }
  float acc = 0;
  for (int64_t k = lo; k < hi; ++k)
    acc = std::fma(problem.x(i, k), problem.w(k, j), acc);
  return acc;
}

Matrix matmul(const Problem &problem, int64_t leaf) {
  Matrix y(problem.x.rows, problem.w.columns);
  for (int64_t j = 0; j < y.columns; ++j)
    for (int64_t i = 0; i < y.rows; ++i) {
      float total = dot(problem, i, j, 0, problem.x.columns, leaf);
      if (problem.bias)
        total += (*problem.bias)(0, j);
      if (problem.residual)
        total += (*problem.residual)(i, j);
      y(i, j) = roundTo(problem.type, total);
    }
  return y;
}

Problem exposeRounding(Problem problem) {
  problem.residual.reset();
  Matrix negated = matmul(problem);
  for (float &value : negated.values)
    value = -value;
  problem.residual = negated;
  return problem;
}

static float sumOf(const std::vector<Matrix> &ranks, size_t element, size_t lo,
                   size_t hi) {
  if (hi - lo == 1)
    return ranks[lo].values[element];
  size_t mid = lo + (hi - lo + 1) / 2;
  return sumOf(ranks, element, lo, mid) + sumOf(ranks, element, mid, hi);
}

Matrix sumOverRanks(Type type, const std::vector<Matrix> &ranks) {
  Matrix sum = ranks.front();
  for (size_t element = 0; element < sum.values.size(); ++element)
    sum.values[element] = roundTo(type, sumOf(ranks, element, 0, ranks.size()));
  return sum;
}

std::string digest(const Matrix &matrix) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash;
  SHA256(reinterpret_cast<const unsigned char *>(matrix.values.data()),
         matrix.values.size() * sizeof(float), hash.data());
  std::string text;
  for (int index = 0; index < 8; ++index)
    text += {"0123456789abcdef"[hash[index] >> 4],
             "0123456789abcdef"[hash[index] & 15]};
  return text;
}

} // namespace reference
