// What every Device and Queue promises, checked on the CPU's.
#include "runtime/device/Device.h"

#include <future>
#include <gmock/gmock.h>

using namespace mc2::runtime;
using namespace std::chrono_literals;

static constexpr Clock::time_point never = Clock::time_point::max();

/// Keeps `queue` busy until the result is set.
static std::promise<void> block(Queue &queue) {
  std::promise<void> gate;
  queue.launch([opened = gate.get_future().share()] { opened.wait(); });
  return gate;
}

static std::string describe(const std::exception_ptr &failure) try {
  if (failure)
    std::rethrow_exception(failure);
  return "none";
} catch (const std::exception &error) {
  return error.what();
}

TEST(Device, ATensorIsAlignedAndTakesNoMoreThanItsSize) {
  for (int64_t bytes : {1, 4097, 3 << 20}) {
    DeviceMemory memory = cpuDevice().allocate(bytes, MemoryUse::Tensor);
    EXPECT_EQ(memory.size(), bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.data()) % 64, 0U);
  }
}

TEST(Device, ResidentMemoryIsZeroedAndAligned) {
  for (int64_t bytes : {1, 4095, 4096, 3 << 20}) {
    // The second round may get the block that the first has filled.
    for (int round = 0; round < 2; ++round) {
      DeviceMemory memory = cpuDevice().allocate(bytes, MemoryUse::Resident);
      EXPECT_GE(memory.size(), bytes);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.data()) % 64, 0U);
      EXPECT_EQ(std::count(memory.data(), memory.data() + bytes, std::byte{0}),
                bytes);
      cpuDevice().fill(memory.data(), std::byte{1}, bytes);
    }
  }
}

TEST(Device, AQueueKeepsItsOrderWhileTheCallerGoesOn) {
  std::string text = "abcdef", seen;
  std::unique_ptr<Queue> queue = cpuDevice().createQueue();
  std::promise<void> gate = block(*queue);
  queue->fill(text.data(), std::byte{'x'}, 1);
  queue->copy(text.data() + 1, text.data(), 4);
  queue->launch([&] { seen = text; });
  EXPECT_FALSE(queue->drain(Clock::now() + 10ms));
  EXPECT_EQ(text, "abcdef");
  gate.set_value();
  EXPECT_TRUE(queue->drain(never));
  EXPECT_EQ(seen, "xxbcdf");
}

TEST(Device, AnEventOrdersTwoQueues) {
  int value = 0, seen = -1;
  auto first = cpuDevice().createQueue(), second = cpuDevice().createQueue();
  std::shared_ptr<Event> start = first->record();
  start->wait();
  std::promise<void> gate = block(*first);
  first->launch([&] { value = 7; });
  std::shared_ptr<Event> written = first->record();
  second->waitFor(written);
  second->launch([&] { seen = value; });
  EXPECT_FALSE(second->drain(Clock::now() + 10ms));
  EXPECT_FALSE(written->isReached());
  gate.set_value();
  second->drain(never);
  EXPECT_EQ(seen, 7);
  EXPECT_GE(written->since(*start), 10ms);
}

TEST(Device, TheFirstFailureIsKeptAndPassedOn) {
  bool wentOn = false;
  auto first = cpuDevice().createQueue(), second = cpuDevice().createQueue();
  std::shared_ptr<Event> before = first->record();
  first->launch([] { throw std::runtime_error("early"); });
  first->launch([] { throw std::runtime_error("late"); });
  first->launch([&] { wentOn = true; });
  second->waitFor(first->record());
  second->drain(never);
  EXPECT_TRUE(wentOn);
  EXPECT_NO_THROW(before->wait());
  EXPECT_EQ(describe(first->takeFailure()), "early");
  EXPECT_EQ(describe(first->takeFailure()), "none");
  EXPECT_EQ(describe(second->takeFailure()), "early");
}
