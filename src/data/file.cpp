#include "data/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "core/disk.h"
#include "core/error.h"
#include "core/pulse.h"

namespace dpdemo {

File::File(std::filesystem::path path, Mode mode) : path_(std::move(path)) {
  // Checked first, because opening a pipe can wait for ever.
  std::error_code ignored;
  const auto status = std::filesystem::status(path_, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
    fail(Failure::input, "'{}' is {}, where a file is needed.", path_.string(),
         std::filesystem::is_directory(status) ? "a folder" : "a pipe or a device");
  }
  const int access = mode == Mode::read ? O_RDONLY : O_RDWR;
  descriptor_ =
      ::open(path_.c_str(), access | O_CLOEXEC | (mode == Mode::create ? O_CREAT | O_TRUNC : 0), 0666);
  if (descriptor_ < 0) {
    const std::string trouble = disk_trouble(errno);
    fail(Failure::input, "cannot {} '{}': {}", mode == Mode::create ? "create" : "open", path_.string(),
         trouble);
  }
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);  // a writer that cares about the result has called close()
}

int64_t File::size() const {
  struct stat status {};
  expect(::fstat(descriptor_, &status) == 0, "an open file has a size");
  return status.st_size;
}

void File::read(int64_t offset, std::span<std::byte> to) const {
  note_progress();  // every reader comes through here, so a long scan is not taken for a stall
  while (!to.empty()) {
    const ssize_t count = ::pread(descriptor_, to.data(), to.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      const char* reason = count == 0 ? "it has become shorter since it was opened" : std::strerror(errno);
      fail(Failure::input, "cannot read '{}': {}.", path_.string(), reason);
    }
    offset += count;
    to = to.subspan(count);
  }
}

void File::write(int64_t offset, std::span<const std::byte> from) {
  while (!from.empty()) {
    const ssize_t count = ::pwrite(descriptor_, from.data(), from.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_to_write(path_, errno);
    offset += count;
    from = from.subspan(count);
  }
}

void File::resize(int64_t bytes) {
  if (::ftruncate(descriptor_, bytes) != 0) fail_to_write(path_, errno);
}

void File::close() {
  if (::fsync(descriptor_) != 0 || ::close(std::exchange(descriptor_, -1)) != 0) fail_to_write(path_, errno);
}

std::optional<std::string_view> mistaken_download(std::string_view start) {
  if (start.starts_with("version https")) {
    return "a Git LFS pointer. Run `git lfs pull` in its repository to get the real file.";
  }
  const size_t first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");  // blanks and a byte-order mark
  if (first != std::string_view::npos && start[first] == '<') {
    return "a web page. Download the file itself, and not the page that links to it.";
  }
  return std::nullopt;
}

}  // namespace dpdemo
