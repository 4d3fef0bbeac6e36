#include "runtime/comm/net/Fabric.h"

#include "runtime/comm/net/FabricLibrary.h"

#include <algorithm>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

namespace mc2::runtime {

// Bytes are copied through a few frames, which are all that an RDMA provider
// needs to pin, however large HCCL_BUFFSIZE is.
static constexpr size_t frameBytes = 128 << 10;
static constexpr size_t framesEachWay = 4;

struct Fabric::Frame {
  /// The provider's scratch, which must come first.
  fi_context2 context;
  Link *link;
  std::byte *data;
  bool isForSending;
  /// Of a send that the provider has not taken yet.
  size_t bytes;
};

struct Fabric::Link {
  int peer = 0;
  bool isConnected = false;
  Mapping memory = Mapping::sparse(2 * framesEachWay * frameBytes);
  std::array<Frame, 2 * framesEachWay> frames{};
  /// Those for sending that are not in flight; the last goes next.
  std::vector<Frame *> idle;
  Owned<fid_mr> region;
  /// Null once the link is lost.
  Owned<fid_ep> endpoint;

  void *descriptor() const {
    return region ? fi_mr_desc(region.get()) : nullptr;
  }
};

template <typename Handle>
void Fabric::Closer::operator()(Handle *handle) const {
  if constexpr (std::is_same_v<Handle, fi_info>)
    FabricLibrary::get().freeInfo(handle);
  else
    fi_close(&handle->fid);
}

static const char *describeError(ssize_t code) {
  return FabricLibrary::get().describeError(static_cast<int>(std::abs(code)));
}

static void check(ssize_t result, std::string_view action) {
  if (result < 0)
    fail(result == -FI_ENOMEM ? MC2_OUT_OF_MEMORY : MC2_SYSTEM_ERROR,
         "libfabric cannot {}: {}", action, describeError(result));
}

/// Calls `function`, which returns a new handle through its argument.
template <typename Owner, typename Function>
static void open(Owner &owner, std::string_view what, Function function) {
  typename Owner::pointer handle = nullptr;
  check(function(&handle), fmt::format("open {}", what));
  owner.reset(handle);
}

Fabric::Owned<fi_info> Fabric::findProvider(const Address &address) {
  const FabricLibrary &library = FabricLibrary::get();
  Owned<fi_info> hints(library.copyInfo(nullptr));
  if (!hints)
    throw std::bad_alloc();
  hints->caps = FI_MSG;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->addr_format =
      address.family() == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
  hints->ep_attr->type = FI_EP_MSG;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
  // libfabric applies FI_PROVIDER itself.
  std::optional<std::string_view> chosen = environmentValue("FI_PROVIDER");
  if (!chosen)
    hints->fabric_attr->prov_name = strdup("tcp");

  fi_info *found = nullptr;
  check(library.getInfo(FI_VERSION(1, 9), address.host().c_str(),
                        std::to_string(address.port()).c_str(), FI_SOURCE,
                        hints.get(), &found),
        fmt::format("find provider '{}' with connected endpoints on {}",
                    chosen.value_or("tcp"), address.host()));
  return Owned<fi_info>(found);
}

void Fabric::requireProvider(const Address &address) {
  Owned<fi_info> found = findProvider(address.withPort(0));
  if (std::string_view(found->fabric_attr->prov_name) == "sockets")
    reject("FI_PROVIDER selects 'sockets', which is deprecated and crashes "
           "while it connects; use 'tcp'");
}

Fabric::Fabric(const Address &ownAddress, Client &client)
    : address(ownAddress.withPort(0)), client(client),
      info(findProvider(address)) {
  open(fabric, "a fabric", [&](fid_fabric **out) {
    return FabricLibrary::get().openFabric(info->fabric_attr, out, nullptr);
  });
  open(domain, "a domain", [&](fid_domain **out) {
    return fi_domain(fabric.get(), info.get(), out, nullptr);
  });
  open(events, "an event queue", [&](fid_eq **out) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_FD};
    return fi_eq_open(fabric.get(), &attributes, out, nullptr);
  });
  open(completions, "a completion queue", [&](fid_cq **out) {
    fi_cq_attr attributes{.size = 4 * framesEachWay * maxRanks,
                          .format = FI_CQ_FORMAT_MSG,
                          .wait_obj = FI_WAIT_FD};
    return fi_cq_open(domain.get(), &attributes, out, nullptr);
  });
  check(fi_control(&events->fid, FI_GETWAIT, &eventDescriptor),
        "wait for events");
  check(fi_control(&completions->fid, FI_GETWAIT, &completionDescriptor),
        "wait for completions");
}

