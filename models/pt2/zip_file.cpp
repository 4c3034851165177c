// Opens an archive's zip. archive.cpp reads what is in it.
#include <zip.h>

#include <memory>

#include "core/error.h"
#include "core/units.h"
#include "models/pt2/archive.h"

namespace dpdemo::pt2 {
namespace {

class ZipFile {
 public:
  explicit ZipFile(const std::filesystem::path& path) : file_(path.string()) {
    if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
      fail(Failure::input, "--model: there is no file '{}'. torch.export.save writes one.", file_);
    int error = 0;
    zip_.reset(zip_open(path.c_str(), ZIP_RDONLY, &error));
    if (error == ZIP_ER_OPEN) fail(Failure::input, "cannot read '{}'. Check its permissions.", file_);
    const char* first = zip_ ? zip_get_name(zip_.get(), 0, 0) : nullptr;
    if (first == nullptr) {
      fail(Failure::input,
           "'{}' is not a whole zip file, as torch.export.save writes. Copy or export it again.", file_);
    }
    top_ = first;
    top_.erase(top_.find('/') + 1);
  }

  bool has(const std::string& path) const {
    return zip_name_locate(zip_.get(), (top_ + path).c_str(), 0) >= 0;
  }

  std::string read(const std::string& path, int64_t limit) const {
    const std::string name = top_ + path;
    zip_stat_t status;
    if (zip_stat(zip_.get(), name.c_str(), 0, &status) != 0) refuse(path, zip_strerror(zip_.get()));
    if (status.size > static_cast<zip_uint64_t>(limit))
      refuse(path, fmt::format("it is larger than the limit of {}", format_bytes(limit)));
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(zip_fopen(zip_.get(), name.c_str(), 0),
                                                                   zip_fclose);
    if (!entry) refuse(path, zip_strerror(zip_.get()));
    std::string bytes(status.size, '\0');
    char more = 0;  // libzip compares the checksum when it meets the end
    if (zip_fread(entry.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
        zip_fread(entry.get(), &more, 1) != 0)
      refuse(path, zip_file_strerror(entry.get()));
    return bytes;
  }

 private:
  [[noreturn]] void refuse(const std::string& path, const std::string& why) const {
    fail(Failure::input, "cannot read {} in '{}': {}. Copy or export it again.", path, file_, why);
  }

  std::string file_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
  std::string top_;  // PyTorch puts everything in a folder with the file's first name
};

}  // namespace

ReadEntry open_archive(const std::filesystem::path& path) {
  const ZipFile zip(path);
  if (!zip.has("data/weights/model_weights_config.json")) {
    if (zip.has("models/model.json") || zip.has("serialized_exported_program.json")) {
      fail(Failure::input,
           "'{}' keeps its weights in a pickle, which can run code, and so is not read. PyTorch did that "
           "before version 2.9. Export the network with 2.9 or newer.",
           path.string());
    }
    fail(Failure::input,
         "'{}' holds no exported network. Write one with torch.export.save(torch.export.export(model, "
         "(example,)), \"model.pt2\"), and not with torch.save or torch.jit.save.",
         path.string());
  }
  // The file is opened for each read, as forked ranks would share an open one's position.
  return [whole = std::filesystem::absolute(path)](const std::string& entry, int64_t limit) {
    return ZipFile(whole).read(entry, limit);
  };
}

}  // namespace dpdemo::pt2
