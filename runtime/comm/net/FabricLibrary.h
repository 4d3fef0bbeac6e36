// libfabric, loaded when a job first spans hosts. All of its functions but
// these are inline.
#ifndef MC2_RUNTIME_COMM_NET_FABRICLIBRARY_H
#define MC2_RUNTIME_COMM_NET_FABRICLIBRARY_H

#include <rdma/fabric.h>

namespace mc2::runtime {

struct FabricLibrary {
  static const FabricLibrary &get();

  decltype(&fi_getinfo) getInfo;
  decltype(&fi_dupinfo) copyInfo;
  decltype(&fi_freeinfo) freeInfo;
  decltype(&fi_fabric) openFabric;
  const char *(*describeError)(int);
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_FABRICLIBRARY_H
