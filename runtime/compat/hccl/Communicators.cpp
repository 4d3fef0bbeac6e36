// hccl/hccl_comm.h, but for the barrier, groups and what is not supported.
#include "runtime/compat/acl/Registry.h"
#include "runtime/compat/hccl/GroupCalls.h"
#include "runtime/support/Log.h"
#include "runtime/support/Token.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <span>

using namespace mc2::runtime;

static Registry<Comm> &openComms() {
  static auto &all = *new Registry<Comm>;
  return all;
}

std::shared_ptr<Comm> Comm::find(HcclComm handle) {
  if (std::shared_ptr<Comm> comm =
          openComms().find(required(handle, "comm", HCCL_E_PTR)))
    return comm;
  throw Failure(HCCL_E_PARA, "the communicator {}",
                openComms().explainAbsence(handle));
}

template <size_t Size>
static std::string textOf(const char (&field)[Size]) {
  return {field, strnlen(field, Size)};
}

/// Out of range, the number stands for itself, and is refused as a setting on
/// all ranks.
static std::string wordFor(uint32_t number,
                           std::initializer_list<const char *> words) {
  return number < words.size() ? words.begin()[number] : std::to_string(number);
}

static void requireInitialised(const HcclCommConfig &config) {
  mc2_hccl_config_header header;
  std::memcpy(&header, config.reserved, sizeof header);
  if (header.magic != HCCL_COMM_CONFIG_MAGIC_WORD)
    throw Failure(HCCL_E_PARA,
                  "the config has not been through HcclCommConfigInit");
}

static std::vector<std::string> settingsOf(const HcclCommConfig &config) {
  requireInitialised(config);
  if (*config.hcclAlgo)
    log(LogLevel::Warning, "hcclAlgo of the config is ignored");
  if (*config.hcclBufferName)
    log(LogLevel::Warning, "hcclBufferName of the config is ignored");

  // An empty value is one that is not set.
  std::vector<std::string> settings{
      "HCCL_OP_RETRY_ENABLE=" + textOf(config.hcclRetryEnable),
      "HCCL_OP_RETRY_PARAMS=" + textOf(config.hcclRetryParams),
      "HCCL_OP_EXPANSION_MODE=" +
          wordFor(config.hcclOpExpansionMode,
                  {"", "HOST", "AI_CPU", "AIV", "AIV", "CCU_MS", "CCU_SCHED"})};
  if (config.hcclBufferSize != HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET)
    settings.push_back(fmt::format("HCCL_BUFFSIZE={}", config.hcclBufferSize));
  if (config.hcclDeterministic != HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET)
    settings.push_back(
        "HCCL_DETERMINISTIC=" +
        wordFor(config.hcclDeterministic, {"false", "true", "strict"}));
  if (config.hcclExecTimeOut != HCCL_COMM_EXECTIMEOUT_CONFIG_NOT_SET)
    settings.push_back(
        fmt::format("HCCL_EXEC_TIMEOUT={}", config.hcclExecTimeOut));
  return settings;
}

/// `join` takes the name, the settings and where to put the communicator. In a
/// group it runs later, so it must hold copies of what it needs.
template <typename Join>
static void create(const HcclCommConfig *config, std::string name,
                   HcclComm *comm, const Join &join) {
  *required(comm, "comm", HCCL_E_PTR) = nullptr;
  std::vector<std::string> settings;
  if (config)
    settings = settingsOf(*config);
  if (config && *config->hcclCommName)
    name = textOf(config->hcclCommName);
  joinRanks([=, device = mc2_acl_get_device()] {
    std::vector<const char *> list(settings.size() + 1);
    std::ranges::transform(settings, list.begin(), &std::string::c_str);
    mc2_comm *handle = nullptr;
    check(join(name.c_str(), list.data(), &handle));
    *comm = openComms().add(
        std::make_shared<Comm>(handle, name.substr(0, COMM_NAME_MAX_LENGTH - 1),
                               device),
        handle);
  });
}

static int32_t toRank(uint32_t number) {
  if (number > INT32_MAX)
    throw Failure(HCCL_E_PARA, "{} is no rank, nor a number of ranks", number);
  return static_cast<int32_t>(number);
}

static void createFromRootInfo(uint32_t ranks, const HcclRootInfo *rootInfo,
                               uint32_t rank, const HcclCommConfig *config,
                               HcclComm *comm) {
  mc2_job_id id;
  std::memcpy(&id, required(rootInfo, "rootInfo", HCCL_E_PTR), sizeof id);
  // Half of a digest says nothing of the secret in the id.
  std::string name =
      "comm_" + Token::of({id.bytes, sizeof id}).hex().substr(0, 16);
  create(config, name, comm,
         [=](const char *, auto settings, mc2_comm **handle) {
           return mc2_comm_create_from_id(&id, toRank(rank), toRank(ranks),
                                          settings, handle);
         });
}

