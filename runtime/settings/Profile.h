// The rules of the products that MC2_SOC can name.
#ifndef MC2_RUNTIME_SETTINGS_PROFILE_H
#define MC2_RUNTIME_SETTINGS_PROFILE_H

#include <chrono>
#include <span>
#include <string_view>
#include <vector>

namespace mc2::runtime {

/// The unit of timeouts in AIV mode: 2^32 ns.
inline constexpr std::chrono::microseconds aivTimeoutInterval{4'294'967};

enum class TimeoutRule {
  /// Steps of 10 ms; 0 is no limit.
  Fine,
  /// Whole seconds; 0 is no limit.
  Whole,
  /// 1 to 254 intervals.
  Intervals,
  /// Multiples of 68 s.
  Coarse,
};

enum class RetrySupport { Full, BetweenServersOnly, None };

struct Profile {
  std::string_view name;
  /// Values of HCCL_OP_EXPANSION_MODE, the default first.
  std::vector<std::string_view> modes;
  TimeoutRule timeouts, timeoutsInAiv;
  RetrySupport retry;
  /// Whether HCCL_DETERMINISTIC may be strict.
  bool hasStrictOrder;

  bool isHost() const { return name == "host"; }
};

/// The host first.
std::span<const Profile> allProfiles();

/// By the name of a family or a chip, in any case. Null if there is none.
const Profile *findProfile(std::string_view name);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SETTINGS_PROFILE_H
