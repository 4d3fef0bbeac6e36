#include "runtime/comm/startup/RankTable.h"

#include "runtime/comm/sockets/Address.h"
#include "runtime/comm/startup/Launcher.h"
#include "runtime/support/Json.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <fstream>
#include <map>

namespace mc2::runtime {

using nlohmann::json;

namespace {

struct Member {
  std::string server, hostIp, deviceIp;
  std::optional<int> hostPort;
};

struct Table {
  std::map<int, Member> members;
  /// The supernode of each server.
  std::map<std::string, std::string> servers;
};

} // namespace

static json parseFile(const std::string &path) {
  constexpr size_t maxBytes = 4 << 20;
  std::ifstream file(path, std::ios::binary);
  auto text = std::make_unique_for_overwrite<char[]>(maxBytes + 1);
  file.read(text.get(), maxBytes + 1);
  if (!file.is_open() || file.bad())
    failWithErrno("read it", MC2_INVALID_ARGUMENT);
  return parseJson({text.get(), static_cast<size_t>(file.gcount())}, maxBytes);
}

/// A string, or a number in place of one. Empty if it is absent.
static std::string optionalText(const json &object, const char *key) {
  if (!object.is_object())
    reject("expected an object with {}, but got {}", key, object.type_name());
  json value = object.value(key, json());
  if (value.is_string())
    return std::string(unwrap(value.get<std::string>()));
  if (!value.is_number() && !value.is_null())
    reject("{} is {}, but must be a string or a number", key,
           value.type_name());
  return value.is_null() ? "" : value.dump();
}

static std::string text(const json &object, const char *key) {
  std::string value = optionalText(object, key);
  if (value.empty())
    reject("{} is missing", key);
  return value;
}

static std::string identifier(const json &object, const char *key) {
  std::string value = text(object, key);
  if (value.size() > 64)
    reject("{} '{}' has more than 64 bytes", key, value);
  return value;
}

static int number(const json &object, const char *key, int min, int max) {
  return static_cast<int>(parseInteger(key, text(object, key), min, max));
}

static const json &list(const json &object, const char *key) {
  if (!object.contains(key) || !object[key].is_array() || object[key].empty())
    reject("{} must be a list that is not empty", key);
  return object[key];
}

static void addMember(const json &device, Member member, Table &table) {
  if (!optionalText(device, "host_port").empty())
    member.hostPort = number(device, "host_port", 1, UINT16_MAX);
  int rank = number(device, "rank_id", 0, maxRanks - 1);
  if (!table.members.emplace(rank, std::move(member)).second)
    reject("rank_id {} occurs twice", rank);
}

static void readServer(const json &server, Table &table) {
  std::string id = identifier(server, "server_id");
  if (!table.servers.emplace(id, "").second)
    reject("server_id '{}' occurs twice", id);
  for (const json &device : list(server, "device"))
    addMember(device,
              {id, optionalText(server, "host_ip"),
               optionalText(device, "device_ip")},
              table);
}

static void readSupernodes(const json &supernodes, Table &table) {
  for (const json &supernode : supernodes) {
    std::string name = identifier(supernode, "super_pod_id");
    for (const json &server : list(supernode, "server_list")) {
      std::string id = text(server, "server_id");
      auto found = table.servers.find(id);
      if (found == table.servers.end() || !found->second.empty())
        reject("super pod '{}' has server '{}', which is {}", name, id,
               found == table.servers.end() ? "not in server_list"
                                            : "in another one too");
      found->second = name;
    }
  }
  for (const auto &[id, supernode] : table.servers)
    if (supernode.empty())
      reject("server '{}' is in no super pod", id);
}

/// The first address that a rank has beyond its server, if one is IP.
static std::string findOuterAddress(const json &levels) {
  for (const json &level : levels)
    if (number(level, "net_layer", 0, 7) != 0 &&
        level.contains("rank_addr_list"))
      for (const json &address : level["rank_addr_list"])
        if (!equalIgnoringCase(text(address, "addr_type"), "EID"))
          return text(address, "addr");
  return "";
}

/// Version 2.0 lists ranks. The instance of layer 0 is a rank's server.
static void readRanks(const json &root, Table &table) {
  for (const json &rank : list(root, "rank_list")) {
    int id = number(rank, "rank_id", 0, maxRanks - 1);
    const json &levels = list(rank, "level_list");
    auto inner = std::ranges::find_if(levels, [](const json &level) {
      return number(level, "net_layer", 0, 7) == 0;
    });
    if (inner == levels.end())
      reject("rank_id {} has no net_layer 0", id);
    // An instance's name may be far longer than a server's.
    std::string server = text(*inner, "net_instance_id");
    if (server.size() > 64)
      server = Token::of(server).hex();
    table.servers.emplace(server, "");
    addMember(rank, {server, "", findOuterAddress(levels)}, table);
  }
  if (int count = number(root, "rank_count", 1, maxRanks);
      count != std::ssize(table.members))
    reject("rank_count is {}, but rank_list has {}", count,
           table.members.size());
}

static void readServers(const json &root, Table &table) {
  for (const json &server : list(root, "server_list"))
    readServer(server, table);
  if (!optionalText(root, "server_count").empty())
    if (int count = number(root, "server_count", 1, maxRanks);
        count != std::ssize(table.servers))
      reject("server_count is {}, but server_list has {}", count,
             table.servers.size());
}

static Table readTable(const json &root) {
  std::string version = optionalText(root, "version");
  bool listsRanks = version == "2" || version == "2.0";
  if (std::string status =
          listsRanks ? optionalText(root, "status") : text(root, "status");
      !status.empty() && !equalIgnoringCase(status, "completed"))
    reject("status is '{}', but must be completed", status);
  if (!listsRanks && version != "1" && version != "1.0" && version != "1.2")
    reject("version is '{}', but must be 1.0, 1.2 or 2.0",
           text(root, "version"));

  Table table;
  (listsRanks ? readRanks : readServers)(root, table);
  for (int rank = 0; rank < std::ssize(table.members); ++rank)
    if (!table.members.contains(rank))
      reject("there are {} devices, but none has rank_id {}",
             table.members.size(), rank);
  if (root.contains("super_pod_list") && !root["super_pod_list"].empty())
    readSupernodes(list(root, "super_pod_list"), table);
  return table;
}

/// Tables without host_ip often name their servers by address.
static std::string addressOf(const Member &member) {
  // "0" and "1" are literals too, but not meant as such.
  for (const std::string &each :
       {member.hostIp, member.server, member.deviceIp})
    if (each.find_first_of(".:") != each.npos &&
        Address::resolve(each, /*literalOnly=*/true))
      return each;
  return "";
}

static Job toJob(const Table &table, int rank, const Settings &settings) {
  // Ranks meet if their tables mean the same, however they are written.
  std::string meaning;
  for (const auto &[each, member] : table.members)
    meaning += fmt::format("{}/{}/{}/{};", member.server, member.hostIp,
                           member.deviceIp, member.hostPort.value_or(0));
  Job job{"rank table " + Token::of(meaning).hex(), rank,
          static_cast<int>(table.members.size())};
  if (std::string identity = launcherIdentity(table.servers.size() == 1);
      !identity.empty())
    job.name += ' ' + identity;
  requireRank(rank, job.size);
  const Member &own = table.members.at(rank), &first = table.members.at(0);
  job.server = own.server;
  job.supernode = table.servers.at(own.server);
  if (table.servers.size() == 1)
    return job;
  job.address = addressOf(own);
  if (!addressOf(first).empty())
    job.root = {.place = {addressOf(first), first.hostPort}};
  else if (!settings.root)
    reject("server '{}' has rank 0, but no address in host_ip; add one, or set "
           "MC2_ROOT",
           first.server);
  return job;
}

Job jobFromRankTable(const std::string &path, int rank,
                     const Settings &settings) {
  try {
    return toJob(readTable(parseFile(path)), rank, settings);
  } catch (const Error &error) {
    fail(error.status(), "rank table '{}': {}", path, error.what());
  }
}

} // namespace mc2::runtime
