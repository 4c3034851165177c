#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/input.h"

namespace dpdemo {

// The files below a folder or inside a zip, so that each format's reader serves both. Hidden files and
// those that operating systems leave behind are not listed.
class FileTree {
 public:
  struct Entry {
    std::string path;  // from the root, such as "train/cat/1.jpg"
    int64_t bytes = 0;
    uint64_t zip_index = 0;

    std::string_view folder() const;  // "train/cat/"
    std::string file_name() const;    // in lower case
  };

  virtual ~FileTree() = default;

  const std::filesystem::path& root() const { return root_; }
  // Sorted by path, so that nothing depends on the order in which a disk lists them.
  const std::vector<Entry>& files() const { return files_; }
  // Those that may hold no file, and would otherwise go unseen, as in "train/cat/".
  const std::vector<std::string>& folders() const { return folders_; }
  std::string name(const Entry& file) const { return name(file.path); }
  std::string name(std::string_view path) const { return (root_ / path).string(); }
  // Pointers to entries do not last through it.
  void remove_if(const std::function<bool(const Entry&)>& unwanted) { std::erase_if(files_, unwanted); }
  // The file nearest the root that has the first of these lower-case names to occur, or null. Fails if it is
  // in two folders, which would be two data sets.
  const Entry* find(const std::vector<std::string>& file_names) const;
  // Any thread may call it, in this process or in one forked from it.
  virtual std::unique_ptr<Input> open(const Entry& file) const = 0;
  // Whether an entry's name is a path that the operating system can open.
  virtual bool on_disk() const = 0;

 protected:
  explicit FileTree(std::filesystem::path root) : root_(std::move(root)) {}
  static bool is_stray(std::string_view path);
  void set_files(std::vector<Entry> files);
  void add_folder(std::string path) { folders_.push_back(std::move(path)); }

 private:
  std::filesystem::path root_;
  std::vector<Entry> files_;
  std::vector<std::string> folders_;
};

std::shared_ptr<FileTree> open_folder(const std::filesystem::path& folder);
std::shared_ptr<FileTree> open_zip(const std::filesystem::path& file);
// A tree of that one file.
std::shared_ptr<const FileTree> open_lone_file(const std::filesystem::path& file);

std::string lower_case(std::string_view text);
// Unicode can write an accent in its letter or after it, and macOS does the latter. This does the former, and
// leaves text that is not UTF-8 as it is.
std::string composed(const std::string& text);

}  // namespace dpdemo
