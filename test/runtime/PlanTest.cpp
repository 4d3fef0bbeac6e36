#include "runtime/plan/Plan.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <numeric>
#include <random>

namespace mc2::runtime {
namespace {

using testing::ElementsAre;

/// The tree as text: a chain lists its terms, and a merge has brackets.
std::string expectedTree(int64_t leaf, int64_t lo, int64_t hi) {
  if (int64_t mid = lo + (hi - lo + 1) / 2; hi - lo > leaf)
    return fmt::format("({}+{})", expectedTree(leaf, lo, mid),
                       expectedTree(leaf, mid, hi));
  std::string chain = "0";
  for (int64_t term = lo; term < hi; ++term)
    chain += fmt::format(".{}", term);
  return chain;
}

/// The same for tensor cores, over `blocks` blocks from term `lo`.
std::string expectedTensorCoreTree(int64_t terms, int64_t lo, int64_t blocks,
                                   int halvings) {
  if (halvings == 0 || blocks <= 1)
    return expectedTree(terms, lo, std::min(terms, lo + 64 * blocks));
  int64_t left = (blocks + 1) / 2;
  return fmt::format(
      "({}+{})", expectedTensorCoreTree(terms, lo, left, halvings - 1),
      expectedTensorCoreTree(terms, lo + 64 * left, blocks / 2, halvings - 1));
}

std::string expectedTree(int64_t leaf, int64_t terms) {
  return leaf == MC2_TENSOR_CORE_ORDER
             ? expectedTensorCoreTree(terms, 0, (terms + 63) / 64, 3)
             : expectedTree(leaf, 0, terms);
}

/// What kernels rely on, in the plan of a rank that holds `terms` terms.
void checkSteps(int64_t leaf, const Plan &plan, int64_t terms) {
  mc2_plan view = plan.view();
  bool isForTensorCores = leaf == MC2_TENSOR_CORE_ORDER;
  EXPECT_TRUE(!isForTensorCores || view.step_count <= 8);
  for (const mc2_step &step : std::span(view.steps, view.step_count)) {
    if (!isForTensorCores) {
      EXPECT_LE(step.end - step.begin, MC2_MAX_STEP);
      continue;
    }
    EXPECT_NE(step.start, MC2_START_STACK);
    EXPECT_EQ(step.begin % 64, 0);
    EXPECT_TRUE(step.end % 64 == 0 || step.end == terms);
    EXPECT_LE(step.level + step.merges, 3);
  }
}

/// Runs a plan on text. Returns its partial results, and then level 0.
std::vector<std::string>
interpret(const Plan &plan, const std::string &seed,
          const std::function<void(std::string &, int64_t)> &extend) {
  mc2_plan view = plan.view();
  std::vector<std::string> stack(view.level_count), outputs(view.output_count);
  for (const mc2_step &step : std::span(view.steps, view.step_count)) {
    std::string value = step.start == MC2_START_FRESH ? "0"
                        : step.start == MC2_START_SEED
                            ? seed
                            : stack.at(step.level + step.merges);
    for (int64_t term = step.begin; term < step.end; ++term)
      extend(value, term);
    for (int64_t level = step.level + step.merges; level-- > step.level;)
      value = fmt::format("({}+{})", stack.at(level), value);
    (step.output < 0 ? stack.at(step.level) : outputs.at(step.output)) = value;
  }
  if (outputs.empty() && !stack.empty())
    outputs.push_back(stack.front());
  return outputs;
}

auto appendTermFrom(int64_t first) {
  return [first](std::string &chain, int64_t term) {
    chain += fmt::format(".{}", first + term);
  };
}

TEST(Plan, WholeTreeFollowsTheContract) {
  Plan plan;
  for (int64_t leaf : {int{MC2_TENSOR_CORE_ORDER}, 1, 64, 128, 300})
    for (int64_t terms : {0, 1, 127, 128, 129, 257, 576, 4099}) {
      planWhole(leaf, terms, plan);
      checkSteps(leaf, plan, terms);
      EXPECT_THAT(interpret(plan, "", appendTermFrom(0)),
                  ElementsAre(expectedTree(leaf, terms)));
    }
}

void checkSplit(int64_t leaf, const std::vector<int64_t> &bounds) {
  SCOPED_TRACE(fmt::format("leaf {}, bounds {}", leaf, fmt::join(bounds, " ")));
  int ranks = static_cast<int>(bounds.size() - 1);
  SplitPlan plan;
  std::vector<std::string> handedOver(ranks), parts;
  for (int rank = 0; rank < ranks; ++rank) {
    planSplit(leaf, bounds, rank, plan);
    for (const Plan *each : {&plan.handover, &plan.own})
      checkSteps(leaf, *each, bounds[rank + 1] - bounds[rank]);
    std::string seed =
        plan.seedRank ? handedOver.at(*plan.seedRank) : "no seed";
    for (const std::string &value :
         interpret(plan.handover, seed, appendTermFrom(bounds[rank])))
      handedOver[rank] = value;
    std::vector<std::string> own =
        interpret(plan.own, seed, appendTermFrom(bounds[rank]));
    ASSERT_EQ(std::ssize(own), plan.partCounts[rank]);
    parts.insert(parts.end(), own.begin(), own.end());
  }
  ASSERT_EQ(plan.cutsLeaf, std::ranges::count(handedOver, "") != ranks);
  ASSERT_THAT(interpret(plan.join, "",
                        [&](std::string &value, int64_t part) {
                          value = parts.at(part);
                        }),
              ElementsAre(expectedTree(leaf, bounds.back())));
}

TEST(Plan, AnySplitRebuildsTheSameTree) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    int64_t leaf = std::array{1, 5, 128, 200}[random() % 4];
    int ranks = static_cast<int>(1 + random() % 9);
    std::vector<int64_t> bounds{0};
    for (int rank = 0; rank < ranks; ++rank)
      bounds.push_back(bounds.back() +
                       random() % std::array{1, 4, 60, 400}[random() % 4]);
    ASSERT_NO_FATAL_FAILURE(checkSplit(leaf, bounds));
  }
}

