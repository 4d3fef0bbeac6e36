#include "tools/common/Npz.h"

#include "runtime/support/Error.h"
#include "tools/common/Npy.h"
#include "tools/common/TensorNames.h"

#include <zip.h>

namespace mc2::harness {

using namespace runtime;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

static Archive openArchive(const std::string &path,
                           std::span<const std::byte> file) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t *source =
      zip_source_buffer_create(file.data(), file.size(), /*freep=*/0, &error);
  if (zip_t *archive =
          source ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr)
    return {archive, zip_discard};
  zip_source_free(source);
  std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  reject("'{}' is a zip archive that is cut off or damaged: {}", path, cause);
}

static Mapping unpack(const std::string &subject, zip_t *archive,
                      zip_uint64_t index, size_t archiveBytes) {
  zip_stat_t facts;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
      zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member || zip_stat_index(archive, index, 0, &facts) != 0)
    reject("cannot unpack '{}': {}", subject, zip_strerror(archive));
  if (facts.comp_method != ZIP_CM_STORE && facts.comp_method != ZIP_CM_DEFLATE)
    reject(
        "'{}' is compressed by method {}, but must be stored or deflated, as "
        "NumPy does it",
        subject, facts.comp_method);
  // The format of deflate allows no higher ratio.
  constexpr size_t maxRatio = 1032;
  if (facts.size / maxRatio > archiveBytes)
    reject("'{}' is damaged: it claims {} bytes, but the archive has only {}",
           subject, facts.size, archiveBytes);

  // Reading one byte more reaches the end, where libzip checks the CRC.
  auto size = static_cast<int64_t>(facts.size);
  Mapping memory = Mapping::sparse(size);
  char beyond = 0;
  if (zip_fread(member.get(), memory.data(), size) != size ||
      zip_fread(member.get(), &beyond, 1) != 0)
    reject("'{}' is damaged: {}", subject,
           zip_error_code_zip(zip_file_get_error(member.get())) == ZIP_ER_OK
               ? "its size is not the one that the archive lists"
               : zip_file_strerror(member.get()));
  return memory;
}

StoredTensor parseNpz(const std::string &path, std::span<const std::byte> file,
                      const std::string &name) {
  Archive archive = openArchive(path, file);
  std::vector<std::string> names;
  std::vector<zip_uint64_t> indices;
  for (int64_t index = 0, count = zip_get_num_entries(archive.get(), 0);
       index < count; ++index) {
    const char *given = zip_get_name(archive.get(), index, 0);
    std::string_view member = given ? given : "";
    if (member.ends_with("/data.pkl"))
      reject("'{}' is in PyTorch's pickle format; save its tensors as "
             "safetensors, .npz or .npy",
             path);
    if (member.ends_with(".npy")) {
      names.emplace_back(member.substr(0, member.size() - 4));
      indices.push_back(index);
    }
  }
  size_t chosen = chooseTensor(path, names, name);
  std::string subject = fmt::format("{}:{}", path, names[chosen]);
  auto memory = std::make_shared<Mapping>(
      unpack(subject, archive.get(), indices[chosen], file.size()));
  std::string_view text(reinterpret_cast<const char *>(memory->data()),
                        memory->size());
  if (!text.starts_with(npyMagic))
    reject("'{}' is not in the .npy format", subject);
  StoredTensor tensor = parseNpy(subject, std::as_bytes(std::span(text)));
  tensor.file = memory;
  return tensor;
}

} // namespace mc2::harness
