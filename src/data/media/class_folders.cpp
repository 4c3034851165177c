#include "data/media/class_folders.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/error.h"
#include "data/summary.h"

namespace dpdemo {
namespace {

using Files = std::vector<const FileTree::Entry*>;

constexpr std::array<std::string_view, 2> training_names{"train", "training"};
constexpr std::array<std::string_view, 5> test_names{"val", "valid", "validation", "test", "testing"};

// A folder's files, sorted by the subfolder that they lie in or below.
struct Folder {
  std::string path;  // "" or "train/"
  Files loose;
  std::map<std::string, Files> subfolders;

  Folder(std::string prefix, const Files& files) : path(std::move(prefix)) {
    for (const FileTree::Entry* file : files) {
      const size_t end = file->path.find('/', path.size());
      (end == std::string::npos ? loose : subfolders[file->path.substr(path.size(), end - path.size())])
          .push_back(file);
    }
  }

  Folder enter(const std::string& name) const { return {path + name + '/', subfolders.at(name)}; }
  // True of a part such as train/, and not of a class, even one of railway trains.
  bool holds_folders() const {
    size_t nested = 0;
    for (const auto& [name, files] : subfolders) nested += files.size();
    return nested > loose.size();
  }
};

// Archives wrap their content in a folder, and unpacking them often adds another.
Folder unwrapped(Folder folder) {
  while (folder.subfolders.size() == 1) {
    Folder inner = folder.enter(folder.subfolders.begin()->first);
    if (!inner.holds_folders()) break;
    folder = std::move(inner);
  }
  return folder;
}

// "Train" and "seg_train" are both named "train".
bool is_named(const std::string& folder, std::string_view name) {
  const std::string lower = lower_case(folder);
  return lower.substr(lower.find_last_of("_- ") + 1) == name;
}

// The subfolders that have one of the names, in the names' order, and that hold class folders.
std::vector<Folder> find_parts(const Folder& top, std::span<const std::string_view> names) {
  std::vector<Folder> parts;
  for (const std::string_view name : names) {
    for (const auto& [subfolder, files] : top.subfolders) {
      if (!is_named(subfolder, name)) continue;
      if (Folder part = top.enter(subfolder); part.holds_folders())
        parts.push_back(unwrapped(std::move(part)));
    }
  }
  return parts;
}

bool is_part_name(const std::string& folder) {
  const std::string lower = lower_case(folder);
  return std::ranges::count(training_names, lower) + std::ranges::count(test_names, lower) > 0;
}

class Sorter {
 public:
  Sorter(const FileTree& tree, const DataRequest& request) : tree_(tree), request_(request) {}

  ClassFolders sort(const Files& files) {
    const Folder top = unwrapped({"", files});
    const std::vector<Folder> training = find_parts(top, training_names);
    const std::vector<Folder> tests = find_parts(top, test_names);
    if (!training.empty()) {
      take_training(training[0]);
      for (const Folder& test : tests) {
        if (result_.test.empty()) take_test(test);
      }
    } else if (request_.evaluate_only && !tests.empty()) {
      take_training(tests[0]);  // for its classes
      result_.test.swap(result_.train);
    } else {
      take_training(top);
    }
    note_unused(files);
    return std::move(result_);
  }

 private:
  std::string name_of(const Folder& folder) const { return (tree_.root() / folder.path).string(); }

  void take_training(const Folder& folder) {
    for (const auto& [name, files] : folder.subfolders) {
      for (const FileTree::Entry* file : files)
        result_.train.push_back({file, static_cast<int32_t>(result_.classes.size())});
      result_.classes.push_back(name);
    }
    if (result_.classes.size() < (request_.evaluate_only ? 1 : 2) ||
        std::ranges::all_of(result_.classes, is_part_name)) {
      fail(Failure::input,
           "'{}' does not have a folder for each class. A classifier needs at least two, as in cat/1.jpg and "
           "dog/1.jpg, or train/cat/1.jpg and val/cat/2.jpg.",
           name_of(folder));
    }
  }

  void take_test(const Folder& folder) {
    const auto is_class = [&](const auto& subfolder) {
      return std::ranges::binary_search(result_.classes, subfolder.first);
    };
    // Competitions keep their test images without labels, in a folder such as test/images/.
    if (folder.subfolders.size() == 1 && !is_class(*folder.subfolders.begin())) return;
    for (const auto& subfolder : folder.subfolders) {
      if (!is_class(subfolder)) {
        fail(Failure::input,
             "'{}{}' is a class that the training part does not have. Rename it, or move it out.",
             name_of(folder), subfolder.first);
      }
      const auto label = std::ranges::lower_bound(result_.classes, subfolder.first) - result_.classes.begin();
      for (const FileTree::Entry* file : subfolder.second)
        result_.test.push_back({file, static_cast<int32_t>(label)});
    }
    result_.notes.push_back(fmt::format("The test set is '{}'.", name_of(folder)));
  }

  void note_unused(const Files& files) {
    std::vector<bool> used(tree_.files().size());
    for (const auto* part : {&result_.train, &result_.test}) {
      for (const LabelledFile& item : *part) used[item.file - tree_.files().data()] = true;
    }
    const auto is_unused = [&](const FileTree::Entry* file) { return !used[file - tree_.files().data()]; };
    if (const auto first = std::ranges::find_if(files, is_unused); first != files.end()) {
      result_.notes.push_back(fmt::format("Left out {} outside the class folders in use, such as '{}'.",
                                          counted(std::ranges::count_if(files, is_unused), "file"),
                                          tree_.name(**first)));
    }
  }

  const FileTree& tree_;
  const DataRequest& request_;
  ClassFolders result_;
};

}  // namespace

ClassFolders sort_into_classes(const FileTree& tree, const Files& files, const DataRequest& request) {
  if (request.needs_labels) return Sorter(tree, request).sort(files);
  ClassFolders all{.classes = numbered_classes(1)};
  for (const FileTree::Entry* file : files) all.train.push_back({file});
  return all;
}

}  // namespace dpdemo