static void createFromTable(const char *path, uint32_t rank,
                            const HcclCommConfig *config, HcclComm *comm) {
  std::string file = required(path, "clusterInfo", HCCL_E_PTR);
  create(config, "hccl_world_group", comm,
         [=](const char *name, auto settings, mc2_comm **handle) {
           return mc2_comm_create_from_table(file.c_str(), toRank(rank), name,
                                             settings, handle);
         });
}

static void fillRootInfo(HcclRootInfo *rootInfo) {
  *required(rootInfo, "rootInfo", HCCL_E_PTR) = {};
  mc2_job_id id;
  check(mc2_job_id_create(&id));
  std::memcpy(rootInfo, &id, sizeof id);
}

HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo) {
  return guardHccl(__func__, [&] { fillRootInfo(rootInfo); });
}

HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo *rootInfo,
                                uint32_t rank, HcclComm *comm) {
  return guardHccl(__func__, [&] {
    createFromRootInfo(nRanks, rootInfo, rank, nullptr, comm);
  });
}

HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks,
                                      const HcclRootInfo *rootInfo,
                                      uint32_t rank,
                                      const HcclCommConfig *config,
                                      HcclComm *comm) {
  return guardHccl(__func__, [&] {
    createFromRootInfo(nRanks, rootInfo, rank,
                       required(config, "config", HCCL_E_PTR), comm);
  });
}

HcclResult HcclCommInitClusterInfo(const char *clusterInfo, uint32_t rank,
                                   HcclComm *comm) {
  return guardHccl(__func__,
                   [&] { createFromTable(clusterInfo, rank, nullptr, comm); });
}

HcclResult HcclCommInitClusterInfoConfig(const char *clusterInfo, uint32_t rank,
                                         HcclCommConfig *config,
                                         HcclComm *comm) {
  return guardHccl(__func__, [&] {
    createFromTable(clusterInfo, rank, required(config, "config", HCCL_E_PTR),
                    comm);
  });
}

HcclResult HcclCommInitAll(uint32_t ndev, int32_t *devices, HcclComm *comms) {
  return guardHccl(__func__, [&] {
    required(comms, "comms", HCCL_E_PTR);
    uint32_t known = 0;
    if (aclrtGetDeviceCount(&known) != ACL_SUCCESS)
      throw Failure(HCCL_E_PARA, "{}", aclGetRecentErrMsg());
    if (ndev < 1 || ndev > known)
      throw Failure(HCCL_E_PARA, "ndev is {}, but MC2_DEVICE_COUNT is {}", ndev,
                    known);
    std::span list(required(devices, "devices", HCCL_E_PTR), ndev);
    for (int32_t device : list)
      if (static_cast<uint32_t>(device) >= known ||
          std::ranges::count(list, device) != 1)
        throw Failure(HCCL_E_PARA,
                      "device {} is listed twice, or is not below {}", device,
                      known);

    HcclRootInfo rootInfo;
    fillRootInfo(&rootInfo);
    // Start-up succeeds on all ranks or on none.
    std::vector<std::future<void>> ranks(ndev);
    for (uint32_t rank = 0; rank < ndev; ++rank)
      ranks[rank] = std::async(std::launch::async, [&, rank] {
        aclrtSetDevice(list[rank]);
        createFromRootInfo(ndev, &rootInfo, rank, nullptr, &comms[rank]);
      });
    for (std::future<void> &rank : ranks)
      rank.get();
  });
}

HcclResult HcclCreateSubCommConfig(HcclComm *comm, uint32_t rankNum,
                                   uint32_t *rankIds, uint64_t subCommId,
                                   uint32_t subCommRankId,
                                   HcclCommConfig *config, HcclComm *subComm) {
  return guardHccl(__func__, [&] {
    std::shared_ptr<Comm> parent =
        Comm::find(*required(comm, "comm", HCCL_E_PTR));
    if (!rankIds && (subCommId == UINT32_MAX || subCommRankId == UINT32_MAX)) {
      *required(subComm, "subComm", HCCL_E_PTR) = nullptr;
      return;
    }
    try {
      required(rankIds, "rankIds", HCCL_E_PTR);
      if (subCommRankId >= rankNum ||
          rankNum > static_cast<uint32_t>(parent->size()) ||
          toRank(rankIds[subCommRankId]) != parent->rank())
        throw Failure(HCCL_E_PARA,
                      "rank {} of {} is not number {} of the {} in rankIds",
                      parent->rank(), parent->size(), subCommRankId, rankNum);
      required(subComm, "subComm", HCCL_E_PTR);
      if (config)
        requireInitialised(*config);
    } catch (const Failure &failure) {
      parent->abortInTurn(failure.what());
      throw;
    }
    std::vector<int32_t> ranks(rankIds, rankIds + rankNum);
    create(config, fmt::format("{}_sub_{}", parent->name(), subCommId), subComm,
           [=](const char *, auto settings, mc2_comm **handle) {
             return parent->runNow([&](mc2_comm *whole) {
               return mc2_comm_create_subset(whole, ranks.data(),
                                             toRank(rankNum), settings, handle);
             });
           });
  });
}

