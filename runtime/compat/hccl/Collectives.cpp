// hccl/hccl.h. What HCCL refuses at once is checked here; the rest fails later.
#include "runtime/compat/hccl/GroupCalls.h"
#include "runtime/support/Sizes.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

using namespace mc2::runtime;

namespace {

using Counts = std::vector<int64_t>;

/// An HcclDataType, as `factor` elements of ours.
struct Type {
  explicit Type(HcclDataType given);

  int64_t count(uint64_t elements) const {
    if (elements > maxElements)
      throw Failure(HCCL_E_PARA, "the count or displacement {} is too large",
                    elements);
    return static_cast<int64_t>(elements) * factor;
  }
  /// Also checks that `buffer` exists, if it has elements.
  int64_t count(const void *buffer, uint64_t elements,
                std::string_view name) const {
    if (elements != 0)
      required(buffer, name, HCCL_E_PTR);
    return count(elements);
  }
  Counts counts(const void *array, int64_t length,
                std::string_view name) const {
    Counts result;
    for (uint64_t each : std::span(
             static_cast<const uint64_t *>(required(array, name, HCCL_E_PTR)),
             length))
      result.push_back(count(each));
    return result;
  }
  mc2_reduction reduction(HcclReduceOp op) const;

  HcclDataType given;
  mc2_dtype dtype = MC2_U8;
  int64_t factor = 1;
};

/// The blocks of a buffer.
struct Layout {
  Layout(const void *buffer, std::string_view name, Counts ownCounts,
         Counts ownOffsets)
      : counts(std::move(ownCounts)), offsets(std::move(ownOffsets)) {
    if (std::ranges::max(counts) != 0)
      required(buffer, name, HCCL_E_PTR);
  }
  /// One after the other.
  Layout(const void *buffer, std::string_view name, const Counts &ownCounts)
      : Layout(buffer, name, ownCounts, ownCounts) {
    std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(),
                        int64_t{0});
  }

  Counts counts, offsets;
};

} // namespace

Type::Type(HcclDataType given) : given(given) {
  // In the order of HcclDataType.
  constexpr std::array dtypes{MC2_I8,  MC2_I16,  MC2_I32, MC2_F16, MC2_F32,
                              MC2_I64, MC2_U64,  MC2_U8,  MC2_U16, MC2_U32,
                              MC2_F64, MC2_BF16, MC2_U64};
  if (static_cast<size_t>(given) < dtypes.size())
    dtype = dtypes[given];
  else if (given < HCCL_DATA_TYPE_HIF8 || given > HCCL_DATA_TYPE_FP8E8M0)
    throw Failure(HCCL_E_PARA, "there is no data type {}",
                  static_cast<int>(given));
  factor = given == HCCL_DATA_TYPE_INT128 ? 2 : 1;
}

mc2_reduction Type::reduction(HcclReduceOp op) const {
  static_assert(
      int{HCCL_REDUCE_SUM} == MC2_SUM && int{HCCL_REDUCE_PROD} == MC2_PRODUCT &&
      int{HCCL_REDUCE_MAX} == MC2_MAX && int{HCCL_REDUCE_MIN} == MC2_MIN);
  if (static_cast<unsigned>(op) > HCCL_REDUCE_MIN)
    throw Failure(HCCL_E_PARA, "there is no reduction {}",
                  static_cast<int>(op));
  if (given > HCCL_DATA_TYPE_BFP16)
    throw Failure(HCCL_E_NOT_SUPPORT, "data type {} cannot be reduced",
                  static_cast<int>(given));
  return static_cast<mc2_reduction>(op);
}

static int32_t rankIn(const Comm &comm, uint32_t rank) {
  if (rank >= static_cast<uint32_t>(comm.size()))
    throw Failure(HCCL_E_PARA, "there is no rank {} among {}", rank,
                  comm.size());
  return static_cast<int32_t>(rank);
}

template <typename T>
static void requireEqual(T left, T right, std::string_view names) {
  if (left != right)
    throw Failure(HCCL_E_PARA, "{} are {} and {}, but must be equal", names,
                  static_cast<int64_t>(left), static_cast<int64_t>(right));
}

template <typename Body>
static HcclResult together(const char *function, HcclComm handle, Body body) {
  return guardHccl(function, [&] {
    std::shared_ptr<Comm> comm = Comm::find(handle);
    try {
      body(comm);
    } catch (const std::exception &error) {
      // The other ranks would wait for this call.
      comm->abortInTurn(fmt::format("{}: {}", function, error.what()));
      throw;
    }
  });
}

/// `prepare` checks the arguments and returns the call.
template <typename Prepare>
static HcclResult launch(const char *function, HcclComm handle,
                         aclrtStream stream, Prepare prepare) {
  return together(function, handle, [&](const std::shared_ptr<Comm> &comm) {
    comm->launch(function, stream, prepare(*comm));
  });
}

