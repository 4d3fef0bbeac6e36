// Links kernel objects into a library that the runtime loads.
#ifndef MC2_COMPILER_ARTIFACT_SHAREDLIBRARY_H
#define MC2_COMPILER_ARTIFACT_SHAREDLIBRARY_H

#include "compiler/artifact/HostCompiler.h"
#include "compiler/artifact/Manifest.h"

#include <map>

namespace mc2 {

struct ObjectFile {
  /// For messages.
  std::string name;
  std::string bytes;
};

struct SharedLibrary {
  std::string bytes, header, manifest;
  /// By file name.
  std::map<std::string, std::string> aclnnHeaders;
};

/// The objects were fit to be linked, but the system has failed.
struct LinkerError : llvm::ErrorInfo<LinkerError, llvm::StringError> {
  using ErrorInfo::ErrorInfo;
  static char ID; // NOLINT(readability-identifier-naming): LLVM's name.
};

/// Adds the kernels of an object, given as its bytes.
llvm::Error readManifest(llvm::StringRef bytes, Manifest &manifest);

/// The library that is to be saved as `fileName`. It needs only the C library:
/// kernels reach the runtime through their context.
llvm::Expected<SharedLibrary>
linkSharedLibrary(const HostCompiler &host, llvm::ArrayRef<ObjectFile> objects,
                  llvm::StringRef fileName);

/// "my-ops" for "libmy-ops.so".
llvm::StringRef getLibraryName(llvm::StringRef fileName);

/// That of this machine, if `bytes` are no object.
Architecture readArchitecture(llvm::StringRef bytes);

} // namespace mc2

#endif // MC2_COMPILER_ARTIFACT_SHAREDLIBRARY_H
