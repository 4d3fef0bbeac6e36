#include "runtime/support/Settings.h"

#include "test/support/Ranks.h"

namespace mc2::test {
namespace {

using namespace runtime;
using namespace std::chrono_literals;

class Environment : public testing::Test {
protected:
  void set(const char *name, const char *value) {
    setenv(name, value, /*overwrite=*/1);
    names.push_back(name);
  }
  void TearDown() override {
    for (const char *name : names)
      unsetenv(name);
  }

private:
  std::vector<const char *> names;
};

TEST_F(Environment, EmptyMeansTheDefault) {
  set("HCCL_BUFFSIZE", "");
  set("HCCL_EXEC_TIMEOUT", "");
  EXPECT_EQ(CommSettings::fromEnvironment().bufferMegabytes, 200);
  EXPECT_EQ(CommSettings::fromEnvironment().execTimeout, 1836s);
}

TEST_F(Environment, TimeoutsHaveStepsOfTenMilliseconds) {
  for (auto [text, time] : {std::pair{"0", 0ms},
                            {"0.05", 50ms},
                            {"1.5", 1500ms},
                            {"2147483647", 2147483647000ms}}) {
    set("HCCL_EXEC_TIMEOUT", text);
    EXPECT_EQ(CommSettings::fromEnvironment().execTimeout, time);
  }
}

TEST_F(Environment, ABadValueIsNamed) {
  for (const char *text : {"0", "-1", "1.5", "200MB", "99999999999999999999"}) {
    set("HCCL_BUFFSIZE", text);
    EXPECT_THAT(
        errorOf(CommSettings::fromEnvironment),
        isError(
            MC2_INVALID_ARGUMENT,
            fmt::format("HCCL_BUFFSIZE is '{}', but must be an integer from 1",
                        text)));
  }
  set("HCCL_BUFFSIZE", "1");
  for (const char *text :
       {"-1", "-0.5", ".5", "5.", "0.005", "1e3", "1.-1", "2147483648"}) {
    set("HCCL_EXEC_TIMEOUT", text);
    EXPECT_THAT(errorOf(CommSettings::fromEnvironment),
                isError(MC2_INVALID_ARGUMENT,
                        fmt::format("HCCL_EXEC_TIMEOUT is '{}'", text)));
  }
}

TEST_F(Environment, ALauncherGivesTheJob) {
  EXPECT_FALSE(jobFromLauncher());
  set("OMPI_COMM_WORLD_RANK", "2");
  set("OMPI_COMM_WORLD_SIZE", "3");
  EXPECT_THAT(
      errorOf(jobFromLauncher),
      isError(MC2_INVALID_ARGUMENT, "PMIX_NAMESPACE, which names the job"));
  set("PMIX_NAMESPACE", "77");
  EXPECT_THAT(jobFromLauncher(),
              testing::Optional(testing::FieldsAre("/77", 2, 3)));
  set("OMPI_COMM_WORLD_LOCAL_SIZE", "1");
  EXPECT_THAT(errorOf(jobFromLauncher),
              isError(MC2_INVALID_ARGUMENT, "all ranks must be on one host"));
}

} // namespace
} // namespace mc2::test
