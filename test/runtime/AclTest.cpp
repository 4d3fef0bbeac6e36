#include "acl/acl.h"
#include "runtime/compat/acl/Bridge.h"
#include "test/support/Ranks.h"

#include <latch>

namespace mc2::test {
namespace {

using testing::HasSubstr;

class Acl : public testing::Test {
protected:
  Acl() {
    for (aclrtStream &stream : streams)
      EXPECT_EQ(aclrtCreateStream(&stream), ACL_SUCCESS);
    for (aclrtEvent &event : events)
      EXPECT_EQ(aclrtCreateEvent(&event), ACL_SUCCESS);
  }
  ~Acl() override {
    for (aclrtStream stream : streams)
      EXPECT_EQ(aclrtDestroyStream(stream), ACL_SUCCESS);
    for (aclrtEvent event : events)
      EXPECT_EQ(aclrtDestroyEvent(event), ACL_SUCCESS);
  }

  /// Until `gate` is counted down.
  void hold(aclrtStream stream) {
    auto wait = [](void *latch) {
      static_cast<std::latch *>(latch)->wait();
      return ACL_SUCCESS;
    };
    ASSERT_EQ(mc2_acl_launch(stream, wait, &gate), ACL_SUCCESS);
  }
  static void copy(int &to, const int &from, aclrtStream stream) {
    ASSERT_EQ(aclrtMemcpyAsync(&to, sizeof to, &from, sizeof from,
                               ACL_MEMCPY_DEFAULT, stream),
              ACL_SUCCESS);
  }

  std::latch gate{1};
  std::array<aclrtStream, 2> streams{};
  std::array<aclrtEvent, 2> events{};
};

TEST_F(Acl, AStreamRunsInOrderWhileTheCallerGoesOn) {
  for (aclrtStream stream : {streams[0], aclrtStream()})
    hold(stream);
  int first = 1, second = 0, third = 0;
  copy(second, first, streams[0]);
  copy(third, second, streams[0]);
  aclrtStreamStatus status{};
  EXPECT_EQ(aclrtStreamQuery(nullptr, &status), ACL_SUCCESS);
  EXPECT_EQ(status, ACL_STREAM_STATUS_NOT_READY);
  EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(streams[0], 20),
            ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
  EXPECT_EQ(third, 0);
  gate.count_down();
  EXPECT_EQ(aclrtSynchronizeDevice(), ACL_SUCCESS);
  EXPECT_EQ(third, 1);
}

TEST_F(Acl, AnEventOrdersTwoStreams) {
  int first = 1, second = 0, third = 0;
  hold(streams[0]);
  copy(second, first, streams[0]);
  ASSERT_EQ(aclrtRecordEvent(events[0], streams[0]), ACL_SUCCESS);
  ASSERT_EQ(aclrtStreamWaitEvent(streams[1], events[0]), ACL_SUCCESS);
  copy(third, second, streams[1]);
  ASSERT_EQ(aclrtRecordEvent(events[1], streams[1]), ACL_SUCCESS);

  aclrtEventRecordedStatus status{};
  float milliseconds = -1;
  EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(streams[1], 20),
            ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
  EXPECT_EQ(aclrtEventElapsedTime(&milliseconds, events[0], events[1]),
            ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID);
  gate.count_down();
  EXPECT_EQ(aclrtSynchronizeEvent(events[1]), ACL_SUCCESS);
  EXPECT_EQ(third, 1);
  EXPECT_EQ(aclrtEventElapsedTime(&milliseconds, events[0], events[1]),
            ACL_SUCCESS);
  EXPECT_GE(milliseconds, 0);
  EXPECT_EQ(aclrtQueryEventStatus(events[1], &status), ACL_SUCCESS);
  EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_COMPLETE);
  EXPECT_EQ(aclrtResetEvent(events[1], streams[1]), ACL_SUCCESS);
  EXPECT_EQ(aclrtQueryEventStatus(events[1], &status), ACL_SUCCESS);
  EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_NOT_READY);
}

TEST_F(Acl, ATasksFailureComesFromItsEventsAndOnceFromItsStream) {
  auto failing = [](void *) {
    mc2_acl_report(nullptr, "it broke");
    return 42;
  };
  ASSERT_EQ(mc2_acl_launch(streams[0], failing, nullptr), ACL_SUCCESS);
  ASSERT_EQ(aclrtRecordEvent(events[0], streams[0]), ACL_SUCCESS);
  EXPECT_EQ(aclrtSynchronizeEvent(events[0]), 42);
  EXPECT_EQ(aclrtSynchronizeStream(streams[0]), 42);
  EXPECT_STREQ(aclGetRecentErrMsg(), "it broke");
  EXPECT_EQ(aclrtSynchronizeStream(streams[0]), ACL_SUCCESS);
}

