#include "tools/common/TensorNames.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <fmt/format.h>

namespace mc2::harness {

using namespace runtime;

/// How many characters two names share at their starts and ends.
static ptrdiff_t similarity(std::string_view left, std::string_view right) {
  auto front = std::ranges::mismatch(left, right).in1 - left.begin();
  auto back =
      std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend())
          .first -
      left.rbegin();
  return front + back;
}

[[noreturn]] static void rejectName(const std::string &path,
                                    std::vector<std::string> names,
                                    const std::string &name) {
  size_t count = names.size();
  if (count == 0)
    reject("'{}' holds no tensor", path);
  std::ranges::sort(names, {}, [&](const std::string &each) {
    return std::pair(-similarity(each, name), std::string_view(each));
  });
  names.resize(std::min<size_t>(count, 4));
  std::string known = count == 1 ? "its one tensor is " + names.front()
                                 : fmt::format("its {} tensors include {}",
                                               count, fmt::join(names, ", "));
  if (name.empty())
    reject("name a tensor, as in '{}:NAME'; {}", path, known);
  reject("'{}' has no tensor '{}'; {}", path, name, known);
}

size_t chooseTensor(const std::string &path,
                    const std::vector<std::string> &names,
                    const std::string &name) {
  if (name.empty() && names.size() == 1)
    return 0;
  auto count = name.empty() ? 0 : std::ranges::count(names, name);
  if (count == 0)
    rejectName(path, names, name);
  if (count > 1)
    reject("'{}' has {} tensors that are named '{}'", path, count, name);
  return std::ranges::find(names, name) - names.begin();
}

} // namespace mc2::harness
