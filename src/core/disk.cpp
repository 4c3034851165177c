#include "core/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "core/error.h"
#include "core/pulse.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, int error) {
  fail(Failure::internal, "cannot write '{}': {}.", path.string(), std::strerror(error));
}

}  // namespace

void sync_to_disk(const fs::path& path) {
  note_progress();
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_write(path, errno);
  const int error = ::fsync(descriptor) == 0 ? 0 : errno;
  ::close(descriptor);                                            // nothing was written through it
  if (error != 0 && error != EINVAL) fail_to_write(path, error);  // some file systems cannot sync a folder
}

void rename_durably(const fs::path& from, const fs::path& to) {
  sync_to_disk(from);
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_to_write(to, errno);
  sync_to_disk(fs::absolute(to).parent_path());
}

std::string read_whole_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail(Failure::input, "cannot read '{}': {}.", path.string(), std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

Temporary::Temporary(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  fs::remove_all(path_, error);
  if (error) fail_to_write(path_, error.value());
}

Temporary::~Temporary() {
  std::error_code ignored;  // the next one of this name tries again
  fs::remove_all(path_, ignored);
}

}  // namespace dpdemo