TEST_F(Acl, MisuseIsAnErrorAndNoCrash) {
  void *memory = nullptr;
  EXPECT_EQ(aclrtMalloc(&memory, 0, ACL_MEM_MALLOC_HUGE_FIRST),
            ACL_ERROR_INVALID_PARAM);
  ASSERT_EQ(aclrtMalloc(&memory, 8, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
  EXPECT_EQ(aclrtMemset(memory, 8, 0, 9), ACL_ERROR_INVALID_PARAM);
  EXPECT_THAT(aclGetRecentErrMsg(),
              HasSubstr("9 bytes do not fit in a target of 8"));
  EXPECT_EQ(aclrtMemcpy(memory, 8, nullptr, 8, ACL_MEMCPY_DEFAULT),
            ACL_ERROR_INVALID_PARAM);
  EXPECT_EQ(aclrtFree(memory), ACL_SUCCESS);
  EXPECT_EQ(aclrtFree(memory), ACL_ERROR_INVALID_PARAM);

  aclrtStream gone = nullptr;
  ASSERT_EQ(aclrtCreateStream(&gone), ACL_SUCCESS);
  ASSERT_EQ(aclrtDestroyStream(gone), ACL_SUCCESS);
  EXPECT_EQ(aclrtSynchronizeStream(gone), ACL_ERROR_RT_INVALID_HANDLE);
  EXPECT_EQ(aclrtSynchronizeEvent(streams[0]), ACL_ERROR_RT_INVALID_HANDLE);
  EXPECT_EQ(aclrtCreateStream(nullptr), ACL_ERROR_INVALID_PARAM);
}

TEST(AclProcess, DevicesBelongToThreads) {
  Environment environment;
  environment.set("MC2_DEVICE_COUNT", "3");
  aclrtContext context = nullptr;
  onThreads(1, [&](int) {
    EXPECT_EQ(aclrtSetDevice(3), ACL_ERROR_RT_INVALID_DEVICEID);
    EXPECT_EQ(aclrtCreateContext(&context, 2), ACL_SUCCESS);
  });
  onThreads(1, [&](int) {
    int32_t device = -1;
    EXPECT_EQ(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL);
    EXPECT_EQ(aclrtSetCurrentContext(context), ACL_SUCCESS);
    EXPECT_EQ(aclrtGetDevice(&device), ACL_SUCCESS);
    EXPECT_EQ(device, 2);
  });
  environment.set("HCCL_BUFFSIZE", "0");
  uint32_t count = 0;
  EXPECT_EQ(aclInit(nullptr), ACL_SUCCESS);
  EXPECT_EQ(aclrtGetDeviceCount(&count), ACL_SUCCESS);
  EXPECT_EQ(count, 3U);
}

TEST(AclProcess, TheDeterministicLevelIsTheProcesss) {
  int64_t value = 0;
  int32_t level = 0;
  EXPECT_EQ(aclrtSetSysParamOpt(ACL_OPT_DETERMINISTIC, 1), ACL_SUCCESS);
  EXPECT_EQ(mc2_get_deterministic_level(&level), MC2_OK);
  EXPECT_EQ(level, 1);
  EXPECT_EQ(aclrtSetSysParamOpt(ACL_OPT_DETERMINISTIC, 4),
            ACL_ERROR_RT_PARAM_INVALID);
  EXPECT_EQ(aclrtSetSysParamOpt(static_cast<aclSysParamOpt>(3), 0),
            ACL_ERROR_INVALID_PARAM);
  EXPECT_EQ(aclrtSetSysParamOpt(ACL_OPT_DETERMINISTIC, 3), ACL_SUCCESS);
  EXPECT_EQ(aclrtGetSysParamOpt(ACL_OPT_DETERMINISTIC, &value), ACL_SUCCESS);
  EXPECT_EQ(value, 3);
}

TEST_F(Acl, AContextHasOptionsOfItsOwn) {
  aclrtContext first = nullptr, second = nullptr;
  int64_t level = -1;
  ASSERT_EQ(aclrtCreateContext(&first, 0), ACL_SUCCESS);
  EXPECT_EQ(aclrtCtxSetSysParamOpt(ACL_OPT_DETERMINISTIC, 1), ACL_SUCCESS);
  ASSERT_EQ(aclrtCreateContext(&second, 0), ACL_SUCCESS);
  EXPECT_EQ(aclrtCtxGetSysParamOpt(ACL_OPT_DETERMINISTIC, &level),
            ACL_ERROR_RT_SYSPARAMOPT_NOT_SET);
  EXPECT_EQ(aclrtSetCurrentContext(first), ACL_SUCCESS);
  EXPECT_EQ(aclrtCtxGetSysParamOpt(ACL_OPT_DETERMINISTIC, &level), ACL_SUCCESS);
  EXPECT_EQ(level, 1);
  EXPECT_EQ(aclrtDestroyContext(first), ACL_SUCCESS);
  EXPECT_NE(aclrtSetCurrentContext(first), ACL_SUCCESS);
  EXPECT_EQ(aclrtDestroyContext(second), ACL_SUCCESS);
}

TEST_F(Acl, AStreamCanStopAtAFailure) {
  auto fail = [](void *) {
    mc2_acl_report("a task", "it has failed");
    return aclError{ACL_ERROR_FAILURE};
  };
  for (uint64_t mode : {ACL_CONTINUE_ON_FAILURE, ACL_STOP_ON_FAILURE}) {
    int copied = 0, one = 1;
    EXPECT_EQ(aclrtSetStreamFailureMode(streams[0], mode), ACL_SUCCESS);
    EXPECT_EQ(mc2_acl_launch(streams[0], fail, nullptr), ACL_SUCCESS);
    copy(copied, one, streams[0]);
    EXPECT_EQ(aclrtSynchronizeStream(streams[0]), ACL_ERROR_FAILURE);
    EXPECT_EQ(copied, mode == ACL_STOP_ON_FAILURE ? 0 : 1);
  }
}

TEST(AclHalves, RoundToTheNearestEven) {
  EXPECT_EQ(aclFloatToFloat16(2049), 0x6800);
  EXPECT_EQ(aclFloatToFloat16(2051), 0x6802);
  EXPECT_EQ(aclFloatToFloat16(65520), 0x7c00);
  EXPECT_EQ(aclFloat16ToFloat(0x8001), -0x1p-24F);
}

} // namespace
} // namespace mc2::test
