// The sizes, strides and offsets of a program, as formulas of a call's sizes.
#ifndef MC2_PYTHON_NATIVE_SIZETABLE_H
#define MC2_PYTHON_NATIVE_SIZETABLE_H

#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace mc2::python {

/// Its first entries are the symbols, whose values a call gives. Each later one
/// is a constant, or follows from two earlier ones.
class SizeTable {
public:
  /// "=" and a constant, or an operator of Python's or "max" or "min" and the
  /// numbers of two entries.
  using Written = std::tuple<std::string, int64_t, int64_t>;
  SizeTable(size_t symbols, std::span<const Written> written);

  size_t symbolCount() const { return symbols; }
  /// Appends the other entries to the symbols in `values`.
  void evaluate(std::vector<int64_t> &values) const;

private:
  struct Formula {
    /// Null for the constant `left`.
    int64_t (*apply)(int64_t, int64_t);
    int64_t left, right;
  };
  size_t symbols;
  std::vector<Formula> formulas;
};

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_SIZETABLE_H
