// Seeded properties: nothing but an element's own operands decides its bits.
#include "test/support/RunOp.h"

#include <cmath>

namespace mc2::test {
namespace {

using Invariance = OnEachTarget;

Problem randomProblem(std::mt19937 &random, int64_t rows, int64_t maxDepth,
                      int64_t maxColumns) {
  Type type = allTypes[random() % allTypes.size()];
  int64_t depth = 1 + random() % maxDepth, columns = 1 + random() % maxColumns;
  Problem problem =
      reference::sampleProblem(type, rows, depth, columns, random());
  if (random() % 2)
    problem.bias = reference::sample(random(), type, 1, columns);
  return exposeRounding(problem);
}

Problem takeRows(Problem problem, int64_t row, int64_t rows) {
  problem.x = rowsOf(problem.x, row, rows);
  if (problem.residual)
    problem.residual = rowsOf(*problem.residual, row, rows);
  return problem;
}

TEST_P(Invariance, AnyShapeUnderAnyConditionsMatchesTheReference) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 150; ++trial) {
    Problem problem = randomProblem(random, 1 + random() % 30, 1100, 200);
    Conditions conditions = randomConditions(target(), problem, random);
    ASSERT_TRUE(sameBits(run(problem, conditions), matmul(problem)))
        << "trial " << trial << ", " << conditions;
  }
}

// Slices, unrolled loops and widened weights each begin at a count of rows.
TEST_P(Invariance, EachWayThroughTheLoopsMatchesTheReference) {
  for (Type type : allTypes)
    for (int64_t rows : {1, 31, 32, 37, 47, 48, 53}) {
      Problem problem =
          exposeRounding(reference::sampleProblem(type, rows, 391, 270));
      Matrix expected = matmul(problem);
      for (Weights weights :
           {Weights::Packed, Weights::RowMajor, Weights::ColumnMajor})
        for (Conditions conditions :
             {Conditions{},
              {.op = Op::AllReduce, .ranks = 2, .split = {171, 220}}}) {
          conditions.target = target();
          conditions.weights = weights;
          ASSERT_TRUE(sameBits(run(problem, conditions), expected))
              << rows << " rows, " << conditions;
        }
    }
}

TEST_P(Invariance, ARowIsTheSameAloneFirstLastAndAmongNans) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 30; ++trial) {
    Problem token = randomProblem(random, 1, 900, 150);
    Matrix alone = run(token, randomConditions(target(), token, random));
    ASSERT_TRUE(sameBits(alone, matmul(token)));

    int64_t rows = 3 + random() % 40, depth = token.x.columns;
    Matrix mates = reference::sample(random(), token.type, rows, depth);
    for (const auto &[position, others] :
         {std::pair{int64_t{0}, mates},
          {rows - 1, mates},
          {rows / 2, Matrix(rows, depth, NAN)}}) {
      Problem batch = token;
      batch.x = others;
      paste(batch.x, position, 0, token.x);
      paste(batch.residual.emplace(rows, alone.columns), position, 0,
            token.residual.value_or(Matrix()));
      Conditions conditions = randomConditions(target(), batch, random);
      ASSERT_TRUE(sameBits(rowsOf(run(batch, conditions), position, 1), alone))
          << "trial " << trial << ", row " << position << " of " << rows << ", "
          << conditions;
    }
  }
}

TEST_P(Invariance, ThreeHundredRowsEqualChunksAndSingleRows) {
  std::mt19937 random(4);
  for (Op op : allOps) {
    Problem problem = randomProblem(random, 300, 700, 100);
    Conditions conditions{
        .op = op, .target = target(), .ranks = 3, .threads = 2};
    Matrix atOnce = run(problem, conditions);
    ASSERT_TRUE(sameBits(atOnce, matmul(problem))) << conditions;
    for (const std::vector<int64_t> &chunks :
         {std::vector<int64_t>{97, 128, 75}, std::vector<int64_t>(300, 1)}) {
      int64_t row = 0;
      for (int64_t rows : chunks) {
        ASSERT_TRUE(sameBits(run(takeRows(problem, row, rows), conditions),
                             rowsOf(atOnce, row, rows)))
            << rows << " rows from " << row << ", " << conditions;
        row += rows;
      }
    }
  }
}

TEST_P(Invariance, AColumnIsTheSameAlone) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 10; ++trial) {
    Problem problem =
        reference::sampleProblem(Type::F32, 7, 300 + trial, 150, random());
    Matrix whole = run(problem, randomConditions(target(), problem, random));
    int64_t column = random() % whole.columns;
    problem.w = block(problem.w, 0, problem.w.rows, column, 1);
    EXPECT_TRUE(
        sameBits(run(problem, randomConditions(target(), problem, random)),
                 block(whole, 0, 7, column, 1)));
  }
}

// With 1 MB these take many tiles in both directions, so that every route goes
// round its slots several times.
TEST_P(Invariance, DataLargerThanTheBufferGoesRoundInPieces) {
  Problem wide =
      exposeRounding(reference::sampleProblem(Type::BF16, 530, 270, 650));
  Matrix expected = matmul(wide);
  for (Op op : {Op::AllReduce, Op::ReduceScatter, Op::AllGather})
    EXPECT_TRUE(sameBits(
        run(wide,
            {.op = op, .target = target(), .ranks = 3, .bufferMegabytes = 1}),
        expected))
        << nameOf(op);

  // Not even one row of x fits a slot.
  Problem deep = reference::sampleProblem(Type::F32, 5, 100'003, 3);
  EXPECT_TRUE(sameBits(run(deep, {.op = Op::AllGather,
                                  .target = target(),
                                  .ranks = 3,
                                  .bufferMegabytes = 1}),
                       matmul(deep)));
}

TEST_P(Invariance, AnyThreadCountGivesTheSameBits) {
  // Few panels make threads share rows; many make them share panels.
  for (int64_t columns : {5, 700}) {
    Problem problem =
        exposeRounding(reference::sampleProblem(Type::BF16, 101, 515, columns));
    Matrix expected = matmul(problem);
    for (int threads : {1, 2, 3, 7, 32})
      EXPECT_TRUE(sameBits(
          run(problem, {.target = target(), .threads = threads}), expected))
          << threads;
  }
}

MC2_INSTANTIATE_FOR_TARGETS(Invariance);

} // namespace
} // namespace mc2::test
