#include "compiler/artifact/SharedLibrary.h"

#include "abi/kernel_abi.h"
#include "compiler/artifact/AclnnHeaders.h"
#include "compiler/artifact/Header.h"
#include "compiler/artifact/KernelModule.h"
#include "compiler/support/Subprocess.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>
#include <filesystem>

using namespace llvm;

namespace mc2 {

char LinkerError::ID;

StringRef getLibraryName(StringRef fileName) {
  StringRef name = sys::path::stem(fileName);
  return name.size() > 3 && name.starts_with("lib") ? name.drop_front(3) : name;
}

static std::string toIdentifier(StringRef name) {
  std::string identifier = name.empty() || isDigit(name.front()) ? "ops_" : "";
  for (char c : name)
    identifier += isAlnum(c) ? c : '_';
  return identifier;
}

Error readManifest(StringRef bytes, Manifest &manifest) {
  auto file = object::ObjectFile::createObjectFile(MemoryBufferRef(bytes, ""));
  if (!file)
    return file.takeError();
  for (const object::SectionRef &section : (*file)->sections()) {
    if (expectedToOptional(section.getName()) != manifestSection)
      continue;
    Expected<StringRef> text = section.getContents();
    return text ? manifest.merge(*text) : text.takeError();
  }
  return createStringError(
      "it has no manifest, so ops-compile -c did not make it");
}

Architecture readArchitecture(StringRef bytes) {
  auto file = expectedToOptional(
      object::ObjectFile::createObjectFile(MemoryBufferRef(bytes, "")));
  if (!file)
    return hostArchitecture;
  return (*file)->getArch() == Triple::aarch64 ? Architecture::AArch64
                                               : Architecture::X86;
}

/// The object that defines the library's mc2_library.
static Expected<std::string> emitIndex(const HostCompiler &host,
                                       const Manifest &manifest,
                                       StringRef symbol) {
  LLVMContext context;
  std::unique_ptr<Module> module = host.createModule(context);
  IRBuilder<> b(context);
  auto text = [&](StringRef value) {
    return b.CreateGlobalString(value, "", 0, module.get());
  };
  auto define = [&](Constant *value, GlobalValue::LinkageTypes linkage,
                    StringRef name) {
    return new GlobalVariable(*module, value->getType(), /*isConstant=*/true,
                              linkage, value, name);
  };

  FunctionType *entryType =
      FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getPtrTy()}, false);
  SmallVector<Constant *> entries;
  for (const KernelInfo &kernel : manifest.getKernels())
    for (const std::string &name : kernel.entries) {
      Function *function = Function::Create(
          entryType, GlobalValue::ExternalLinkage, name, *module);
      function->setVisibility(GlobalValue::HiddenVisibility);
      entries.push_back(ConstantStruct::getAnon({text(name), function}));
    }
  auto *tableType = ArrayType::get(StructType::get(b.getPtrTy(), b.getPtrTy()),
                                   entries.size());
  Constant *library =
      ConstantStruct::getAnon({b.getInt64(MC2_KERNEL_ABI_VERSION),
                               text(manifest.print(/*indented=*/false)),
                               define(ConstantArray::get(tableType, entries),
                                      GlobalValue::PrivateLinkage, "entries"),
                               b.getInt64(entries.size())});
  GlobalVariable *exported =
      define(library, GlobalValue::ExternalLinkage, MC2_LIBRARY_SYMBOL);
  if (symbol != MC2_LIBRARY_SYMBOL)
    GlobalAlias::create(symbol, exported);
  return host.emit(*module, HostCompiler::Format::Object);
}

/// The C and maths libraries, for memcpy and fmaf. Taking those of this process
/// spares users a C toolchain.
static SmallVector<std::string> findSystemLibraries() {
  SmallVector<std::string> paths;
  for (const char *function : {"fmaf", "memcpy"})
    if (Dl_info info; dladdr(dlsym(RTLD_DEFAULT, function), &info) != 0)
      paths.push_back(std::filesystem::absolute(info.dli_fname));
  return paths;
}

static Expected<std::string> runLinker(ArrayRef<StringRef> objects,
                                       StringRef soname,
                                       Architecture architecture) {
  // One archive takes one descriptor, however many objects there are.
  std::vector<NewArchiveMember> members;
  for (StringRef bytes : objects)
    members.emplace_back(MemoryBufferRef(bytes, "kernels.o"));
  auto archive = writeArchiveToBuffer(members, SymtabWritingMode::NoSymtab,
                                      object::Archive::K_GNU,
                                      /*Deterministic=*/true, /*Thin=*/false);
  if (!archive)
    return archive.takeError();
  Expected<MemoryFile> input = MemoryFile::create((*archive)->getBuffer());
  if (!input)
    return input.takeError();
  std::vector<std::string> command{findLlvmProgram("ld.lld"),
                                   "-shared",
                                   "--as-needed",
                                   "-z",
                                   "noexecstack",
                                   ("--soname=" + soname).str(),
                                   "-o",
                                   "-",
                                   "--whole-archive",
                                   input->path()};
  // For another architecture, the program that loads the library has memcpy.
  if (architecture == hostArchitecture) {
    command.emplace_back("--no-undefined");
    append_range(command, findSystemLibraries());
  }
  // Before it writes to "-", lld deletes any file of that name in its folder.
  Expected<ProgramOutcome> outcome = runProgram(command, {&*input}, "/proc");
  if (!outcome)
    return outcome.takeError();
  if (!outcome->hasSucceeded)
    return createStringError(StringRef(outcome->messages).rtrim());
  return std::move(outcome->output);
}

Expected<SharedLibrary> linkSharedLibrary(const HostCompiler &host,
                                          ArrayRef<ObjectFile> objects,
                                          StringRef fileName) {
  Manifest manifest;
  SmallVector<StringRef> contents;
  for (const ObjectFile &object : objects) {
    if (Error error = readManifest(object.bytes, manifest))
      return createFileError(object.name, std::move(error));
    if (readArchitecture(object.bytes) != host.getArchitecture())
      return createStringError("'" + object.name +
                               "' is for another architecture than the rest");
    contents.push_back(object.bytes);
  }
  std::string name = toIdentifier(getLibraryName(fileName));
  Expected<std::string> index =
      emitIndex(host, manifest, getLibrarySymbol(name));
  if (!index)
    return index.takeError();
  contents.push_back(*index);
  Expected<std::string> bytes =
      runLinker(contents, fileName, host.getArchitecture());
  if (!bytes)
    return make_error<LinkerError>("cannot link '" + fileName +
                                       "': " + toString(bytes.takeError()),
                                   inconvertibleErrorCode());
  return SharedLibrary{
      std::move(*bytes), printHeader(name, manifest),
      manifest.print(/*indented=*/true),
      printAclnnHeaders(name, (getLibraryName(fileName) + ".h").str(),
                        manifest)};
}

} // namespace mc2
