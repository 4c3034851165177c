#pragma once

#include <filesystem>
#include <string>

// What it takes for files to outlast a power cut. Every failure throws an Error that names the path.
namespace dpdemo {

// What an errno means, with the way out if it is a full disk.
std::string disk_trouble(int error);
// For every write that fails. The place is the user's to change or to clear, so it is a Failure::input.
[[noreturn]] void fail_to_write(const std::filesystem::path& path, int error);
// From now on a write past `ulimit -f` fails like any other. By default it would end the process.
void report_oversized_files();

// Returns once a file's bytes, or a folder's names, are on the disk.
void sync_to_disk(const std::filesystem::path& path);

// Whatever happens, `to` is afterwards either as it was or all of `from`. A rename stays in one folder.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);
void copy_durably(const std::filesystem::path& from, const std::filesystem::path& to);

// For the commands that we suggest: a text as one word of a shell, and a path that cannot be taken for a
// flag.
std::string shell_word(const std::string& text);
std::string path_word(const std::filesystem::path& path);

// A file that dpdemo wrote itself, byte for byte.
std::string read_whole_file(const std::filesystem::path& path);

// Removes a file or a folder when it goes out of scope, unless that has been renamed by then.
class Temporary {
 public:
  // Removes what an earlier process may have left under this name.
  explicit Temporary(std::filesystem::path path);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace dpdemo