Fabric::~Fabric() {
  // Closing an endpoint still touches its frames and the queues.
  for (auto &[peer, link] : links)
    link->endpoint.reset();
}

Address Fabric::listen(std::span<const int> ports, std::vector<Pass> passes) {
  expected = std::move(passes);
  for (size_t index = 0; !listener; ++index) {
    try {
      Owned<fi_info> place = findProvider(address.withPort(ports[index]));
      open(listener, "a listener", [&](fid_pep **out) {
        return fi_passive_ep(fabric.get(), place.get(), out, nullptr);
      });
      check(fi_pep_bind(listener.get(), &events->fid, 0), "bind a listener");
      check(fi_listen(listener.get()), "listen");
    } catch (const Error &) {
      listener.reset();
      if (index + 1 == ports.size())
        throw;
    }
  }
  sockaddr_storage name{};
  size_t length = sizeof name;
  check(fi_getname(&listener->fid, &name, &length), "name a listener");
  return Address(reinterpret_cast<sockaddr *>(&name));
}

Fabric::Link &Fabric::openLink(int peer, fi_info &description) {
  Link &link = *(links[peer] = std::make_unique<Link>());
  link.peer = peer;
  if (info->domain_attr->mr_mode & FI_MR_LOCAL)
    open(link.region, "a memory region", [&](fid_mr **out) {
      return fi_mr_reg(domain.get(), link.memory.data(), link.memory.size(),
                       FI_SEND | FI_RECV, 0, peer, 0, out, nullptr);
    });
  open(link.endpoint, "an endpoint", [&](fid_ep **out) {
    return fi_endpoint(domain.get(), &description, out, &link);
  });
  fid_ep *endpoint = link.endpoint.get();
  check(fi_ep_bind(endpoint, &events->fid, 0), "bind an endpoint");
  check(fi_ep_bind(endpoint, &completions->fid, FI_SEND | FI_RECV),
        "bind an endpoint");
  check(fi_enable(endpoint), "enable an endpoint");
  for (size_t index = 0; index < link.frames.size(); ++index) {
    Frame &frame =
        link.frames[index] = {.link = &link,
                              .data = link.memory.data() + index * frameBytes,
                              .isForSending = index < framesEachWay};
    frame.isForSending ? link.idle.push_back(&frame) : expect(frame);
  }
  return link;
}

void Fabric::connect(int peer, const Address &peerAddress, const Pass &pass) {
  Link &link = openLink(peer, *info);
  if (link.endpoint)
    if (int result = fi_connect(link.endpoint.get(), peerAddress.get(), &pass,
                                sizeof pass))
      lose(link, result);
}

void Fabric::answerRequest(Owned<fi_info> request, std::string_view data) {
  std::optional<Pass> shown = takeFrom<Pass>(data);
  if (!shown || std::erase(expected, *shown) == 0) {
    log(LogLevel::Debug, "dropped a data link that lacks a pass");
    if (listener)
      fi_reject(listener.get(), request->handle, nullptr, 0);
    return;
  }
  Link &link = openLink(static_cast<int>(shown->rank), *request);
  if (link.endpoint)
    if (int result = fi_accept(link.endpoint.get(), nullptr, 0))
      lose(link, result);
}

bool Fabric::isConnected(int peer) const {
  return hasLink(peer) && links.at(peer)->isConnected;
}

void Fabric::disconnect(int peer) {
  Link &link = *links.at(peer);
  link.isConnected = false;
  link.endpoint.reset();
}

void Fabric::lose(Link &link, int error) {
  if (!link.endpoint)
    return;
  disconnect(link.peer);
  bool isClosed = error == 0 || std::abs(error) == FI_ECANCELED;
  client.onDataLinkLost(link.peer, isClosed ? "the data link was closed"
                                            : describeError(error));
}