HcclResult HcclCommDestroy(HcclComm comm) {
  return guardHccl(__func__, [&] {
    if (openComms().isInherited(comm))
      return;
    std::shared_ptr<Comm> found = Comm::find(comm);
    openComms().remove(comm);
    closeAfterGroup(found);
  });
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank) {
  return guardHccl(__func__, [&] {
    *required(rank, "rank", HCCL_E_PTR) = Comm::find(comm)->rank();
  });
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize) {
  return guardHccl(__func__, [&] {
    *required(rankSize, "rankSize", HCCL_E_PTR) = Comm::find(comm)->size();
  });
}

HcclResult HcclGetCommName(HcclComm comm, char *name) {
  return guardHccl(__func__, [&] {
    std::string text = Comm::find(comm)->name();
    std::copy_n(text.c_str(), text.size() + 1,
                required(name, "name", HCCL_E_PTR));
  });
}

HcclResult HcclCommGetHandleWithName(const char *name, HcclComm *comm) {
  return guardHccl(__func__, [&] {
    required(name, "name", HCCL_E_PTR);
    *required(comm, "comm", HCCL_E_PTR) = nullptr;
    std::vector<std::shared_ptr<Comm>> named = openComms().all();
    std::erase_if(named,
                  [&](const auto &each) { return each->name() != name; });
    if (named.empty())
      throw Failure(HCCL_E_PARA, "no communicator has the name '{}'", name);
    // Ranks in one process have one name, and only their devices differ.
    int device = mc2_acl_get_device();
    bool isOnlyOne = named.size() == 1;
    std::erase_if(named, [&](const auto &each) {
      return each->device() != device &&
             (!isOnlyOne || std::min(each->device(), device) >= 0);
    });
    if (named.size() != 1)
      throw Failure(HCCL_E_PARA,
                    "{} communicators named '{}' are on this thread's device, "
                    "which is {}; give each rank its own with aclrtSetDevice",
                    named.size(), name,
                    device < 0 ? "not set" : std::to_string(device));
    *comm = named.front()->address();
  });
}

uint32_t HcclGetCommConfigCapability() { return HCCL_COMM_CONFIG_RESERVED; }

static std::atomic<int32_t> determinism = 0;

int32_t mc2::runtime::leastLevel() { return std::array{0, 1, 3}[determinism]; }

static void requireDeterministic(HcclConfig config) {
  if (config != HCCL_DETERMINISTIC)
    throw Failure(HCCL_E_PARA, "there is no config {}",
                  static_cast<int>(config));
}

HcclResult HcclSetConfig(HcclConfig config, HcclConfigValue value) {
  return guardHccl(__func__, [&] {
    requireDeterministic(config);
    if (value.value < 0 || value.value > 2)
      throw Failure(HCCL_E_PARA, "the value is {}, but must be from 0 to 2",
                    value.value);
    determinism = value.value;
  });
}

HcclResult HcclGetConfig(HcclConfig config, HcclConfigValue *value) {
  return guardHccl(__func__, [&] {
    requireDeterministic(config);
    std::array<char, 16> text{};
    check(mc2_get_setting("HCCL_DETERMINISTIC", text.data(), text.size()));
    std::string_view word = text.data();
    required(value, "value", HCCL_E_PTR)->value =
        std::max(determinism.load(), word == "strict" ? 2
                                     : word == "true" ? 1
                                                      : 0);
  });
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *asyncError) {
  return guardHccl(__func__, [&] {
    bool isSound = Comm::find(comm)->status() == MC2_OK;
    *required(asyncError, "asyncError", HCCL_E_PTR) =
        isSound ? HCCL_SUCCESS : HCCL_E_REMOTE;
    if (!isSound)
      mc2_acl_report(nullptr, mc2_last_error());
  });
}

const char *HcclGetErrorString(HcclResult code) {
  static constexpr std::array texts{"no error",
                                    "parameter error",
                                    "null pointer",
                                    "memory error",
                                    "internal error",
                                    "not supported",
                                    "not found",
                                    "unavailable",
                                    "system call failed",
                                    "timeout",
                                    "cannot open file",
                                    "TCP connection failed",
                                    "RoCE connection failed",
                                    "TCP transfer failed",
                                    "RoCE transfer failed",
                                    "runtime error",
                                    "driver error",
                                    "profiling error",
                                    "CCE error",
                                    "network error",
                                    "try again",
                                    "error on another rank",
                                    "communicator is suspended",
                                    "retry failed",
                                    "out of memory"};
  return static_cast<size_t>(code) < texts.size() ? texts[code]
                                                  : "unknown error";
}
