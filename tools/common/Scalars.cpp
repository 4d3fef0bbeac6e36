#include "tools/common/Scalars.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Error.h"
#include "runtime/support/Text.h"

#include <charconv>
#include <cmath>
#include <filesystem>

namespace mc2::harness {

using namespace runtime;

/// Gives `invalid_argument` unless all of `text` is a number.
template <typename Number>
static std::errc readNumber(std::string_view text, Number &value) {
  if (text.starts_with('+') && !text.starts_with("+-"))
    text.remove_prefix(1);
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return end == text.end() ? error : std::errc::invalid_argument;
}

static bool isTruthValue(std::string_view text) {
  return equalIgnoringCase(text, "true") || equalIgnoringCase(text, "false");
}

static std::string describeValues(mc2_dtype type) {
  return type == MC2_U8  ? "true or false"
         : isFloat(type) ? "a number, such as 0.5 or 1e-5"
                         : fmt::format("an {}", nameOf(type));
}

bool isScalarValue(std::string_view name, const std::string &text,
                   mc2_dtype type) {
  if (double real = 0; isTruthValue(text) ||
                       readNumber(text, real) != std::errc::invalid_argument)
    return true;
  if (std::error_code ignored;
      text.find(':') == text.npos && !std::filesystem::exists(text, ignored))
    reject("{} is '{}', but must be {}, or a file that exists", name, text,
           describeValues(type));
  return false;
}

Tensor parseScalar(std::string_view name, std::string_view text,
                   mc2_dtype type) {
  Tensor scalar(type, {});
  if (isFloat(type) && !isTruthValue(text)) {
    double real = 0;
    bool isRead = readNumber(text, real) == std::errc();
    scalar.set(0, real);
    float rounded = scalar.get(0);
    if (!isRead || std::isinf(rounded) != std::isinf(real) ||
        (rounded == 0) != (real == 0))
      reject("{} is {}, which is outside the range of {}", name, text,
             nameOf(type));
    return scalar;
  }
  int64_t whole = equalIgnoringCase(text, "true");
  bool isRead = isTruthValue(text) ? type == MC2_U8
                                   : readNumber(text, whole) == std::errc();
  if (!isRead || !scalar.setInteger(0, whole))
    reject("{} is {}, but must be {}", name, text, describeValues(type));
  return scalar;
}

std::optional<mc2_dtype> parseFloatType(std::string_view text) {
  std::string name = toLower(text);
  for (std::string_view package : {"torch.", "numpy.", "np."})
    if (name.starts_with(package))
      name.erase(0, package.size());
  // Not "float", which has 32 bits in PyTorch and 64 in NumPy.
  for (auto [spelling, type] : {std::pair{"float32", MC2_F32},
                                {"fp32", MC2_F32},
                                {"bfloat16", MC2_BF16},
                                {"float16", MC2_F16},
                                {"fp16", MC2_F16},
                                {"half", MC2_F16},
                                {"e4m3", MC2_F8E4M3FN},
                                {"f8e4m3fn", MC2_F8E4M3FN},
                                {"float8_e4m3fn", MC2_F8E4M3FN},
                                {"e5m2", MC2_F8E5M2},
                                {"f8e5m2", MC2_F8E5M2},
                                {"float8_e5m2", MC2_F8E5M2}})
    if (name == spelling)
      return type;
  return parseKernelDType(name);
}

} // namespace mc2::harness