/// The call `function(comm, args...)`.
template <typename Function, typename... Args>
static Comm::Call callTo(Function function, Args... args) {
  return [=](mc2_comm *comm) { return function(comm, args...); };
}

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream) {
  return launch(__func__, comm, stream, [](Comm &) { return mc2_barrier; });
}

HcclResult HcclBroadcast(void *buf, uint64_t count, HcclDataType dataType,
                         uint32_t root, HcclComm comm, aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &ranks) {
    Type type(dataType);
    return callTo(mc2_broadcast, buf, type.count(buf, count, "buf"), type.dtype,
                  rankIn(ranks, root));
  });
}

HcclResult HcclAllReduce(void *sendBuf, void *recvBuf, uint64_t count,
                         HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                         aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &) {
    Type type(dataType);
    type.count(sendBuf, count, "sendBuf");
    return callTo(mc2_all_reduce, sendBuf, recvBuf,
                  type.count(recvBuf, count, "recvBuf"), type.dtype,
                  type.reduction(op));
  });
}

HcclResult HcclReduce(void *sendBuf, void *recvBuf, uint64_t count,
                      HcclDataType dataType, HcclReduceOp op, uint32_t root,
                      HcclComm comm, aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &ranks) {
    Type type(dataType);
    if (rankIn(ranks, root) == ranks.rank())
      type.count(recvBuf, count, "recvBuf");
    return callTo(mc2_reduce, sendBuf, recvBuf,
                  type.count(sendBuf, count, "sendBuf"), type.dtype,
                  type.reduction(op), root);
  });
}

HcclResult HcclReduceScatter(void *sendBuf, void *recvBuf, uint64_t recvCount,
                             HcclDataType dataType, HcclReduceOp op,
                             HcclComm comm, aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &) {
    Type type(dataType);
    type.count(sendBuf, recvCount, "sendBuf");
    return callTo(mc2_reduce_scatter, sendBuf, recvBuf,
                  type.count(recvBuf, recvCount, "recvBuf"), type.dtype,
                  type.reduction(op));
  });
}

HcclResult HcclReduceScatterV(void *sendBuf, const void *sendCounts,
                              const void *sendDispls, void *recvBuf,
                              uint64_t recvCount, HcclDataType dataType,
                              HcclReduceOp op, HcclComm comm,
                              aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &ranks) {
    Type type(dataType);
    Layout from(sendBuf, "sendBuf",
                type.counts(sendCounts, ranks.size(), "sendCounts"),
                type.counts(sendDispls, ranks.size(), "sendDispls"));
    requireEqual(type.count(recvBuf, recvCount, "recvBuf"),
                 from.counts[ranks.rank()],
                 "recvCount and this rank's entry in sendCounts");
    return [=, reduction = type.reduction(op)](mc2_comm *handle) {
      return mc2_reduce_scatter_v(handle, sendBuf, from.counts.data(),
                                  from.offsets.data(), recvBuf, type.dtype,
                                  reduction);
    };
  });
}

HcclResult HcclAllGather(void *sendBuf, void *recvBuf, uint64_t sendCount,
                         HcclDataType dataType, HcclComm comm,
                         aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &) {
    Type type(dataType);
    type.count(sendBuf, sendCount, "sendBuf");
    return callTo(mc2_all_gather, sendBuf, recvBuf,
                  type.count(recvBuf, sendCount, "recvBuf"), type.dtype);
  });
}

HcclResult HcclAllGatherV(void *sendBuf, uint64_t sendCount, void *recvBuf,
                          const void *recvCounts, const void *recvDispls,
                          HcclDataType dataType, HcclComm comm,
                          aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &ranks) {
    Type type(dataType);
    Layout to(recvBuf, "recvBuf",
              type.counts(recvCounts, ranks.size(), "recvCounts"),
              type.counts(recvDispls, ranks.size(), "recvDispls"));
    requireEqual(type.count(sendBuf, sendCount, "sendBuf"),
                 to.counts[ranks.rank()],
                 "sendCount and this rank's entry in recvCounts");
    return [=](mc2_comm *handle) {
      return mc2_all_gather_v(handle, sendBuf, recvBuf, to.counts.data(),
                              to.offsets.data(), type.dtype);
    };
  });
}

HcclResult HcclScatter(void *sendBuf, void *recvBuf, uint64_t recvCount,
                       HcclDataType dataType, uint32_t root, HcclComm comm,
                       aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &ranks) {
    Type type(dataType);
    if (rankIn(ranks, root) == ranks.rank())
      type.count(sendBuf, recvCount, "sendBuf");
    return callTo(mc2_scatter, sendBuf, recvBuf,
                  type.count(recvBuf, recvCount, "recvBuf"), type.dtype, root);
  });
}

