// Finding a tensor by name, in a file that holds several.
#ifndef MC2_TOOLS_COMMON_TENSORNAMES_H
#define MC2_TOOLS_COMMON_TENSORNAMES_H

#include <string>
#include <vector>

namespace mc2::harness {

/// The place of `name` among `names`. It may be empty if there is just one. A
/// failure lists similar names, and `path`.
size_t chooseTensor(const std::string &path,
                    const std::vector<std::string> &names,
                    const std::string &name);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_TENSORNAMES_H
