// mc2._core, whose types are in _core.pyi.
#include "python/native/CannOperators.h"
#include "python/native/Communicator.h"
#include "python/native/Op.h"
#include "python/native/Program.h"
#include "python/native/Shortcuts.h"
#include "runtime/comm/startup/Launcher.h"
#include "runtime/plan/Plan.h"
#include "runtime/threads/CpuQuota.h"

#include <nanobind/stl/vector.h>

using namespace mc2::python;

NB_MODULE(_core, module) {
  // Kernels and communicators may well live until the process ends.
  nb::set_leak_warnings(false);
  translateErrors();
  bindCommunicator(module);
  bindOps(module);
  bindCannOperators(module);
  bindPrograms(module);
  bindShortcuts(module);

  module.attr("version") = mc2_version();
  module.def(
      "set_deterministic_level",
      [](int level) { check(mc2_set_deterministic_level(level)); },
      nb::arg("level"));
  module.def("get_deterministic_level", [] {
    int32_t level = 0;
    check(mc2_get_deterministic_level(&level));
    return level;
  });
  module.def("get_setting", [](const char *name) {
    std::array<char, 4096> value{};
    check(mc2_get_setting(name, value.data(), value.size()));
    return nb::str(value.data());
  });
  module.def("is_in_slurm_shell", mc2::runtime::isInSlurmShell);
  module.def("usable_cores", mc2::runtime::usableCores);
  module.def("split_on_tree_nodes", [](int64_t terms, int ranks,
                                       bool isForTensorCores) {
    return mc2::runtime::splitOnTreeNodes(
        isForTensorCores ? int64_t{MC2_TENSOR_CORE_ORDER} : MC2_MAX_STEP, terms,
        ranks);
  });
}