TEST(Plan, AnySplitOnBlocksRebuildsTheTreeForTensorCores) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    int64_t terms = random() % std::array{130, 700, 2500}[random() % 3];
    std::vector<int64_t> bounds{0, terms};
    for (int64_t cuts = random() % 10; cuts > 0; --cuts)
      bounds.push_back(
          std::min<int64_t>(terms, random() % (terms / 64 + 2) * 64));
    std::ranges::sort(bounds);
    ASSERT_NO_FATAL_FAILURE(checkSplit(MC2_TENSOR_CORE_ORDER, bounds));
  }
}

SplitPlan planFor(const std::vector<int64_t> &shards, int64_t leaf = 128) {
  std::vector<int64_t> bounds(shards.size() + 1);
  std::inclusive_scan(shards.begin(), shards.end(), bounds.begin() + 1);
  SplitPlan plan;
  planSplit(leaf, bounds, 0, plan);
  return plan;
}

TEST(Plan, SendsOnlyTheLargestSubtrees) {
  EXPECT_THAT(planFor({65, 65, 65, 65}).partCounts, ElementsAre(1, 1, 1, 1));
  EXPECT_FALSE(planFor({65, 65, 65, 65}).cutsLeaf);
  EXPECT_THAT(planFor({4096, 4096, 4096}).partCounts, ElementsAre(3, 6, 4));
  EXPECT_TRUE(planFor({4096, 4096, 4096}).cutsLeaf);
  EXPECT_THAT(planFor(splitOnTreeNodes(128, 12288, 3)).partCounts,
              ElementsAre(2, 2, 1));
}

TEST(Plan, OurOwnSplitsCutNoLeafAndAreBalanced) {
  for (int ranks = 1; ranks <= 17; ++ranks)
    for (int64_t terms : {0, 5, 129, 576, 4099, 100'000}) {
      std::vector<int64_t> shards = splitOnTreeNodes(128, terms, ranks);
      EXPECT_EQ(std::reduce(shards.begin(), shards.end()), terms);
      EXPECT_FALSE(planFor(shards).cutsLeaf);
      EXPECT_LE(std::ranges::max(shards), terms * 5 / 4 / ranks + 128);
    }
}

TEST(Plan, OurOwnSplitsSuitTensorCores) {
  for (int ranks = 1; ranks <= 17; ++ranks)
    for (int64_t terms : {0, 5, 129, 576, 4099, 100'000}) {
      std::vector<int64_t> shards =
          splitOnTreeNodes(MC2_TENSOR_CORE_ORDER, terms, ranks);
      EXPECT_EQ(std::reduce(shards.begin(), shards.end()), terms);
      SplitPlan plan = planFor(shards, MC2_TENSOR_CORE_ORDER);
      EXPECT_TRUE(ranks > 8 || !plan.cutsLeaf);
      EXPECT_LE(std::ranges::max(shards), 2 * terms / ranks + 128);
    }
}

} // namespace
} // namespace mc2::runtime
