// Captures the work that is put on a stream, to put it on streams again.
#include "runtime/compat/acl/Registry.h"
#include "runtime/compat/acl/Stream.h"

#include <utility>

using namespace mc2::runtime;

static Registry<Graph> &graphs() {
  static auto &all = *new Registry<Graph>;
  return all;
}

static std::shared_ptr<Graph> findGraph(aclmdlRI handle) {
  if (std::shared_ptr<Graph> graph = graphs().find(required(handle, "modelRI")))
    return graph;
  throw Failure(ACL_ERROR_RT_INVALID_HANDLE, "the graph {}",
                graphs().explainAbsence(handle));
}

bool mc2_acl_capture(aclrtStream stream, const Launcher &launch) {
  std::shared_ptr<Stream> found = streams().find(stream);
  auto lock = lockProcessTables();
  if (!found || !found->capture)
    return false;
  found->capture->push_back(launch);
  return true;
}

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode) {
  return guardAcl(__func__, [&] {
    std::shared_ptr<Stream> found = findUncaptured(required(stream, "stream"));
    auto lock = lockProcessTables();
    found->capture.emplace();
  });
}

aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI *modelRI) {
  return guardAcl(__func__, [&] {
    required(modelRI, "modelRI");
    std::shared_ptr<Stream> found = findStream(stream);
    auto lock = lockProcessTables();
    std::optional<Graph> graph = std::exchange(found->capture, std::nullopt);
    if (!graph)
      throw Failure(ACL_ERROR_RT_STREAM_NOT_CAPTURED,
                    "the stream is not being captured");
    *modelRI = graphs().add(std::make_shared<Graph>(std::move(*graph)));
  });
}

aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    findUncaptured(stream);
    std::shared_ptr<Graph> graph = findGraph(modelRI);
    for (const Launcher &launch : *graph)
      if (launch(stream) != ACL_SUCCESS)
        throw Failure::logged(ACL_ERROR_RT_INTERNAL_ERROR,
                              aclGetRecentErrMsg());
  });
}

aclError aclmdlRIDestroy(aclmdlRI modelRI) {
  return guardAcl(__func__, [&] {
    findGraph(modelRI);
    graphs().remove(modelRI);
  });
}
