// The driver API for loading PTX and launching its kernels.
#include "test/cuda/driver/api/Driver.h"
#include "test/cuda/driver/machine/Interpreter.h"
#include "test/cuda/driver/ptx/Decoder.h"

#include <cstdio>
#include <cstring>
#include <fstream>

namespace standin {

struct LoadedKernel {
  Kernel kernel;
  int device;
  int64_t maxDynamicSharedBytes;
  /// The Adler-32 of the module's text, since kernels share names.
  uint32_t checksum;
};

struct Module {
  std::vector<LoadedKernel *> kernels;
  std::vector<uint64_t> variables;
};

namespace {

/// The first driver that knows a version of PTX: 7.1 came with CUDA 11.1.
int driverFor(int version) {
  return (version / 10 + 4) * 1000 + version % 10 * 10;
}

uint32_t adler32(std::string_view text) {
  uint32_t low = 1, high = 0;
  for (unsigned char byte : text) {
    low = (low + byte) % 65521;
    high = (high + low) % 65521;
  }
  return high << 16 | low;
}

void logLaunch(const char *path, const LoadedKernel &loaded,
               const Launch &launch) {
  std::ofstream(path, std::ios::app)
      << fmt::format("{} {} {} {} {}\n", loaded.kernel.name, loaded.checksum,
                     launch.blocks, launch.threads, launch.dynamicSharedBytes);
}

Symbol allocateVariable(Driver &driver, const Variable &variable,
                        Module &module) {
  Allocation &allocation =
      driver.memory.allocate(variable.bytes(), driver.current().device);
  module.variables.push_back(allocation.address);
  for (size_t i = 0; i < variable.initializer.size(); ++i)
    std::memcpy(allocation.data + i * variable.elementBytes,
                &variable.initializer[i], variable.elementBytes);
  std::memset(allocation.written, 1, allocation.size);
  return {Symbol::InMemory, allocation.address};
}

Module *load(Driver &driver, const char *text) {
  Syntax syntax = parse(text);
  if (driverFor(syntax.version) > driver.settings.driverVersion)
    throw Fault{Result::UnsupportedPtxVersion};
  if (syntax.isForHopper && driver.settings.capability != 90)
    fail(Result::NoBinaryForGpu, "sm_90a runs only on a card of sm_90");
  if (syntax.target > driver.settings.capability)
    fail(Result::InvalidPtx, "sm_{} is newer than the card", syntax.target);
  auto module = std::make_shared<Module>();
  Scope globals;
  for (const Variable &variable : syntax.variables)
    if (variable.space != "shared")
      globals[variable.name] = allocateVariable(driver, variable, *module);
  for (const Function &function : syntax.functions) {
    if (!function.isEntry)
      continue;
    Kernel kernel = decode(syntax, function, globals);
    int64_t room = defaultSharedBytes - int64_t(kernel.staticSharedBytes);
    if (room < 0)
      fail(Result::InvalidPtx,
           "kernel {} has more than 48 KB of static shared memory",
           kernel.name);
    module->kernels.push_back(
        driver.kernels.add(std::make_shared<LoadedKernel>(LoadedKernel{
            std::move(kernel), driver.current().device, room, adler32(text)})));
  }
  return driver.modules.add(module);
}

void check(const LoadedKernel &loaded, const Launch &launch) {
  const Kernel &kernel = loaded.kernel;
  if (launch.blocks == 0 || launch.blocks > INT32_MAX || launch.threads == 0 ||
      launch.threads > kernel.maxThreads ||
      (kernel.requiredThreads && launch.threads != kernel.requiredThreads))
    fail(Result::InvalidValue, "kernel {} cannot have {} blocks of {} threads",
         kernel.name, launch.blocks, launch.threads);
  if (launch.dynamicSharedBytes > loaded.maxDynamicSharedBytes)
    fail(Result::InvalidValue,
         "kernel {} is given {} bytes of dynamic shared memory, but its "
         "attribute allows {}",
         kernel.name, launch.dynamicSharedBytes, loaded.maxDynamicSharedBytes);
}

// The values of CUfunction_attribute.
enum {
  MaxThreads = 0,
  StaticSharedBytes = 1,
  LocalBytes = 3,
  Registers = 4,
  MaxDynamicSharedBytes = 8,
  SharedMemoryCarveout = 9,
};

} // namespace

STANDIN_API cuModuleLoadDataEx(Module **module, const char *text,
                               unsigned optionCount, const int *options,
                               void **values) {
  constexpr int errorLogOption = 5, errorLogSizeOption = 6;
  char *log = nullptr;
  unsigned logSize = 0;
  for (unsigned i = 0; i < optionCount; ++i)
    if (options[i] == errorLogOption)
      log = static_cast<char *>(values[i]);
    else if (options[i] == errorLogSizeOption)
      logSize = reinterpret_cast<uintptr_t>(values[i]);
  return callInContext(__func__, [&](Driver &driver) {
    try {
      *module = load(driver, text);
    } catch (const Fault &fault) {
      if (log)
        std::snprintf(log, logSize, "%s", fault.message.c_str());
      throw;
    }
  });
}

STANDIN_API cuModuleLoadData(Module **module, const char *text) {
  return cuModuleLoadDataEx(module, text, 0, nullptr, nullptr);
}

STANDIN_API cuModuleUnload(Module *module) {
  return callInContext(__func__, [&](Driver &driver) {
    driver.synchronize();
    for (LoadedKernel *kernel : driver.modules.at(module)->kernels)
      driver.kernels.remove(kernel);
    for (uint64_t variable : module->variables)
      driver.memory.free(variable);
    driver.modules.remove(module);
  });
}

STANDIN_API cuModuleGetFunction(LoadedKernel **function, Module *module,
                                const char *name) {
  return callInContext(__func__, [&](Driver &driver) {
    for (LoadedKernel *loaded : driver.modules.at(module)->kernels)
      if (loaded->kernel.name == name) {
        *function = loaded;
        return;
      }
    throw Fault{Result::NotFound};
  });
}

STANDIN_API cuFuncSetAttribute(LoadedKernel *function, int attribute,
                               int value) {
  return callInContext(__func__, [&](Driver &driver) {
    LoadedKernel &loaded = *driver.kernels.at(function);
    if (attribute == SharedMemoryCarveout)
      return;
    if (attribute != MaxDynamicSharedBytes)
      fail(Result::InvalidValue, "the attribute {} cannot be set", attribute);
    if (value < 0 || value + int64_t(loaded.kernel.staticSharedBytes) >
                         driver.settings.maxSharedBytes())
      fail(Result::InvalidValue,
           "the card has no room for {} bytes of dynamic shared memory", value);
    loaded.maxDynamicSharedBytes = value;
  });
}

STANDIN_API cuFuncGetAttribute(int *value, int attribute,
                               LoadedKernel *function) {
  return callInContext(__func__, [&](Driver &driver) {
    const LoadedKernel &loaded = *driver.kernels.at(function);
    if (attribute == MaxThreads)
      *value = loaded.kernel.maxThreads;
    else if (attribute == StaticSharedBytes)
      *value = loaded.kernel.staticSharedBytes;
    else if (attribute == LocalBytes)
      *value = loaded.kernel.localBytes;
    else if (attribute == Registers)
      *value = 0; // Only ptxas knows.
    else if (attribute == MaxDynamicSharedBytes)
      *value = loaded.maxDynamicSharedBytes;
    else
      fail(Result::NotSupported, "the attribute {} is not simulated",
           attribute);
  });
}

STANDIN_API cuLaunchKernel(LoadedKernel *function, unsigned blocks,
                           unsigned blocksY, unsigned blocksZ, unsigned threads,
                           unsigned threadsY, unsigned threadsZ,
                           unsigned sharedBytes, Stream *handle,
                           void **arguments, void **extra) {
  return callInContext(__func__, [&](Driver &driver) {
    std::shared_ptr<LoadedKernel> loaded = driver.kernels.at(function);
    if (blocksY != 1 || blocksZ != 1 || threadsY != 1 || threadsZ != 1 || extra)
      fail(Result::NotSupported,
           "only launches along x, with an array of arguments, are simulated");
    Launch launch = {blocks, threads, sharedBytes,
                     driver.contexts[loaded->device].peers |
                         uint64_t(1) << loaded->device};
    check(*loaded, launch);
    for (unsigned bytes : loaded->kernel.parameterBytes)
      std::memcpy(&launch.arguments.emplace_back(), *arguments++, bytes);
    Stream &stream = driver.streamFor(handle);
    if (stream.device != loaded->device)
      fail(Result::InvalidHandle,
           "the kernel and the stream are of different contexts");
    if (driver.settings.log)
      logLaunch(driver.settings.log, *loaded, launch);
    stream.add([&driver, loaded, launch] {
      Context &context = driver.contexts[loaded->device];
      if (context.failure != Result::Success)
        throw Fault{context.failure};
      try {
        run(loaded->kernel, launch, driver.memory);
      } catch (const Fault &fault) {
        context.failure = fault.result;
        throw;
      }
    });
  });
}

} // namespace standin
