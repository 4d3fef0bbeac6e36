#include "tools/common/Scales.h"

#include "runtime/support/Error.h"

namespace mc2::harness {

using namespace runtime;

static Tensor withColumns(const Tensor &given, int64_t columns) {
  if (elementCount(given.shape()) != 1)
    return given.shape().size() == 1 ? given.reshaped({1, given.shape()[0]})
                                     : given;
  Tensor row(given.type(), {1, columns});
  for (int64_t column = 0; column < columns; ++column)
    row.set(column, given.get(0));
  return row;
}

void fitScalesToWeights(CallRequest &request) {
  std::map<std::string, Tensor> &arguments = request.arguments;
  if (!arguments.contains("w") || arguments.at("w").shape().size() != 2)
    return;
  Shape weights = arguments.at("w").shape();
  for (const char *name : {"scale", "offset"})
    if (auto given = arguments.find(name); given != arguments.end())
      given->second = withColumns(given->second, weights[1]);

  auto scale = arguments.find("scale");
  int64_t groups = scale == arguments.end() ? 1 : scale->second.shape().front();
  if (!arguments.contains("group") && groups > 1 && weights[0] % groups == 0)
    arguments.emplace("group", Tensor(MC2_I64, {}))
        .first->second.setInteger(0, weights[0] / groups);

  // The kernel allows more, since each rank uses just some.
  auto group = arguments.find("group");
  if (group == arguments.end() || arguments.contains("first_row") ||
      group->second.type() != MC2_I64 || !group->second.shape().empty())
    return;
  if (int64_t rows = group->second.getInteger(0);
      rows > 0 && groups > 1 && groups - 1 > (weights[0] - 1) / rows)
    reject("scale has {} rows, but {} rows of w in groups of {} need {}",
           groups, weights[0], rows, (weights[0] - 1) / rows + 1);
}

} // namespace mc2::harness
