#include "compiler/jit/Loader.h"

#include "compiler/artifact/SharedLibrary.h"

#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <cmath>

using namespace llvm;

namespace mc2 {

namespace {

/// An mc2_library, with all that it points to.
struct Loaded {
  Manifest manifest;
  std::string manifestText;
  std::vector<mc2_entry> entries;
  mc2_library library{};
};

struct Process {
  std::mutex mutex;
  std::unique_ptr<orc::LLJIT> linker;
  StringMap<std::unique_ptr<Loaded>> libraries;
  unsigned attempts = 0;
};

} // namespace

/// Never destroyed: other threads may be in a kernel while the process exits.
static Process &thisProcess() {
  static Process &process = *new Process;
  return process;
}

/// All that kernels call. The program that hosts us may hide these from a
/// search.
static Error defineLibraryCalls(orc::LLJIT &linker, orc::JITDylib &unit) {
  orc::SymbolMap symbols;
  auto add = [&](StringRef name, auto *function) {
    symbols[linker.mangleAndIntern(name)] = {
        orc::ExecutorAddr::fromPtr(function), JITSymbolFlags::Exported};
  };
  add("fmaf", &::fmaf);
  add("memcpy", &::memcpy);
  add("memmove", &::memmove);
  add("memset", &::memset);
  return unit.define(orc::absoluteSymbols(std::move(symbols)));
}

static Expected<std::unique_ptr<Loaded>>
link(orc::LLJIT &linker, std::string name, StringRef object) {
  auto loaded = std::make_unique<Loaded>();
  if (Error error = readManifest(object, loaded->manifest))
    return error;
  orc::JITDylib &unit =
      linker.getExecutionSession().createBareJITDylib(std::move(name));
  if (Error error = defineLibraryCalls(linker, unit))
    return error;
  if (Error error =
          linker.addObjectFile(unit, MemoryBuffer::getMemBufferCopy(object)))
    return error;

  for (const KernelInfo &kernel : loaded->manifest.getKernels())
    for (const std::string &entry : kernel.entries) {
      Expected<orc::ExecutorAddr> address = linker.lookup(unit, entry);
      if (!address)
        return address.takeError();
      loaded->entries.push_back(
          {entry.c_str(), address->toPtr<mc2_entry_function>()});
    }
  loaded->manifestText = loaded->manifest.print(/*indented=*/false);
  loaded->library = {MC2_KERNEL_ABI_VERSION, loaded->manifestText.c_str(),
                     loaded->entries.data(), std::ssize(loaded->entries)};
  return loaded;
}

const mc2_library *findLoaded(StringRef key) {
  Process &process = thisProcess();
  std::scoped_lock lock(process.mutex);
  auto found = process.libraries.find(key);
  return found == process.libraries.end() ? nullptr : &found->second->library;
}

Expected<const mc2_library *> load(StringRef key, StringRef object) {
  Process &process = thisProcess();
  std::scoped_lock lock(process.mutex);
  if (!process.linker)
    if (Error error = orc::LLJITBuilder()
                          .setPlatformSetUp(orc::setUpInactivePlatform)
                          .setLinkProcessSymbolsByDefault(false)
                          .create()
                          .moveInto(process.linker))
      return error;
  if (!process.libraries.contains(key)) {
    auto loaded =
        link(*process.linker, std::to_string(++process.attempts), object);
    if (!loaded)
      return loaded.takeError();
    process.libraries[key] = std::move(*loaded);
  }
  return &process.libraries[key]->library;
}

} // namespace mc2