void Fabric::expect(Frame &frame) {
  Link &link = *frame.link;
  if (link.endpoint)
    if (ssize_t result = fi_recv(link.endpoint.get(), frame.data, frameBytes,
                                 link.descriptor(), 0, &frame))
      lose(link, static_cast<int>(result));
}

bool Fabric::readEvents() {
  alignas(fi_eq_cm_entry) std::array<char, sizeof(fi_eq_cm_entry) + 256>
      buffer{};
  auto *entry = reinterpret_cast<fi_eq_cm_entry *>(buffer.data());
  // The handle in an event may have been closed since.
  auto linkOf = [&](fid_t handle) -> Link * {
    for (auto &[peer, link] : links)
      if (link->endpoint && &link->endpoint->fid == handle)
        return link.get();
    return nullptr;
  };

  uint32_t event = 0;
  ssize_t bytes = fi_eq_read(events.get(), &event, entry, buffer.size(), 0);
  if (bytes == -FI_EAVAIL) {
    fi_eq_err_entry error{};
    check(fi_eq_readerr(events.get(), &error, 0), "read an error");
    if (Link *link = linkOf(error.fid))
      lose(*link, error.err);
    return true;
  }
  if (bytes < 0)
    return false;
  if (event == FI_CONNREQ) {
    answerRequest(Owned<fi_info>(entry->info),
                  std::string_view(buffer.data(), bytes).substr(sizeof *entry));
  } else if (Link *link = linkOf(entry->fid); link && event == FI_CONNECTED) {
    link->isConnected = true;
  } else if (link && event == FI_SHUTDOWN) {
    while (readCompletions()) { // What came before the end still counts.
    }
    lose(*link, 0);
  }
  return true;
}

bool Fabric::readCompletions() {
  std::array<fi_cq_msg_entry, 16> entries;
  ssize_t count = fi_cq_read(completions.get(), entries.data(), entries.size());
  if (count == -FI_EAVAIL) {
    fi_cq_err_entry error{};
    check(fi_cq_readerr(completions.get(), &error, 0), "read an error");
    if (error.op_context)
      lose(*static_cast<Frame *>(error.op_context)->link, error.err);
    return true;
  }
  for (ssize_t index = 0; index < count; ++index) {
    Frame &frame = *static_cast<Frame *>(entries[index].op_context);
    if (frame.isForSending) {
      frame.link->idle.insert(frame.link->idle.begin(), &frame);
      continue;
    }
    client.consume(frame.link->peer,
                   {frame.data, std::min(entries[index].len, frameBytes)});
    expect(frame);
  }
  return count > 0;
}

bool Fabric::send(Link &link) {
  if (!link.isConnected || link.idle.empty())
    return false;
  Frame &frame = *link.idle.back();
  if (frame.bytes == 0)
    frame.bytes = client.produce(link.peer, {frame.data, frameBytes});
  if (frame.bytes == 0)
    return false;
  ssize_t result = fi_send(link.endpoint.get(), frame.data, frame.bytes,
                           link.descriptor(), 0, &frame);
  if (result == -FI_EAGAIN)
    return true;
  frame.bytes = 0;
  link.idle.pop_back();
  if (result != 0)
    lose(link, static_cast<int>(result));
  return true;
}

bool Fabric::progress() {
  bool hasMoved = false;
  for (auto &[peer, link] : links)
    hasMoved |= send(*link);
  hasMoved |= readCompletions();
  if (hasMoved && !listener)
    return true;
  hasMoved |= readEvents();
  if (listener && expected.empty())
    listener.reset();
  return hasMoved;
}

bool Fabric::isFlushed() const {
  return std::ranges::all_of(links, [](const auto &entry) {
    const Link &link = *entry.second;
    return !link.endpoint ||
           (link.idle.size() == framesEachWay && link.idle.back()->bytes == 0);
  });
}

bool Fabric::watch(PollSet &set) {
  set.add(eventDescriptor);
  set.add(completionDescriptor);
  std::array<fid_t, 2> handles{&events->fid, &completions->fid};
  return fi_trywait(fabric.get(), handles.data(), handles.size()) == 0;
}

} // namespace mc2::runtime
