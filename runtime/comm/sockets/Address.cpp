#include "runtime/comm/sockets/Address.h"

#include "runtime/settings/Values.h"
#include "runtime/support/Handles.h"
#include "runtime/support/Interruption.h"
#include "runtime/support/Process.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>
#include <future>
#include <ifaddrs.h>
#include <memory>
#include <net/if.h>
#include <netdb.h>

namespace mc2::runtime {

Address::Address(const sockaddr *address) {
  v6.sin6_family = address->sa_family;
  std::memcpy(&v6, address, length());
}

static std::optional<Address> lookUp(const std::string &host,
                                     bool literalOnly) {
  addrinfo hints{.ai_flags = literalOnly ? AI_NUMERICHOST : 0,
                 .ai_socktype = SOCK_STREAM};
  addrinfo *list = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &list) != 0)
    return std::nullopt;
  // All ranks must pick the same one, whatever order their resolver prefers.
  addrinfo *chosen = list;
  for (addrinfo *each = list; each && chosen->ai_family != AF_INET;
       each = each->ai_next)
    if (each->ai_family == AF_INET)
      chosen = each;
  Address address(chosen->ai_addr);
  freeaddrinfo(list);
  return address;
}

std::optional<Address> Address::resolve(const std::string &host,
                                        bool literalOnly) {
  if (std::optional<Address> literal = lookUp(host, true);
      literal || literalOnly)
    return literal;
  if (!isInterruptible())
    return lookUp(host, false);
  // A silent name server holds getaddrinfo for many seconds, despite signals.
  auto task = std::make_shared<std::packaged_task<std::optional<Address>()>>(
      [host] { return lookUp(host, false); });
  std::future<std::optional<Address>> answer = task->get_future();
  startThread("mc2-resolve", [task] { (*task)(); }).detach();
  while (answer.wait_for(interruptionInterval) != std::future_status::ready)
    throwIfInterrupted();
  return answer.get();
}

Address Address::loopback() {
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return Address(reinterpret_cast<const sockaddr *>(&address));
}

Address Address::withPort(int port) const {
  Address address = *this;
  address.v6.sin6_port = htons(port);
  return address;
}

bool Address::isLoopback() const {
  std::string text = host();
  return text.starts_with("127.") || text == "::1";
}

static FileDescriptor datagramSocket(int family) {
  return FileDescriptor(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

std::optional<Address> Address::sourceOfRoute() const {
  // Connecting a datagram socket sends nothing.
  FileDescriptor probe = datagramSocket(family());
  Address source;
  socklen_t size = sizeof source.v6;
  if (connect(probe.get(), withPort(1).get(), length()) != 0 ||
      getsockname(probe.get(), reinterpret_cast<sockaddr *>(&source.v6),
                  &size) != 0)
    return std::nullopt;
  return source.withPort(0);
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), length(), text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  return text.data();
}

std::string Address::describe() const {
  return family() == AF_INET ? fmt::format("{}:{}", host(), port())
                             : fmt::format("[{}]:{}", host(), port());
}

namespace {

struct Interface {
  std::string name;
  Address address;
  /// An interface's main address comes first.
  size_t order;
};

} // namespace

/// Those that are up, best first.
static std::vector<Interface> listInterfaces() {
  ifaddrs *list = nullptr;
  if (getifaddrs(&list) != 0)
    failWithErrno("list the network interfaces");
  std::unique_ptr<ifaddrs, void (*)(ifaddrs *)> owner(list, freeifaddrs);
  std::vector<Interface> interfaces;
  for (ifaddrs *each = list; each; each = each->ifa_next) {
    int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) ||
        !(each->ifa_flags & IFF_UP))
      continue;
    // A link-local address means nothing without this host's name for the link.
    if (Address address(each->ifa_addr); !address.host().starts_with("fe80"))
      interfaces.push_back({each->ifa_name, address, interfaces.size()});
  }
  std::ranges::sort(interfaces, {}, [](const Interface &each) {
    return std::tuple(each.address.isLoopback(),
                      each.name.starts_with("docker"),
                      each.address.family() != AF_INET, each.name, each.order);
  });
  return interfaces;
}

bool Address::isLocal() const {
  return isLoopback() ||
         std::ranges::any_of(listInterfaces(), [&](const Interface &each) {
           return each.address.host() == host();
         });
}

static std::optional<Address>
applyFilter(const InterfaceFilter &filter,
            std::span<const Interface> interfaces) {
  auto matches = [&](const Interface &interface, const std::string &name) {
    return filter.isExact ? interface.name == name
                          : interface.name.starts_with(name);
  };
  if (filter.excludes) {
    for (const Interface &each : interfaces)
      if (std::ranges::none_of(filter.names, [&](const std::string &name) {
            return matches(each, name);
          }))
        return each.address;
    return std::nullopt;
  }
  for (const std::string &name : filter.names)
    for (const Interface &each : interfaces)
      if (matches(each, name))
        return each.address;
  return std::nullopt;
}

std::optional<Address> configuredAddress(const Settings &settings) {
  bool isLiteral = !settings.address.empty();
  if (!isLiteral && settings.interfaces.names.empty())
    return std::nullopt;
  std::vector<Interface> interfaces = listInterfaces();
  std::optional<Address> address =
      isLiteral ? Address::resolve(settings.address, /*literalOnly=*/true)
                : applyFilter(settings.interfaces, interfaces);
  if (address && address->isLocal())
    return address;

  std::vector<std::string> known;
  known.reserve(interfaces.size());
  for (const Interface &each : interfaces)
    known.push_back(fmt::format("{} ({})", each.name, each.address.host()));
  reject("{} is '{}', but this host has only {}",
         isLiteral ? "HCCL_IF_IP" : "HCCL_SOCKET_IFNAME",
         isLiteral ? settings.address : showInterfaces(settings),
         fmt::join(known, ", "));
}

Address defaultAddress() {
  std::vector<Interface> interfaces = listInterfaces();
  return interfaces.empty() ? Address::loopback() : interfaces.front().address;
}

} // namespace mc2::runtime
