// What the runtime says about a library that it cannot use.
#include "runtime/kernel/Manifest.h"
#include "test/support/Ranks.h"

#include <fmt/format.h>

namespace mc2::test {
namespace {

using namespace runtime;

Error read(const std::string &manifest, int64_t version = 1) {
  mc2_entry entry{"e", nullptr};
  return errorOf([&] { readManifest({version, manifest.c_str(), &entry, 1}); });
}

std::string manifestOf(std::string_view kernels) {
  return fmt::format(R"({{"contract_version": 1, "kernels": [{}]}})", kernels);
}

/// An op from x, which has dimension 0, to `others`.
std::string kernelOf(std::string_view dimensions, std::string_view others,
                     std::string_view variants = "") {
  return fmt::format(
      R"({{"op": "f", "communicates": false, "dimensions": [{}], "parameters": [
           {{"name": "x", "type": "f32", "dims": [0]}} {}], "variants": [{}]}})",
      dimensions, others, variants);
}

std::string resultWith(std::string_view keys) {
  return fmt::format(R"(, {{"name": "y", "type": "f32", "result": true, {}}})",
                     keys);
}

TEST(Manifest, ALaterVersionIsRefused) {
  EXPECT_THAT(read("{}", 7),
              isError(MC2_INVALID_ARGUMENT,
                      "kernel ABI version 7, but this runtime has 2"));
  EXPECT_THAT(
      read(R"({"contract_version": 2})"),
      isError(MC2_INVALID_ARGUMENT,
              "version 2 of the numerics contract, but this runtime has 1"));
}

TEST(Manifest, UnknownKeysAreIgnored) {
  mc2_entry entry{"e", nullptr};
  const char *manifest = R"({"contract_version": 1, "later": [1], "kernels": [{
      "op": "f", "communicates": false, "later": {},
      "dimensions": [{"size": 3, "later": null}],
      "parameters": [{"name": "x", "type": "f32", "dims": [0], "later": "a"}],
      "variants": [{"target": "later", "entry": "e", "packers": []},
                   {"target": "generic", "entry": "e", "packers": [],
                    "later": true}]}]})";
  Kernel kernel = readManifest({1, manifest, &entry, 1}).at("f").at(0);
  EXPECT_EQ(kernel.dimensions.at(0).size, 3);
  EXPECT_EQ(kernel.variantFor("").target, "generic");
}

TEST(Manifest, DamageIsNamed) {
  std::string y = resultWith(R"("dims": [1])");
  for (
      const auto &[kernels, message] :
      std::vector<std::pair<std::string, const char *>>{
          {"{", "it is not JSON"},
          {std::string(100000, '['), "it is nested more than 32 deep"},
          {kernelOf("{}", y), "1 is no index below 1"},
          {kernelOf(R"({"size": 1e300})", ""),
           R"(1e\+300 is no size from 0 to)"},
          {kernelOf(R"({"leaf": 9223372036854775807})", ""),
           "9223372036854775807 is no size from 0"},
          {kernelOf("{}", resultWith(R"("dims": [0], "default_bits": 1e52)")),
           R"(1e\+52 is no integer of 64 bits)"},
          {kernelOf(R"({}, {"share_of": 1})", y),
           "the shape of y follows from itself"},
          {kernelOf(R"({}, {"formula": [0, "+", 1]})", y),
           "the shape of y follows from itself"},
          {kernelOf(R"({}, {"sum_of": 1})", y),
           "f takes a size from the elements of a result"},
          {kernelOf("{}", resultWith(R"("dims": [0, 0], "overwrites": 0)")),
           "y cannot overwrite x"},
          {kernelOf("{}", resultWith(R"("dims": [0, 0], "column_axis": 1)")),
           "the result y is packed"},
          {kernelOf("{}, {}",
                    y + R"(, {"name": "w", "type": "f32", "dims": []})"),
           "f has an argument after a result"},
          {kernelOf("{}", "") + "," + kernelOf("{}, {}", y),
           "the kernels of f take different tensors"},
          {kernelOf(
               "{}", "",
               R"({"target": "generic", "entry": "e", "packers": [{"argument": "x",
                                   "entry": "e", "panel_columns": 4097, "row_group": 1}]})"),
           "4097 is no size from 1 to 4096"}})
    EXPECT_THAT(read(manifestOf(kernels)),
                isError(MC2_INVALID_ARGUMENT,
                        fmt::format("manifest is damaged: {}", message)));
}

} // namespace
} // namespace mc2::test
