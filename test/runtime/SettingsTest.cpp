#include "runtime/settings/Variables.h"
#include "test/support/Ranks.h"

namespace mc2::test {
namespace {

using namespace runtime;
using namespace std::chrono_literals;
using List = std::vector<std::string>;

Error problemOf(const List &overrides) {
  return errorOf([&] { loadSettings(overrides); });
}

List timeoutOn(const char *soc, const char *mode, const char *timeout) {
  return {fmt::format("MC2_SOC={}", soc),
          fmt::format("HCCL_OP_EXPANSION_MODE={}", mode),
          fmt::format("HCCL_EXEC_TIMEOUT={}", timeout)};
}

TEST(Settings, EmptyMeansTheDefault) {
  Environment environment;
  environment.set("HCCL_BUFFSIZE", "");
  environment.set("HCCL_EXEC_TIMEOUT", " '' ");
  Settings settings = loadSettings();
  EXPECT_EQ(settings.bufferMegabytes, 200);
  EXPECT_EQ(settings.execTimeout, 1836s);
  EXPECT_EQ(settings.connectTimeout, 120s);
  EXPECT_EQ(settings.level, 3);
  EXPECT_THAT(settings.retry,
              testing::FieldsAre(false, false, 1, 5000ms, 1000ms));
}

TEST(Settings, TheExecutionTimeoutFollowsTheProfile) {
  constexpr auto interval = 4'294'967us;
  struct Case {
    const char *soc, *mode, *text;
    std::chrono::microseconds time;
  };
  for (auto [soc, mode, text, time] :
       std::vector<Case>{{"", "", "0", 0s},
                         {"", "", "0.05", 50ms},
                         {"host", "AIV", "1.5", 1500ms},
                         {"", "", "2147483647", 2147483647s},
                         {"ascend910_93", "", "0.05", 50ms},
                         {"ascend910_93", "AICPU_CacheDisable", "0", 0s},
                         {"ascend950", "", "", 1836s},
                         {"ascend950", "AIV", "2000", 2000s},
                         {"ascend910b", "HOST_TS", "0", 0s},
                         {"ascend910b", "AIV", "", 254 * interval},
                         {"ascend910b", "AIV", "0", 254 * interval},
                         {"ascend910b", "AIV", "1091", 254 * interval},
                         {"ascend910_93", "AIV", "5000", 254 * interval},
                         {"ascend910_93", "AIV", "0.01", interval},
                         {"ascend910_93", "AIV", "4.29", interval},
                         {"ascend910_93", "AIV", "4.3", 2 * interval},
                         {"ascend910", "", "", 1836s},
                         {"ascend910", "", "600", 544s},
                         {"ascend910", "", "1", 68s},
                         {"ascend310p", "AI_CPU", "17340", 17340s},
                         {"Ascend910B3", "aiv", "10", 3 * interval},
                         {"Ascend910ProB", "", "135", 68s}})
    EXPECT_EQ(loadSettings(timeoutOn(soc, mode, text)).execTimeout, time)
        << soc << ' ' << mode << ' ' << text;
}

TEST(Settings, ATimeoutOutsideTheProfilesRuleIsRefused) {
  for (const char *text : {"-1", "-0.5", ".5", "5.", "0.005", "1e3", "1.-1",
                           "2147483648", "2147483647.01"})
    EXPECT_THAT(
        problemOf(timeoutOn("", "", text)),
        isError(
            MC2_INVALID_ARGUMENT,
            fmt::format(
                "HCCL_EXEC_TIMEOUT .*is '{}', but must be seconds from 0 to "
                "2147483647 in steps of 0.01",
                text)));
  for (const char *soc : {"ascend950", "ascend910b"})
    EXPECT_THAT(problemOf(timeoutOn(soc, "", "0.05")),
                isError(MC2_INVALID_ARGUMENT,
                        fmt::format("whole seconds .* on {}", soc)));
  for (const char *text : {"0", "17341", "68.5"})
    EXPECT_THAT(problemOf(timeoutOn("ascend310p", "", text)),
                isError(MC2_INVALID_ARGUMENT, "whole seconds from 1 to 17340"));
}

TEST(Settings, OnlyTheHostTakesAnyConnectTimeout) {
  EXPECT_EQ(loadSettings(List{"HCCL_CONNECT_TIMEOUT=0.001"}).connectTimeout,
            1ms);
  EXPECT_THAT(problemOf({"HCCL_CONNECT_TIMEOUT=0"}),
              isError(MC2_INVALID_ARGUMENT, "above 0"));
  EXPECT_THAT(problemOf({"MC2_SOC=ascend950", "HCCL_CONNECT_TIMEOUT=119"}),
              isError(MC2_INVALID_ARGUMENT, "from 120 to 7200"));
}

TEST(Settings, BlanksQuotesAndCaseAreForgiven) {
  Settings settings = loadSettings(
      List{"HCCL_BUFFSIZE= \"64\"\r", "MC2_SOC='ASCEND910_93'",
           "HCCL_OP_EXPANSION_MODE=ai_cpu", "HCCL_DETERMINISTIC= Strict",
           "HCCL_OP_RETRY_ENABLE=\" l2 : 1,L0:1 \"",
           "HCCL_OP_RETRY_PARAMS=intervaltime:7 , MAXCNT: 3",
           "MC2_JOB_TOKEN= 'Case Kept' "});
  EXPECT_EQ(settings.bufferMegabytes, 64);
  EXPECT_EQ(settings.profile->name, "ascend910_93");
  EXPECT_EQ(settings.expansionMode, "AI_CPU");
  EXPECT_EQ(settings.leastLevel, 3);
  EXPECT_THAT(settings.retry, testing::FieldsAre(false, true, 3, 5000ms, 7ms));
  EXPECT_EQ(settings.jobToken, "Case Kept");
}

TEST(Settings, ABadValueIsNamedWithWhatIsAllowed) {
  struct Case {
    const char *name;
    std::vector<const char *> texts;
    const char *allowed;
  };
  for (const auto &[name, texts, allowed] : std::vector<Case>{
           {"HCCL_BUFFSIZE",
            {"0", "-1", "1.5", "200MB", "2 0", "99999999999999999999"},
            "an integer from 1"},
           {"MC2_SOC", {"ascend310b", "x86"}, "one of host, ascend950"},
           {"HCCL_OP_EXPANSION_MODE", {"GPU"}, "one of HOST, HOST_TS"},
           {"HCCL_DETERMINISTIC",
            {"1", "0", "yes"},
            "one of false, true, strict"},
           {"MC2_DETERMINISTIC_LEVEL",
            {"4", "strict"},
            "an integer from 0 to 3"},
           {"HCCL_OP_RETRY_ENABLE",
            {"L1:2", "L3:1", "L1:1,", "L1:1,l1:0", "L1", "1", "L1:1:1"},
            "any of L0:0..1"},
           {"HCCL_OP_RETRY_PARAMS",
            {"MaxCnt:0", "MaxCnt:11", "HoldTime:60001", "Max:1"},
            "any of MaxCnt:1..10"},
           {"HCCL_IF_IP", {"node7", "1.2.3"}, "one IPv4 or IPv6"},
           {"HCCL_IF_BASE_PORT",
            {"1023", "65521"},
            "an integer from 1024 to 65520"},
           {"HCCL_SOCKET_IFNAME",
            {"eth,,enp", "="},
            "names separated by commas"},
           {"MC2_ROOT", {"node7", "node7:0", ":80", "::1:80"}, "HOST:PORT"},
           {"MC2_CUT_LINKS", {"0:1:5", "0:1:wire:5"}, "a list of RANK:PEER"},
           {"MC2_LOG", {"loud"}, "one of off, error"}})
    for (const char *text : texts) {
      Environment environment;
      environment.set(name, text);
      EXPECT_THAT(problemOf({}),
                  isError(MC2_INVALID_ARGUMENT,
                          fmt::format("^{} is '{}', but must be {}", name, text,
                                      allowed)));
    }
  EXPECT_THAT(
      problemOf({"MC2_SOC=ascend910_93", "HCCL_OP_EXPANSION_MODE=HOST"}),
      isError(MC2_INVALID_ARGUMENT,
              "AI_CPU, AICPU_CacheDisable, AIV on ascend910_93"));
  EXPECT_THAT(problemOf({"MC2_SOC=ascend910", "HCCL_DETERMINISTIC=strict"}),
              isError(MC2_NOT_SUPPORTED, "false or true on ascend910"));
}

TEST(Settings, AConfigurationBeatsTheEnvironment) {
  Environment environment;
  environment.set("HCCL_BUFFSIZE", "nonsense");
  environment.set("HCCL_OP_RETRY_PARAMS", "MaxCnt:9");
  Settings settings =
      loadSettings(List{"HCCL_BUFFSIZE=3", "HCCL_OP_RETRY_PARAMS="});
  EXPECT_EQ(settings.bufferMegabytes, 3);
  EXPECT_EQ(settings.retry.maxCount, 9);
  EXPECT_THAT(problemOf({"HCCL_BUFSIZE=3"}),
              isError(MC2_INVALID_ARGUMENT, "no setting 'HCCL_BUFSIZE'"));
  EXPECT_THAT(problemOf({"HCCL_BUFFSIZE"}),
              isError(MC2_INVALID_ARGUMENT, "NAME=VALUE"));
  EXPECT_THAT(problemOf({"MC2_LOG=info"}),
              isError(MC2_INVALID_ARGUMENT, "the whole process"));
}

TEST(Settings, WhatIsShownReadsBackTheSame) {
  Settings settings = loadSettings(
      List{"MC2_ROOT=[::1]:80", "HCCL_SOCKET_IFNAME=^=lo, docker0",
           "MC2_CUT_LINKS=0:1:data:5,1:0:control:6", "HCCL_EXEC_TIMEOUT=0.07"});
  EXPECT_THAT(settings.root, testing::Optional(testing::FieldsAre("::1", 80)));
  EXPECT_THAT(settings.interfaces,
              testing::FieldsAre(true, true, List{"lo", "docker0"}));
  for (const Variable &variable : allVariables()) {
    Environment environment;
    environment.set(variable.name, variable.show(settings));
    EXPECT_EQ(variable.show(loadSettings()), variable.show(settings));
  }
}

TEST(Settings, HcclDeterministicRaisesTheLevelAndNeverLowersIt) {
  for (auto [word, least] : {std::pair{"false", 0}, {"true", 1}, {"strict", 3}})
    onRanks(1, testSettings(1, {fmt::format("HCCL_DETERMINISTIC={}", word)}),
            [&](Communicator &comm) {
              for (int level = 0; level <= 3; ++level) {
                setDeterministicLevel(level);
                EXPECT_EQ(comm.nextLevel(), std::max(level, least));
              }
            });
}

} // namespace
} // namespace mc2::test
