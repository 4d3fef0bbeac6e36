#include "runtime/settings/Profile.h"

#include "runtime/support/Text.h"

#include <algorithm>

namespace mc2::runtime {

std::span<const Profile> allProfiles() {
  using enum TimeoutRule;
  using enum RetrySupport;
  // Never destroyed: communicators that outlive main point into it.
  static const auto &profiles = *new std::vector<Profile>{
      {"host",
       {"HOST", "HOST_TS", "AI_CPU", "AICPU_TS", "AICPU_CacheDisable", "AIV",
        "CCU_SCHED", "CCU_MS"},
       Fine,
       Fine,
       Full,
       true},
      {"ascend950",
       {"AICPU_TS", "AI_CPU", "AICPU_CacheDisable", "AIV", "CCU_SCHED",
        "CCU_MS"},
       Whole,
       Whole,
       None,
       true},
      {"ascend910_93",
       {"AI_CPU", "AICPU_CacheDisable", "AIV"},
       Fine,
       Intervals,
       BetweenServersOnly,
       true},
      {"ascend910b",
       {"HOST", "HOST_TS", "AI_CPU", "AIV"},
       Whole,
       Intervals,
       None,
       true},
      {"ascend910", {"HOST"}, Coarse, Coarse, None, false},
      {"ascend310p", {"HOST", "AI_CPU"}, Coarse, Coarse, None, false}};
  return profiles;
}

const Profile *findProfile(std::string_view name) {
  constexpr std::array families{
#define MC2_SOC(family, chips) std::pair(family, chips),
#include "abi/socs.def"
#undef MC2_SOC
  };
  std::string lower = toLower(name);
  for (auto [family, chips] : families)
    for (std::string_view chip : split(chips, ' '))
      if (family == lower || (!chip.empty() && lower.starts_with(chip))) {
        auto found = std::ranges::find(allProfiles(), family, &Profile::name);
        return found == allProfiles().end() ? nullptr : &*found;
      }
  return nullptr;
}

} // namespace mc2::runtime
