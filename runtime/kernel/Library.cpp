#include "runtime/kernel/Library.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Error.h"
#include "runtime/support/Process.h"

#include <algorithm>
#include <atomic>
#include <dlfcn.h>
#include <elf.h>
#include <filesystem>
#include <fmt/format.h>
#include <fstream>
#include <sys/stat.h>

namespace mc2::runtime {

/// dlopen dies of SIGBUS on a file that was cut off. The section headers come
/// last, so a file that has them is whole.
static void requireWholeFile(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    failWithErrno(fmt::format("open '{}'", path), MC2_INVALID_ARGUMENT);
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char *>(&header), sizeof header);
  if (!file || !std::equal(header.e_ident, header.e_ident + SELFMAG, ELFMAG))
    reject("'{}' is not a shared library", path);
  uint64_t needed =
      header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize;
  if (uint64_t size = std::filesystem::file_size(path); size < needed)
    reject("'{}' is cut off: it has {} bytes of {}", path, size, needed);
}

namespace {

/// Tells files apart, and the contents that one has had.
struct FileVersion {
  std::pair<dev_t, ino_t> file;
  std::tuple<off_t, time_t, long> contents;
  bool operator==(const FileVersion &) const = default;
};

} // namespace

static FileVersion versionOf(const std::string &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    failWithErrno(fmt::format("open '{}'", path), MC2_INVALID_ARGUMENT);
  return {{status.st_dev, status.st_ino},
          {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
}

/// For a name that it has seen, dlopen returns the old library without a look
/// at the file. So each call gets a path of its own, with a count in binary.
static std::string spellAnew(const std::string &path) {
  static std::atomic<uint64_t> count;
  // Given a bare name, dlopen would search the system's folders instead.
  std::filesystem::path absolute = std::filesystem::absolute(path);
  std::string spelling = absolute.parent_path().string() + "/";
  for (uint64_t bits = ++count; bits != 0; bits /= 2)
    spelling += bits % 2 ? "./" : ".//";
  return spelling + absolute.filename().string();
}

const Library &Library::open(const std::string &path) {
  // A loaded file keeps its inode, even once it has been deleted.
  static auto &opened = *new std::map<std::pair<dev_t, ino_t>,
                                      std::pair<FileVersion, const Library *>>;
  FileVersion version = versionOf(path);
  if (auto lock = lockProcessTables(); opened.contains(version.file)) {
    auto [loaded, library] = opened.at(version.file);
    if (loaded != version)
      reject(
          "'{}' was changed in place while this process had it loaded, which "
          "damages the loaded code; start again, and replace a library as "
          "ops-compile, mv and install do, not with cp",
          path);
    return *library;
  }

  requireWholeFile(path);
  void *handle = dlopen(spellAnew(path).c_str(), RTLD_NOW);
  if (!handle)
    reject("cannot load {}", dlerror());
  void *exported = dlsym(handle, MC2_LIBRARY_SYMBOL);
  if (!exported)
    reject("'{}' was not made by ops-compile: it lacks {}", path,
           MC2_LIBRARY_SYMBOL);
  const Library &library = of(*static_cast<const mc2_library *>(exported));
  // If the file was replaced just now, it is unknown which one we have.
  if (auto lock = lockProcessTables(); versionOf(path) == version)
    opened.try_emplace(version.file, version, &library);
  return library;
}

const Library &Library::of(const mc2_library &exported) {
  // Never destroyed: other threads may be in a call while the process exits.
  static auto &libraries = *new std::map<const mc2_library *, Library>;
  auto lock = lockProcessTables();
  auto found = libraries.find(&exported);
  if (found == libraries.end())
    found = libraries.emplace(&exported, Library(exported)).first;
  return found->second;
}

const std::vector<Kernel> &Library::kernelsOf(std::string_view op) const {
  if (auto found = kernels.find(op); found != kernels.end())
    return found->second;
  reject("unknown op '{}'; the library has {}", op, fmt::join(ops(), ", "));
}

const Kernel &Library::find(std::string_view op) const {
  return kernelsOf(op).front();
}

std::vector<std::string> Library::ops() const {
  std::vector<std::string> names;
  names.reserve(kernels.size());
  for (const auto &[name, own] : kernels)
    names.push_back(name);
  return names;
}

template <typename IsCandidate>
static const Kernel &choose(const std::vector<Kernel> &kernels, mc2_dtype type,
                            size_t index, IsCandidate isCandidate) {
  const Kernel &any = kernels.front();
  if (index >= any.parameters.size())
    return any;
  for (const Kernel &kernel : kernels)
    if (isCandidate(kernel) && kernel.parameters[index].type == type)
      return kernel;
  std::vector<std::string_view> types;
  for (const Kernel &kernel : kernels)
    if (isCandidate(kernel))
      if (std::string_view name = nameOf(kernel.parameters[index].type);
          std::ranges::count(types, name) == 0)
        types.push_back(name);
  reject("{}: {} is {}, but must be {}", any.op, any.parameters[index].name,
         nameOf(type), fmt::join(types, " or "));
}

const Kernel &Library::find(std::string_view op, mc2_dtype type,
                            size_t index) const {
  return choose(kernelsOf(op), type, index,
                [](const Kernel &) { return true; });
}

const Kernel &Library::findReturning(std::string_view op, mc2_dtype type,
                                     mc2_dtype resultType) const {
  const Kernel &first = find(op, type);
  size_t result = first.firstResult();
  if (result == first.parameters.size() ||
      first.parameters[result].type == resultType)
    return first;
  auto isCandidate = [&](const Kernel &kernel) {
    return kernel.parameters.front().type == type;
  };
  // The checks of a call name the first tensor that is wrong.
  if (std::ranges::count_if(kernelsOf(op), isCandidate) == 1)
    return first;
  return choose(kernelsOf(op), resultType, result, isCandidate);
}

bool Library::isLocal(std::string_view op) const {
  auto found = kernels.find(op);
  return found != kernels.end() && !found->second.front().communicates;
}

} // namespace mc2::runtime
