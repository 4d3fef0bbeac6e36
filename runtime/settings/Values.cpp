#include "runtime/settings/Values.h"

#include "runtime/support/Sizes.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <arpa/inet.h>
#include <climits>
#include <fmt/format.h>
#include <map>

namespace mc2::runtime {

using namespace std::chrono_literals;
using std::chrono::microseconds;

size_t parseWord(Value value, std::span<const std::string_view> words,
                 std::string_view where) {
  for (size_t index = 0; index < words.size(); ++index)
    if (equalIgnoringCase(words[index], value.text))
      return index;
  value.refuse(fmt::format("{}{}{}", words.size() > 1 ? "one of " : "",
                           fmt::join(words, ", "), where));
}

void parseProfile(Value value, Settings &settings) {
  const Profile *profile = findProfile(value.text);
  if (!profile) {
    std::vector<std::string_view> names;
    for (const Profile &each : allProfiles())
      names.push_back(each.name);
    value.refuse(fmt::format("one of {}, or the name of one of their chips",
                             fmt::join(names, ", ")));
  }
  settings.profile = profile;
  settings.expansionMode = profile->modes.front();
}

/// Digits, perhaps with a fraction, which is rounded up to a microsecond.
static std::optional<microseconds> parseSeconds(std::string_view text) {
  constexpr size_t places = 6;
  size_t dot = text.find('.');
  std::optional<int64_t> whole = parseDigits(text.substr(0, dot));
  std::string decimals(dot == text.npos ? "0" : text.substr(dot + 1));
  if (!whole || *whole > INT_MAX || decimals.empty() ||
      decimals.find_first_not_of("0123456789") != decimals.npos)
    return std::nullopt;
  bool hasMore = decimals.find_first_not_of('0', places) != decimals.npos;
  decimals.resize(places, '0');
  return *whole * 1s + microseconds(std::stoi(decimals) + (hasMore ? 1 : 0));
}

/// Seconds from `min` to `max` that are a multiple of `step`.
static microseconds parseTime(Value value, const Settings &settings,
                              std::chrono::seconds min,
                              std::chrono::seconds max, microseconds step) {
  std::optional<microseconds> time = parseSeconds(value.text);
  if (time && *time >= min && *time <= max && *time % step == 0us)
    return *time;
  std::string where;
  if (!settings.profile->isHost())
    where = fmt::format(" on {} in {} mode", settings.profile->name,
                        settings.expansionMode);
  value.refuse(fmt::format(
      "{} from {} to {}{}{}", step == 1s ? "whole seconds" : "seconds",
      min.count(), max.count(), step == 1s ? "" : " in steps of 0.01", where));
}

void parseExecTimeout(Value value, Settings &settings) {
  constexpr std::chrono::seconds longest(INT_MAX);
  microseconds &time = settings.execTimeout;
  switch (settings.expansionMode == "AIV" ? settings.profile->timeoutsInAiv
                                          : settings.profile->timeouts) {
  case TimeoutRule::Fine:
    time = parseTime(value, settings, 0s, longest, 10ms);
    return;
  case TimeoutRule::Whole:
    time = parseTime(value, settings, 0s, longest, 1s);
    return;
  case TimeoutRule::Intervals: {
    constexpr int64_t most = 254;
    int64_t count =
        ceilDiv(parseTime(value, settings, 0s, longest, 10ms).count(),
                aivTimeoutInterval.count());
    time = aivTimeoutInterval * (count == 0 ? most : std::min(count, most));
    return;
  }
  case TimeoutRule::Coarse:
    time = 68s * std::max<int64_t>(
                     1, parseTime(value, settings, 1s, 17340s, 1s) / 68s);
    return;
  }
}

void parseConnectTimeout(Value value, Settings &settings) {
  if (!settings.profile->isHost()) {
    settings.connectTimeout = parseTime(value, settings, 120s, 7200s, 1s);
    return;
  }
  std::optional<microseconds> time = parseSeconds(value.text);
  if (!time || *time == 0us)
    value.refuse(fmt::format("seconds above 0, up to {}", INT_MAX));
  settings.connectTimeout = *time;
}

namespace {

struct Key {
  std::string_view name;
  int64_t min, max;
};

} // namespace

/// "key:number, key:number", for any of `keys`, in any order.
static std::map<std::string_view, int64_t>
parsePairs(Value value, std::initializer_list<Key> keys) {
  std::map<std::string_view, int64_t> pairs;
  for (std::string_view item : split(value.text, ',')) {
    std::vector<std::string_view> parts = split(item, ':');
    const Key *key = std::ranges::find_if(
        keys, [&](Key each) { return equalIgnoringCase(each.name, parts[0]); });
    std::optional<int64_t> number = parseDigits(parts.back());
    if (parts.size() == 2 && key != keys.end() && number &&
        *number >= key->min && *number <= key->max &&
        pairs.emplace(key->name, *number).second)
      continue;
    std::vector<std::string> forms;
    for (Key each : keys)
      forms.push_back(fmt::format("{}:{}..{}", each.name, each.min, each.max));
    value.refuse(fmt::format("any of {}, each at most once; '{}' is not",
                             fmt::join(forms, ", "), item));
  }
  return pairs;
}

void parseRetryLevels(Value value, Settings &settings) {
  auto pairs = parsePairs(value, {{"L0", 0, 1}, {"L1", 0, 1}, {"L2", 0, 1}});
  settings.retry.betweenServers = pairs["L1"];
  settings.retry.betweenSupernodes = pairs["L2"];
}

void parseRetryParameters(Value value, Settings &settings) {
  // Those that are left out keep their defaults, which are parsed first.
  for (auto [key, number] : parsePairs(value, {{"MaxCnt", 1, 10},
                                               {"HoldTime", 0, 60000},
                                               {"IntervalTime", 0, 60000}})) {
    if (key == "MaxCnt")
      settings.retry.maxCount = number;
    else if (key == "HoldTime")
      settings.retry.holdTime = number * 1ms;
    else
      settings.retry.intervalTime = number * 1ms;
  }
}

void parseAddress(Value value, Settings &settings) {
  std::string text(value.text);
  in6_addr address{};
  if (inet_pton(AF_INET, text.c_str(), &address) != 1 &&
      inet_pton(AF_INET6, text.c_str(), &address) != 1)
    value.refuse("one IPv4 or IPv6 address");
  settings.address = text;
}

void parseInterfaces(Value value, Settings &settings) {
  std::string_view rest = value.text;
  auto takeMarker = [&](char marker) {
    bool found = rest.starts_with(marker);
    rest = unwrap(rest.substr(found ? 1 : 0));
    return found;
  };
  InterfaceFilter filter{takeMarker('^'), takeMarker('='), {}};
  for (std::string_view name : split(rest, ',')) {
    if (name.empty() || name.find_first_of("^= ") != name.npos)
      value.refuse("names separated by commas, perhaps after ^, = or ^=");
    filter.names.emplace_back(name);
  }
  settings.interfaces = filter;
}

std::string showInterfaces(const Settings &settings) {
  const InterfaceFilter &filter = settings.interfaces;
  return fmt::format("{}{}{}", filter.excludes ? "^" : "",
                     filter.isExact ? "=" : "", fmt::join(filter.names, ","));
}

void parseRoot(Value value, Settings &settings) {
  size_t colon = value.text.rfind(':');
  std::string_view host = unwrap(value.text.substr(0, colon));
  std::optional<int64_t> port =
      parseDigits(unwrap(value.text.substr(colon + 1)));
  bool isBracketed = host.starts_with('[') && host.ends_with(']');
  if (isBracketed)
    host = host.substr(1, host.size() - 2);
  if (colon == value.text.npos || host.empty() || !port || *port < 1 ||
      *port > UINT16_MAX || (!isBracketed && host.find(':') != host.npos))
    value.refuse("HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535");
  settings.root = {std::string(host), static_cast<int>(*port)};
}

std::string showRoot(const Settings &settings) {
  if (!settings.root)
    return "";
  const auto &[host, port] = *settings.root;
  return host.find(':') == host.npos
             ? fmt::format("{}:{}", host, port.value_or(0))
             : fmt::format("[{}]:{}", host, port.value_or(0));
}

void parseCuts(Value value, Settings &settings) {
  for (std::string_view item : split(value.text, ',')) {
    std::vector<std::string_view> parts = split(item, ':');
    bool isWhole = parts.size() == 4;
    parts.resize(4);
    std::optional<int64_t> rank = parseDigits(parts[0]);
    std::optional<int64_t> peer = parseDigits(parts[1]);
    std::string link = toLower(parts[2]);
    std::optional<int64_t> bytes = parseDigits(parts[3]);
    if (!isWhole || !rank || !peer || !bytes || *rank >= maxRanks ||
        *peer >= maxRanks || (link != "data" && link != "control"))
      value.refuse("a list of RANK:PEER:data:BYTES or RANK:PEER:control:BYTES");
    settings.cuts.push_back({static_cast<int>(*rank), static_cast<int>(*peer),
                             link == "control", *bytes});
  }
}

std::string showCuts(const Settings &settings) {
  std::vector<std::string> items;
  items.reserve(settings.cuts.size());
  for (InjectedCut cut : settings.cuts)
    items.push_back(fmt::format("{}:{}:{}:{}", cut.rank, cut.peer,
                                cut.isControl ? "control" : "data", cut.bytes));
  return fmt::format("{}", fmt::join(items, ","));
}

} // namespace mc2::runtime
