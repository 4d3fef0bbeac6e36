#include "compiler/support/Checkpoint.h"

namespace mc2 {

static thread_local CheckpointHandler *handler;

CheckpointHandler::CheckpointHandler(std::function<bool()> shouldStop)
    : shouldStop(std::move(shouldStop)) {
  handler = this;
}

CheckpointHandler::~CheckpointHandler() { handler = nullptr; }

bool stopsAtCheckpoint() {
  if (!handler)
    return false;
  handler->isStopped |= handler->shouldStop();
  return handler->isStopped;
}

} // namespace mc2
