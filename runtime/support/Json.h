// JSON from outside, within limits.
#ifndef MC2_RUNTIME_SUPPORT_JSON_H
#define MC2_RUNTIME_SUPPORT_JSON_H

#include <nlohmann/json.hpp>

namespace mc2::runtime {

/// Takes a byte order mark and comments too. Its errors begin with "it".
nlohmann::json parseJson(std::string_view text, size_t maxBytes);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_JSON_H
