#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

namespace dpdemo {

// A regular file, read and written at given offsets. Every failure throws an Error that names it.
class File {
 public:
  enum class Mode { read, update, create };

  File(std::filesystem::path path, Mode mode);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const;

  void read(int64_t offset, std::span<std::byte> to) const;
  void write(int64_t offset, std::span<const std::byte> from);
  void resize(int64_t bytes);
  // Returns once what was written is on the disk. Some file systems report a full disk only now.
  void close();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

// Tells from a file's first bytes whether it is one of the things that people download by mistake, and
// then says so, as in "a web page. Download ...".
std::optional<std::string_view> mistaken_download(std::string_view start);

}  // namespace dpdemo
