#include "compiler/support/ScratchFolder.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace mc2 {

Expected<ScratchFolder> ScratchFolder::create() {
  SmallString<128> path;
  if (std::error_code code =
          sys::fs::createUniqueDirectory("ops-compile", path))
    return createStringError(code, "cannot create a temporary folder: " +
                                       code.message());
  return ScratchFolder(path);
}

ScratchFolder::~ScratchFolder() {
  if (!path.empty())
    std::ignore = sys::fs::remove_directories(path);
}

Error ScratchFolder::write(const Twine &name, StringRef bytes) const {
  std::string file = pathOf(name);
  std::ignore = sys::fs::create_directories(sys::path::parent_path(file));
  return writeToOutput(file, [&](raw_ostream &out) {
    out << bytes;
    return Error::success();
  });
}

Expected<std::string> ScratchFolder::read(const Twine &name) const {
  auto buffer = MemoryBuffer::getFile(pathOf(name));
  if (!buffer)
    return createFileError(pathOf(name), buffer.getError());
  return (*buffer)->getBuffer().str();
}

} // namespace mc2