static Type commonType(HcclDataType sendType, HcclDataType recvType) {
  requireEqual(sendType, recvType, "sendType and recvType");
  return Type(sendType);
}

HcclResult HcclAlltoAll(const void *sendBuf, uint64_t sendCount,
                        HcclDataType sendType, const void *recvBuf,
                        uint64_t recvCount, HcclDataType recvType,
                        HcclComm comm, aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &) {
    Type type = commonType(sendType, recvType);
    requireEqual(sendCount, recvCount, "sendCount and recvCount");
    if (type.count(sendBuf, sendCount, "sendBuf") != 0 && sendBuf == recvBuf)
      throw Failure(HCCL_E_PARA, "sendBuf and recvBuf are the same");
    return callTo(mc2_all_to_all, sendBuf, const_cast<void *>(recvBuf),
                  type.count(recvBuf, recvCount, "recvBuf"), type.dtype);
  });
}

static Comm::Call allToAllV(const void *input, const Layout &from,
                            const void *output, const Layout &to, Type type) {
  return [=](mc2_comm *comm) {
    return mc2_all_to_all_v(comm, input, from.counts.data(),
                            from.offsets.data(), const_cast<void *>(output),
                            to.counts.data(), to.offsets.data(), type.dtype);
  };
}

HcclResult HcclAlltoAllV(const void *sendBuf, const void *sendCounts,
                         const void *sdispls, HcclDataType sendType,
                         const void *recvBuf, const void *recvCounts,
                         const void *rdispls, HcclDataType recvType,
                         HcclComm comm, aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &ranks) {
    Type type = commonType(sendType, recvType);
    Layout from(sendBuf, "sendBuf",
                type.counts(sendCounts, ranks.size(), "sendCounts"),
                type.counts(sdispls, ranks.size(), "sdispls"));
    Layout to(recvBuf, "recvBuf",
              type.counts(recvCounts, ranks.size(), "recvCounts"),
              type.counts(rdispls, ranks.size(), "rdispls"));
    return allToAllV(sendBuf, from, recvBuf, to, type);
  });
}

HcclResult HcclAlltoAllVC(const void *sendBuf, const void *sendCountMatrix,
                          HcclDataType sendType, const void *recvBuf,
                          HcclDataType recvType, HcclComm comm,
                          aclrtStream stream) {
  return launch(__func__, comm, stream, [&](Comm &ranks) {
    Type type = commonType(sendType, recvType);
    int64_t size = ranks.size(), rank = ranks.rank();
    Counts matrix =
        type.counts(sendCountMatrix, size * size, "sendCountMatrix");
    Counts row(size), column(size);
    for (int64_t peer = 0; peer < size; ++peer) {
      row[peer] = matrix[rank * size + peer];
      column[peer] = matrix[peer * size + rank];
    }
    return allToAllV(sendBuf, {sendBuf, "sendBuf", row}, recvBuf,
                     {recvBuf, "recvBuf", column}, type);
  });
}

static HcclResult launchItems(const char *function,
                              const HcclSendRecvItem *items, uint32_t count,
                              HcclComm comm, aclrtStream stream) {
  return together(function, comm, [&](const std::shared_ptr<Comm> &ranks) {
    Messages messages;
    for (const HcclSendRecvItem &item :
         std::span(required(items, "sendRecvInfo", HCCL_E_PTR), count)) {
      if (item.sendRecvType != HCCL_SEND && item.sendRecvType != HCCL_RECV)
        throw Failure(HCCL_E_PARA,
                      "sendRecvType is {}, but must be HCCL_SEND or HCCL_RECV",
                      static_cast<int>(item.sendRecvType));
      Type type(item.dataType);
      (item.sendRecvType == HCCL_SEND ? messages.sends : messages.receives)
          .push_back({item.buf, type.count(item.buf, item.count, "the buffer"),
                      type.dtype, rankIn(*ranks, item.remoteRank)});
    }
    launchMessages(function, ranks, stream, std::move(messages));
  });
}

HcclResult HcclSend(void *sendBuf, uint64_t count, HcclDataType dataType,
                    uint32_t destRank, HcclComm comm, aclrtStream stream) {
  HcclSendRecvItem item{HCCL_SEND, sendBuf, count, dataType, destRank};
  return launchItems(__func__, &item, 1, comm, stream);
}

HcclResult HcclRecv(void *recvBuf, uint64_t count, HcclDataType dataType,
                    uint32_t srcRank, HcclComm comm, aclrtStream stream) {
  HcclSendRecvItem item{HCCL_RECV, recvBuf, count, dataType, srcRank};
  return launchItems(__func__, &item, 1, comm, stream);
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem *sendRecvInfo, uint32_t itemNum,
                             HcclComm comm, aclrtStream stream) {
  return launchItems(__func__, sendRecvInfo, itemNum, comm, stream);
}
