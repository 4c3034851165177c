#include "data/file_tree.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/pulse.h"
#include "core/text.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

class DiskTree final : public FileTree {
 public:
  explicit DiskTree(const fs::path& folder) : FileTree(folder) {
    std::vector<Entry> files;
    std::vector<fs::path> above;
    list("", above, files);
    set_files(std::move(files));
  }

  DiskTree(const fs::path& folder, Entry only) : FileTree(folder) { set_files({std::move(only)}); }

  std::unique_ptr<Input> open(const Entry& file) const override { return open_input(name(file)); }
  bool on_disk() const override { return true; }

 private:
  // Follows links, except back to a folder that it is already in.
  void list(const std::string& prefix, std::vector<fs::path>& above, std::vector<Entry>& files) {
    const fs::path folder = root() / prefix;
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (std::ranges::count(above, real) > 0) return;
    above.push_back(real);
    const size_t listed = files.size();
    for (fs::directory_iterator item(folder, error), end; !error && item != end; item.increment(error)) {
      const std::string name = item->path().filename().string();
      note_progress();
      if (is_stray(name)) continue;
      std::error_code unreadable;
      if (item->is_directory(unreadable)) {
        list(prefix + name + '/', above, files);
      } else {
        // A broken link is listed too, so that it is reported if its name is an image's.
        const auto bytes = static_cast<int64_t>(item->file_size(unreadable));
        files.push_back({prefix + name, unreadable ? 0 : bytes});
      }
    }
    if (error) {
      fail(Failure::input, "cannot list '{}': {}. Make it readable, or move it out of the data.",
           folder.string(), error.message());
    }
    if (files.size() == listed && !prefix.empty()) add_folder(prefix);
    above.pop_back();
  }
};

}  // namespace

std::string_view FileTree::Entry::folder() const {
  return std::string_view(path).substr(0, path.rfind('/') + 1);
}

std::string FileTree::Entry::file_name() const { return lower_case(path.substr(folder().size())); }

const FileTree::Entry* FileTree::find(const std::vector<std::string>& file_names) const {
  std::vector<const Entry*> found;
  for (const Entry& file : files_) {
    if (std::ranges::count(file_names, file.file_name()) > 0) found.push_back(&file);
  }
  const auto rank = [&](const Entry* file) {
    return std::pair(std::ranges::find(file_names, file->file_name()), std::ranges::count(file->path, '/'));
  };
  std::ranges::stable_sort(found, {}, rank);
  if (found.size() > 1 && rank(found[0]) == rank(found[1])) {
    fail(Failure::input, "found both '{}' and '{}'. Give --data the folder of the one that you mean.",
         name(*found[0]), name(*found[1]));
  }
  return found.empty() ? nullptr : found[0];
}

bool FileTree::is_stray(std::string_view path) {
  static constexpr std::array<std::string_view, 8> names{
      "__macosx", "__pycache__",  "thumbs.db",  "desktop.ini",
      "@eadir",   "$recycle.bin", "lost+found", "system volume information"};
  return std::ranges::any_of(split(path, '/'), [](const std::string& part) {
    return part.starts_with('.') || std::ranges::count(names, lower_case(part)) > 0;
  });
}

void FileTree::set_files(std::vector<Entry> files) {
  files_ = std::move(files);
  std::ranges::sort(files_, {}, &Entry::path);
}

std::shared_ptr<FileTree> open_folder(const fs::path& folder) { return std::make_shared<DiskTree>(folder); }

std::shared_ptr<const FileTree> open_lone_file(const fs::path& file) {
  return std::make_shared<DiskTree>(file.parent_path(),
                                    FileTree::Entry{file.filename().string(), open_input(file)->size()});
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string composed(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char letter) { return letter < 128; })) return text;
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> result(
      utf8proc_NFC(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return result ? reinterpret_cast<const char*>(result.get()) : text;
}

}  // namespace dpdemo
