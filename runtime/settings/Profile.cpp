#include "runtime/settings/Profile.h"

#include "runtime/support/Text.h"

namespace mc2::runtime {

std::span<const Profile> allProfiles() {
  using enum TimeoutRule;
  using enum RetrySupport;
  // Never destroyed: communicators that outlive main point into it.
  static const auto &profiles = *new std::vector<Profile>{
      {"host",
       {},
       {"HOST", "HOST_TS", "AI_CPU", "AICPU_TS", "AICPU_CacheDisable", "AIV",
        "CCU_SCHED", "CCU_MS"},
       Fine,
       Fine,
       Full,
       true},
      {"ascend950",
       {"ascend950pr", "ascend950dt"},
       {"AICPU_TS", "AI_CPU", "AICPU_CacheDisable", "AIV", "CCU_SCHED",
        "CCU_MS"},
       Whole,
       Whole,
       None,
       true},
      {"ascend910_93",
       {"ascend910_93"},
       {"AI_CPU", "AICPU_CacheDisable", "AIV"},
       Fine,
       Intervals,
       BetweenServersOnly,
       true},
      {"ascend910b",
       {"ascend910b1", "ascend910b2", "ascend910b3", "ascend910b4"},
       {"HOST", "HOST_TS", "AI_CPU", "AIV"},
       Whole,
       Intervals,
       None,
       true},
      {"ascend910",
       {"ascend910a", "ascend910pr"},
       {"HOST"},
       Coarse,
       Coarse,
       None,
       false},
      {"ascend310p",
       {"ascend310p"},
       {"HOST", "AI_CPU"},
       Coarse,
       Coarse,
       None,
       false}};
  return profiles;
}

const Profile *findProfile(std::string_view name) {
  std::string lower = toLower(name);
  for (const Profile &profile : allProfiles()) {
    if (profile.name == lower)
      return &profile;
    for (std::string_view chip : profile.chips)
      if (lower.starts_with(chip))
        return &profile;
  }
  return nullptr;
}

} // namespace mc2::runtime
