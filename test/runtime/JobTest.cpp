// What launchers and rank tables say.
#include "runtime/comm/startup/Launcher.h"
#include "runtime/comm/startup/RankTable.h"
#include "test/support/Ranks.h"

#include <filesystem>
#include <fstream>
#include <regex>

namespace mc2::test {
namespace {

using namespace runtime;

Job launched() { return jobFromLauncher(loadSettings()).value_or(Job{"none"}); }

std::string rootOf(const Job &job) {
  return job.root ? fmt::format("{}:{}", job.root->place.host,
                                job.root->place.port.value_or(0))
                  : "";
}

TEST(Launcher, Mpirun) {
  Environment environment;
  EXPECT_EQ(launched().name, "none");
  environment.set("OMPI_COMM_WORLD_RANK", "2");
  environment.set("OMPI_COMM_WORLD_SIZE", "3");
  EXPECT_THAT(errorOf(launched),
              isError(MC2_INVALID_ARGUMENT,
                      "neither PMIX_NAMESPACE nor MC2_JOB_TOKEN"));
  environment.set("PMIX_NAMESPACE", "77");
  Job job = launched();
  EXPECT_EQ(std::tie(job.name, job.rank, job.size),
            std::tuple("PMIX_NAMESPACE=77", 2, 3));
  environment.set("OMPI_COMM_WORLD_LOCAL_SIZE", "1");
  EXPECT_THAT(errorOf(launched),
              isError(MC2_INVALID_ARGUMENT, "spans hosts.* set MC2_ROOT"));
  environment.set("OMPI_COMM_WORLD_RANK", "3");
  EXPECT_THAT(errorOf(launched),
              isError(MC2_INVALID_ARGUMENT, "OMPI_COMM_WORLD_RANK is '3'"));
}

TEST(Launcher, TorchrunsRestartIsAnotherJob) {
  Environment environment;
  for (auto [name, value] : {std::pair{"RANK", "1"},
                             {"WORLD_SIZE", "4"},
                             {"LOCAL_WORLD_SIZE", "4"},
                             {"MASTER_ADDR", "node7"},
                             {"MASTER_PORT", "29500"}})
    environment.set(name, value);
  Job first = launched();
  EXPECT_EQ(rootOf(first), "");
  environment.set("TORCHELASTIC_RESTART_COUNT", "1");
  environment.set("LOCAL_WORLD_SIZE", "2");
  EXPECT_NE(launched().name, first.name);
  EXPECT_EQ(rootOf(launched()), "node7:0");
}

TEST(Launcher, SlurmsBatchScriptRunsAlone) {
  Environment environment;
  for (auto [name, value] : {std::pair{"SLURM_PROCID", "0"},
                             {"SLURM_NTASKS", "8"},
                             {"SLURM_JOB_ID", "5"},
                             {"SLURM_JOB_NODELIST", "n[1-4]"}})
    environment.set(name, value);
  EXPECT_EQ(launched().name, "none");
  for (auto [name, value] : {std::pair{"SLURM_STEP_ID", "2"},
                             {"SLURM_STEP_NUM_TASKS", "4"},
                             {"SLURM_STEP_NUM_NODES", "2"},
                             {"SLURM_STEP_NODELIST", "n[3-4]"}})
    environment.set(name, value);
  EXPECT_EQ(launched().size, 4);
  EXPECT_EQ(rootOf(launched()), "n3:0");
}

using Variables = std::vector<std::pair<const char *, std::string>>;

Variables operator+(Variables first, const Variables &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <typename Body>
auto with(const Variables &variables, Body body) {
  Environment environment;
  for (const auto &[name, value] : variables)
    environment.set(name, value);
  return body();
}

Variables slurmStep(const char *step, const char *tasks) {
  return {{"SLURM_JOB_ID", "5"},         {"SLURM_JOB_NODELIST", "n1"},
          {"SLURM_NTASKS", "8"},         {"SLURM_PROCID", "0"},
          {"SLURM_STEP_ID", step},       {"SLURM_STEP_NUM_TASKS", tasks},
          {"SLURM_STEP_NUM_NODES", "1"}, {"SLURM_STEP_NODELIST", "n1"}};
}

TEST(Launcher, SlurmsShells) {
  for (const char *interactive : {"4294967290", "-6"})
    EXPECT_EQ(with(slurmStep(interactive, "8"), launched).name, "none");
  EXPECT_FALSE(with(slurmStep("0", "4"), isInSlurmShell));
  EXPECT_TRUE(with(slurmStep("0", "4") + Variables{{"SLURM_PTY_PORT", "999"}},
                   isInSlurmShell));
}

TEST(Launcher, PmiAloneAndUnderSlurm) {
  Variables hydra{
      {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "2"}};
  for (const Variables &outer :
       {Variables(), slurmStep("0", "1"), slurmStep("0", "2")}) {
    Job job = with(outer + hydra, launched);
    EXPECT_EQ(std::tie(job.rank, job.size), std::tuple(1, 2));
  }
  // srun --mpi=pmi2 sets two of them, and knows the hosts.
  Variables srun{
      {"PMI_RANK", "0"}, {"PMI_SIZE", "2"}, {"SLURM_STEP_NUM_NODES", "2"}};
  EXPECT_EQ(rootOf(with(slurmStep("0", "2") + srun, launched)), "n1:0");
  EXPECT_THAT(errorOf([&] {
                with(hydra + Variables{{"MPI_LOCALNRANKS", "1"}}, launched);
              }),
              isError(MC2_INVALID_ARGUMENT, "spans hosts.* set MC2_ROOT"));
}

TEST(Launcher, RanksThatCannotBeJoinedNeverRunAlone) {
  for (const char *name : {"WORLD_SIZE", "RANK", "MPI_LOCALNRANKS", "PMI_ID",
                           "PMIX_RANK", "OMPI_COMM_WORLD_SIZE", "RANK_SIZE"})
    for (const Variables &outer : {Variables(), slurmStep("0", "1")}) {
      Variables given = outer + Variables{{name, "2"}};
      EXPECT_THAT(errorOf([&] { with(given, launched); }),
                  isError(MC2_INVALID_ARGUMENT,
                          fmt::format("^{} is 2, .* one of several", name)));
      Variables alone{{"RANK", "0"}, {"WORLD_SIZE", "1"}};
      EXPECT_EQ(with(given + alone, launched).size, 1);
    }
}

TEST(Launcher, JobsWithOnePortDifferByWhatElseIsKnown) {
  Variables byHand{{"RANK", "0"},
                   {"WORLD_SIZE", "2"},
                   {"MASTER_ADDR", "n1"},
                   {"MASTER_PORT", "29500"}};
  auto isToldApart = [&](const Variables &shared, const char *name) {
    auto nameWith = [&](const char *value) {
      return with(byHand + shared + Variables{{name, value}}, launched).name;
    };
    return nameWith("1") != nameWith("2");
  };
  EXPECT_TRUE(isToldApart(slurmStep("0", "2"), "SLURM_STEP_ID"));
  EXPECT_TRUE(isToldApart({{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}}, "PMI_JOBID"));
  EXPECT_TRUE(isToldApart({}, "TORCHELASTIC_RUN_ID"));
  EXPECT_TRUE(isToldApart(slurmStep("0", "2"), "SLURM_JOB_ID"));
  EXPECT_TRUE(isToldApart(
      {{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "2"}},
      "PMIX_NAMESPACE"));
  EXPECT_TRUE(isToldApart({{"LOCAL_WORLD_SIZE", "2"}}, "PBS_JOBID"));
  // Each host of one job may have a batch job of its own.
  EXPECT_FALSE(isToldApart(slurmStep("0", "1"), "SLURM_JOB_ID"));
}

TEST(Launcher, TheFirstHostOfAList) {
  for (auto [list, host] : {std::pair{"a", "a"},
                            {"a,b", "a"},
                            {"n[07-12,15],m", "n07"},
                            {"n[3,1]", "n3"},
                            {"r[1-2]n[08]x,y", "r1n08x"},
                            {"n[1", "n1"}})
    EXPECT_EQ(firstHostOf(list), host);
}

const char *const table =
    R"({"status": "completed", "version": "1.2", "server_count": "2",
  "server_list": [
    {"server_id": "a", "host_ip": "10.0.0.1", "device": [
      {"device_id": "1", "rank_id": "1"}, {"device_id": "0", "host_port": "21000", "rank_id": "0"}]},
    {"server_id": "10.0.0.2", "device": [{"device_id": "0", "rank_id": "2"}]}],
  "super_pod_list": [{"super_pod_id": "p", "server_list": [{"server_id": "a"}]},
                     {"super_pod_id": "q", "server_list": [{"server_id": "10.0.0.2"}]}]})";

Job readTable(const std::string &text, int rank = 2) {
  std::string path = testing::TempDir() + uniqueJobName();
  std::ofstream(path) << text;
  std::shared_ptr<void> removal(nullptr,
                                [&](void *) { std::filesystem::remove(path); });
  return jobFromRankTable(path, rank, loadSettings());
}

std::string edited(const char *pattern, const char *replacement) {
  return std::regex_replace(table, std::regex(pattern), replacement);
}

TEST(RankTable, GivesServersSupernodesAndAddresses) {
  Job job = readTable(table);
  EXPECT_EQ(
      std::tie(job.rank, job.size, job.server, job.supernode, job.address),
      std::tuple(2, 3, "10.0.0.2", "q", "10.0.0.2"));
  EXPECT_EQ(rootOf(job), "10.0.0.1:21000");
  EXPECT_NE(readTable(edited("21000", "21001")).name, job.name);
}

TEST(RankTable, MeansTheSameHoweverItWasSaved) {
  for (const std::string &text :
       {"\xEF\xBB\xBF" + edited("\n", "\r\n"),
        edited(R"re("([0-9]+|1\.2)")re", "$1"),
        edited(R"("device_id")", R"("note": {"x": [null]}, "device_id")"),
        edited("\n", " // why\n")})
    EXPECT_EQ(readTable(text).name, readTable(table).name) << text;
}

TEST(RankTable, AFaultIsNamed) {
  for (const auto &[text, message] :
       std::vector<std::pair<std::string, const char *>>{
           {"", "it is not JSON"},
           {std::string(table).substr(0, 100), "it is not JSON: .*line 3"},
           {std::string(100, '['), "nested more than 32 deep"},
           {std::string((4 << 20) + 1, ' '), "more than 4194304 bytes"},
           {std::string("{\0", 2), "not UTF-8"},
           {"[]", "expected an object with version, but got array"},
           {edited("completed", "initializing"), "status is 'initializing'"},
           {edited("1\\.2", "3.0"), "'3.0', but must be 1.0, 1.2 or 2.0"},
           {edited("1\\.2", "2.0"), "rank_list must be a list"},
           {R"({"version": "2.0", "rank_list": [{"rank_id": 0,
               "level_list": [{"net_layer": 1}]}]})",
            "rank_id 0 has no net_layer 0"},
           {edited(R"("server_count": "2")", R"("server_count": "3")"),
            "server_count is 3, but server_list has 2"},
           {edited(R"("rank_id": "2")", R"("rank_id": "1")"),
            "rank_id 1 occurs twice"},
           {edited(R"("rank_id": "2")", R"("rank_id": "3")"),
            "none has rank_id 2"},
           {edited(R"("rank_id": "2")", R"("rank_id": -1)"), "rank_id is '-1'"},
           {edited(R"("rank_id": "2")", R"("rank": "2")"),
            "rank_id is missing"},
           {edited("10.0.0.2", "a"), "server_id 'a' occurs twice"},
           {edited(R"(\[\{"server_id": "a"\}\])", R"([{"server_id": "z"}])"),
            "server 'z', which is not in"},
           {edited("host_ip", "ip"), "server 'a' has rank 0, but no address"}})
    EXPECT_THAT(errorOf([&] { readTable(text); }),
                isError(MC2_INVALID_ARGUMENT,
                        fmt::format("^rank table '.+': .*{}", message)));
  EXPECT_THAT(errorOf([] { readTable(table, 3); }),
              isError(MC2_INVALID_ARGUMENT, "rank 3 is outside"));
  for (const char *path : {"/no/such.json", "/"})
    EXPECT_THAT(errorOf([&] { jobFromRankTable(path, 0, loadSettings()); }),
                isError(MC2_INVALID_ARGUMENT,
                        "cannot read it: (No such file|Is a directory)"));
}

} // namespace
} // namespace mc2::test
