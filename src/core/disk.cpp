#include "core/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

#include "core/error.h"
#include "core/pulse.h"

namespace dpdemo {

namespace fs = std::filesystem;

std::string disk_trouble(int error) {
  const char* way_out = "";
  if (error == ENOSPC) way_out = " Make free space on its disk, or write to another one.";
  if (error == EDQUOT) way_out = " Make free space within your quota, or write to another disk.";
  if (error == EFBIG)
    way_out = " Raise the limit on the size of files (ulimit -f), or write to another disk.";
  return fmt::format("{}.{}", std::strerror(error), way_out);
}

void fail_to_write(const fs::path& path, int error) {
  fail(Failure::input, "cannot write '{}': {}", path.string(), disk_trouble(error));
}

void report_oversized_files() { expect(std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR, "SIGXFSZ can be ignored"); }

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

void copy_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  const Temporary copy(to.string() + ".partial");
  std::error_code error;
  std::filesystem::copy_file(from, copy.path(), error);
  if (error) fail_to_write(to, error.value());
  rename_durably(copy.path(), to);
}

std::string shell_word(const std::string& text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("/._-+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return text;
  std::string quoted = "'";
  for (char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string path_word(const fs::path& path) {
  return shell_word((path.string().starts_with('-') ? "." / path : path).string());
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
