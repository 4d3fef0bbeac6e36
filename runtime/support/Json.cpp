#include "runtime/support/Json.h"

#include "runtime/support/Error.h"

namespace mc2::runtime {

using nlohmann::json;

namespace {

/// Checks the text before any tree is built: copying and printing one recurse.
/// The parser's own callback would take quadratic time on a long list.
class Checker final : public json::json_sax_t {
  static constexpr int maxDepth = 32;

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t &) override { return true; }
  bool string(string_t &) override { return true; }
  bool binary(binary_t &) override { return true; }
  bool key(string_t &) override { return true; }
  bool start_object(size_t size) override { return start_array(size); }
  bool end_object() override { return end_array(); }

  bool start_array(size_t) override {
    if (++depth > maxDepth)
      reject("it is nested more than {} deep", maxDepth);
    return true;
  }

  bool end_array() override {
    --depth;
    return true;
  }

  bool parse_error(size_t, const std::string &,
                   const json::exception &error) override {
    // It ends with the last token, which may be as long as the text.
    std::string_view cause = error.what();
    reject("it is not JSON: {}", cause.substr(cause.find("] ") + 2, 300));
  }

  int depth = 0;
};

} // namespace

json parseJson(std::string_view text, size_t maxBytes) {
  if (text.size() > maxBytes)
    reject("it has more than {} bytes", maxBytes);
  if (text.find('\0') != text.npos)
    reject("it is not UTF-8 text");
  Checker checker;
  json::sax_parse<std::string_view &, json::json_sax_t>(
      text, &checker, json::input_format_t::json, /*strict=*/true,
      /*ignore_comments=*/true);
  return json::parse(text, nullptr, /*allow_exceptions=*/true,
                     /*ignore_comments=*/true);
}

} // namespace mc2::runtime
