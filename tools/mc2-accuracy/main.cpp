// Measures the error of each math routine against the C library in f64.
#include "mc2_ops.h"
#include "runtime/kernel/Call.h"
#include "runtime/support/Error.h"
#include "runtime/support/Text.h"
#include "runtime/threads/CpuQuota.h"
#include "tools/common/CommandLine.h"
#include "tools/common/Tensor.h"

#include <bit>
#include <cmath>
#include <fmt/format.h>
#include <future>
#include <numbers>

using namespace mc2::harness;
using namespace mc2::runtime;

static constexpr std::string_view usage =
    R"(usage: mc2-accuracy [--step N] [ROUTINE...]

Prints the worst error of each math routine, in units in the last place, over
every Nth f32 and the special values. Over all f32, the default, a routine takes
about half a minute. pow gets one exponent for each base.
)";

namespace {

struct Routine {
  std::string_view name;
  double (*exact)(double x, double exponent);
  /// Where it cancels, its error is small only beside x. The unit is then that
  /// of x, if that is larger.
  bool cancels = false;
};

struct Worst {
  double error = 0;
  float x = 0;
};

} // namespace

static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
static double gated(double x, double gate) {
  return gate == 0 ? -0.0 : x * gate;
}

static constexpr std::array<Routine, 15> routines{{
    {"exp", [](double x, double) { return std::exp(x); }},
    {"log", [](double x, double) { return std::log(x); }},
    {"tanh", [](double x, double) { return std::tanh(x); }},
    {"erf", [](double x, double) { return std::erf(x); }},
    {"sin", [](double x, double) { return std::sin(x); }},
    {"cos", [](double x, double) { return std::cos(x); }},
    {"pow", [](double x, double y) { return std::pow(x, y); }},
    {"log2", [](double x, double) { return std::log2(x); }},
    {"log1p", [](double x, double) { return std::log1p(x); }},
    {"expm1", [](double x, double) { return std::expm1(x); }},
    {"sigmoid", [](double x, double) { return sigmoid(x); }},
    {"softplus",
     [](double x, double) { return x > 50 ? x : std::log1p(std::exp(x)); }},
    {"silu", [](double x, double) { return gated(x, sigmoid(x)); }, true},
    {"gelu",
     [](double x, double) {
       return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2);
     },
     true},
    {"gelu_tanh",
     [](double x, double) {
       return gated(x, sigmoid(std::sqrt(8 / std::numbers::pi) *
                               (x + 0.044715 * x * x * x)));
     },
     true},
}};

static constexpr float infinity = std::numeric_limits<float>::infinity();
static constexpr std::array specials{0.0F,
                                     1.0F,
                                     0.5F,
                                     2.0F,
                                     3.0F,
                                     infinity,
                                     std::numeric_limits<float>::quiet_NaN(),
                                     std::numeric_limits<float>::denorm_min(),
                                     std::numeric_limits<float>::min(),
                                     std::numeric_limits<float>::max()};

/// One that spreads the powers of `x` over all of f32's range. Every other one
/// is whole, so that negative bases count too.
static float chooseExponent(float x) {
  uint32_t random = std::bit_cast<uint32_t>(x) * 0x9E3779B9;
  float exponent = (static_cast<float>(random) * 0x1p-32F * 290 - 155) /
                   std::log2(std::abs(x));
  return random & 0x10000 ? std::rint(exponent) : exponent;
}

static double measureError(const Routine &routine, float x, float exponent,
                           float result) {
  double exact = routine.exact(x, exponent);
  if (std::isnan(exact) || std::isnan(result))
    return std::isnan(exact) && std::bit_cast<uint32_t>(result) == 0x7FC00000
               ? 0
               : infinity;
  if (std::signbit(exact) != std::signbit(result) ||
      (std::isinf(result) && !std::isinf(static_cast<float>(exact))))
    return infinity;
  if (std::isinf(result))
    return 0;
  double size = std::max(
      {std::abs(exact), routine.cancels ? std::abs(x) : 0.0, 0x1p-126});
  return result == exact
             ? 0
             : std::ldexp(std::abs(result - exact), 23 - std::ilogb(size));
}

static void measure(const Routine &routine, std::vector<float> &x,
                    std::vector<float> &exponents, Worst &worst) {
  std::vector<float> results(x.size());
  auto view = [](std::vector<float> &values) {
    return mc2_tensor{values.data(), MC2_F32, 2, {1, std::ssize(values)}};
  };
  mc2_tensor first = view(x), second = view(exponents), out = view(results);
  std::vector<const mc2_tensor *> tensors{&first, &out};
  if (routine.name == "pow")
    tensors.insert(tensors.begin() + 1, &second);
  call(Library::of(mc2_ops_library), routine.name, nullptr, tensors,
       {.threads = 1});
  for (size_t index = 0; index < x.size(); ++index)
    if (double error =
            measureError(routine, x[index], exponents[index], results[index]);
        !(error <= worst.error))
      worst = {std::isnan(error) ? infinity : error, x[index]};
}

/// Takes every `threads`th batch of inputs.
static Worst measureShare(const Routine &routine, int64_t step, int thread,
                          int threads) {
  constexpr int64_t all = int64_t{1} << 32, batch = 1 << 14;
  Worst worst;
  std::vector<float> x, exponents;
  for (float base : specials)
    for (float exponent : specials) {
      x.insert(x.end(), {base, base, -base, -base});
      exponents.insert(exponents.end(),
                       {exponent, -exponent, exponent, -exponent});
    }
  measure(routine, x, exponents, worst);
  bool hasExponent = routine.name == "pow";
  for (int64_t first = thread * batch * step; first < all;
       first += threads * batch * step) {
    x.clear();
    for (int64_t bits = first; bits < std::min(first + batch * step, all);
         bits += step)
      x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    exponents.resize(x.size());
    if (hasExponent)
      std::ranges::transform(x, exponents.begin(), chooseExponent);
    measure(routine, x, exponents, worst);
  }
  return worst;
}

static void report(const Routine &routine, int64_t step) {
  std::vector<std::future<Worst>> shares(usableCores());
  for (int thread = 0; thread < std::ssize(shares); ++thread)
    shares[thread] = std::async(std::launch::async, measureShare, routine, step,
                                thread, shares.size());
  Worst worst;
  for (std::future<Worst> &share : shares)
    if (Worst own = share.get(); own.error > worst.error)
      worst = own;
  fmt::print("{:<10} {:.3f} ulp at {}\n", routine.name, worst.error, worst.x);
  std::fflush(stdout);
}

static Routine findRoutine(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Routine &routine : routines)
    if (names.emplace_back(routine.name) == name)
      return routine;
  reject("unknown routine '{}'; the routines are {}", name,
         fmt::join(names, ", "));
}

int main(int argc, char **argv) {
  return runTool("mc2-accuracy", [&] {
    int64_t step = 1;
    std::vector<Routine> chosen;
    for (CommandLine line(argc, argv); !line.empty();) {
      if (line.flag("--help") || line.flag("-h"))
        return fmt::print("{}", usage);
      if (auto given = line.option("--step"))
        step = parseInteger("--step", *given, 1, 1 << 30);
      else
        chosen.push_back(findRoutine(line.positional()));
    }
    if (chosen.empty())
      chosen.assign(routines.begin(), routines.end());
    for (const Routine &routine : chosen)
      report(routine, step);
  });
}
