#include "data/media/class_folders.h"

#include <algorithm>
#include <map>

#include "core/disk.h"
#include "core/error.h"

namespace dpdemo {
namespace {

// A folder's files, sorted by the subfolder that they lie in or below.
struct Folder {
  std::string path;  // "" or "train/"
  Entries loose;
  std::map<std::string, Entries> subfolders;

  Folder(std::string prefix, const Entries& files) : path(std::move(prefix)) {
    for (const FileTree::Entry* file : files) {
      const size_t end = file->path.find('/', path.size());
      (end == std::string::npos ? loose : subfolders[file->path.substr(path.size(), end - path.size())])
          .push_back(file);
    }
  }

  Folder enter(const std::string& name) const { return {path + name + '/', subfolders.at(name)}; }
  size_t nested_files() const {
    size_t nested = 0;
    for (const auto& [name, files] : subfolders) nested += files.size();
    return nested;
  }
  // True of a part such as train/, and not of a class, even one of railway trains.
  bool holds_folders() const { return nested_files() > loose.size(); }

  // With only the subfolders whose names pass the test.
  template <class Test>
  Folder only(Test test) const {
    Folder kept = *this;
    std::erase_if(kept.subfolders, [&](const auto& subfolder) { return !test(subfolder.first); });
    return kept;
  }
  bool has_most_files_of(const Folder& whole) const { return 2 * nested_files() > whole.nested_files(); }

  template <class Test>
  size_t count_names(Test test) const {
    return std::ranges::count_if(subfolders, [&](const auto& subfolder) { return test(subfolder.first); });
  }
  template <class Test>
  bool all_names(Test test) const {
    return count_names(test) == subfolders.size();
  }
  std::string first_names() const {
    return fmt::format("'{}' and '{}'", subfolders.begin()->first, std::next(subfolders.begin())->first);
  }
};

bool is_part_name(const std::string& name) { return part_named(name) != Part::none; }

// Archives wrap their content in a folder, and unpacking them often adds another.
Folder unwrapped(Folder folder) {
  while (folder.subfolders.size() == 1) {
    Folder inner = folder.enter(folder.subfolders.begin()->first);
    if (!inner.holds_folders()) break;
    folder = std::move(inner);
  }
  return folder;
}

// The subfolders that are that part and hold class folders. Those with the plainest names come first.
std::vector<Folder> find_parts(const Folder& top, Part part) {
  // Among many other folders, a train_station is a class.
  const Folder named = top.only(is_part_name);
  const bool among_parts =
      top.subfolders.size() <= 2 * named.subfolders.size() + 1 || named.has_most_files_of(top);
  std::vector<Folder> parts;
  for (const bool plain : {true, false}) {
    for (const auto& [name, files] : top.subfolders) {
      if (part_named(name) != part || names_only_a_part(name) != plain || !(plain || among_parts)) continue;
      if (Folder inside = top.enter(name); inside.holds_folders())
        parts.push_back(unwrapped(std::move(inside)));
    }
  }
  if (part == Part::train)
    std::erase_if(parts, [](const Folder& folder) { return folder.subfolders.size() < 2; });
  return parts;
}

// StyleGAN's tools write 00001/img00001000.png, FFHQ has 01000/01000.png, and img2dataset
// 00001/000010000.jpg.
bool are_shards(const Folder& folder) {
  if (folder.all_names(is_piece_name)) return true;
  return folder.all_names([&](const std::string& name) {
    const std::string_view stem = media_stem(folder.subfolders.at(name)[0]->path);
    const bool from_stylegan = stem.size() == 11 && stem.starts_with("img") && is_digits(stem.substr(3));
    const bool from_ffhq = name.ends_with("000") && folder.subfolders.contains("00000");  // unlike banknotes
    const bool from_img2dataset = stem.size() == 9 && stem.starts_with(name) && is_digits(stem);
    return name.size() == 5 && is_digits(name) && (from_stylegan || from_ffhq || from_img2dataset);
  });
}

// As in cat/ and dog/, beside a folder that has cat/ and dog/ once more.
bool repeats_classes_of(const Folder& top, const Folder& inside) {
  return inside.holds_folders() && inside.subfolders.size() >= 2 &&
         inside.all_names([&](const std::string& name) {
           return top.subfolders.contains(name) && !inside.path.starts_with(top.path + name + '/');
         });
}

// A class may be named "train" or "valid". It may be "test" too, beside "control" or among many words.
bool is_part_among_classes(const std::string& name, size_t folders) {
  constexpr size_t many_words = 30;
  const bool plausible = lower_case(name) == "test" && (folders == 2 || folders > many_words);
  return names_only_a_part(name) && !is_everyday_word(name) && !plausible;
}

// As in a/cat, a/dog, b/cat and b/dog, where either level could be the classes. Parts, pieces and years are
// not.
bool share_subfolders(const Folder& folder) {
  std::map<std::string, size_t> holders;
  for (const auto& [name, files] : folder.subfolders) {
    const Folder inside = unwrapped(folder.enter(name));
    for (const auto& [inner, inner_files] : inside.subfolders) {
      const bool year = inner.size() == 4 && is_digits(inner) && inner.starts_with("20");
      if (!names_only_a_part(inner) && !is_piece_name(inner) && !year) ++holders[inner];
    }
  }
  const size_t least = std::max<size_t>(2, folder.subfolders.size() - 1);
  return std::ranges::count_if(holders, [&](const auto& name) { return name.second >= least; }) >= 2;
}

class Sorter {
 public:
  Sorter(const FileTree& tree, const DataRequest& request)
      : tree_(tree), request_(request), trusting_(request.labels == "folders" || request.early_reading) {}

  ClassFolders sort(const Entries& files) {
    const Folder top = unwrapped({"", files});
    std::vector<Folder> training = find_parts(top, Part::train);
    std::vector<Folder> tests = find_parts(top, Part::validation);
    std::ranges::move(find_parts(top, Part::test), std::back_inserter(tests));
    std::stable_partition(tests.begin(), tests.end(), [&](const Folder& test) {
      return !is_rare_part_name(test.path.substr(top.path.size()));
    });
    if (training.empty() && !trusting_ && !tests.empty() && repeats_classes_of(top, tests[0])) {
      training.push_back(top.only(
          [&](const std::string& name) { return !is_part_name(name) || !top.enter(name).holds_folders(); }));
    }
    if (!training.empty()) {
      take_classes(training[0], Part::train);
      for (const Folder& test : tests) {
        if (result_.test_folder.empty() && result_.doubt.empty()) take_test(test, training[0]);
      }
    } else if (request_.evaluate_only && !tests.empty()) {
      take_classes(tests[0], Part::test);
      result_.test_folder = tests[0].path;
    } else {
      take_classes(top, Part::none);
    }
    return std::move(result_);
  }

 private:
  std::string give_folder(const Folder& folder) const {
    if (tree_.on_disk()) return fmt::format("give --data {}", path_word(tree_.name(folder.path)));
    return fmt::format("unpack the zip and give --data its folder '{}'", folder.path);
  }

  void add_files(const Folder& folder, Part part) {
    for (const auto& [name, files] : folder.subfolders) {
      for (const FileTree::Entry* file : files) {
        // The parts may lie inside the classes, as in cat/train/1.jpg.
        const std::string_view below =
            std::string_view(file->path).substr(folder.path.size() + name.size() + 1);
        result_.files.push_back(
            {file, name, part != Part::none || request_.early_reading ? part : part_on_path(below)});
      }
    }
  }

  void take_classes(const Folder& folder, Part part) {
    result_.train_folder = folder.path;
    add_files(folder, part);
    result_.doubt = doubt_about(folder);
  }

  std::string doubt_about(const Folder& folder) const {
    const std::string name = tree_.name(folder.path);
    const size_t count = folder.subfolders.size();
    const auto is_plainly = [](bool train) {
      return [train](const std::string& item) {
        return names_only_a_part(item) && (part_named(item) == Part::train) == train;
      };
    };
    const bool parts = folder.all_names(is_part_name) || (folder.count_names(is_plainly(true)) > 0 &&
                                                          folder.count_names(is_plainly(false)) > 0);
    const bool mostly_loose = !folder.holds_folders() && folder.loose.size() > 9;
    if (count < (request_.evaluate_only ? 1 : 2) || (!trusting_ && ((parts && count > 1) || mostly_loose))) {
      return fmt::format(
          "'{}' does not have a folder for each class. A classifier needs at least two, as in cat/1.jpg and "
          "dog/1.jpg, or train/cat/1.jpg and val/cat/2.jpg.{}",
          name,
          count < 2 ? "" : fmt::format(" If {} are classes, add --labels folders.", folder.first_names()));
    }
    if (trusting_) return "";

    constexpr const char* otherwise = "If they are the classes, add --labels folders.";
    if (count > 1 && are_shards(folder)) {
      return fmt::format(
          "the folders in '{}', such as {}, look like pieces of one set, and not like classes. {}", name,
          folder.first_names(), otherwise);
    }
    for (const auto& [subfolder, files] : folder.subfolders) {
      const Folder inside = unwrapped(folder.enter(subfolder));
      if (is_container_name(subfolder) || !find_parts(inside, Part::train).empty() ||
          repeats_classes_of(folder, inside)) {
        return fmt::format(
            "'{}' looks like a whole data set, and not like a class. To use it alone, {}. To do without "
            "it, move it out. If it is a class, add --labels folders.",
            tree_.name(folder.path + subfolder), give_folder(folder.enter(subfolder)));
      }
      if (is_part_among_classes(subfolder, count)) {
        return fmt::format(
            "'{}' is named like a part of the data, and not like a class. Move it out. If it is a class, add "
            "--labels folders.",
            tree_.name(folder.path + subfolder));
      }
    }
    // Folders of figures or of unlabelled files may lie beside the two levels.
    const Folder deep =
        folder.only([&](const std::string& item) { return folder.enter(item).holds_folders(); });
    if (!share_subfolders(deep) || (deep.subfolders.size() + 1 < count && !deep.has_most_files_of(folder)))
      return "";
    return fmt::format(
        "the folders in '{}', such as {}, have subfolders of the same names, so either level could be the "
        "classes. If they are the training and test sets, rename them train and test. To use only one, {}. "
        "{}",
        name, deep.first_names(), give_folder(deep.enter(deep.subfolders.begin()->first)), otherwise);
  }

  void take_test(const Folder& folder, const Folder& training) {
    const auto is_class = [&](const std::string& name) { return training.subfolders.contains(name); };
    // Competitions keep their test images without labels, in a folder such as test/images/.
    if (folder.subfolders.size() == 1 && !folder.all_names(is_class)) return;
    for (const auto& [name, files] : folder.subfolders) {
      if (is_class(name)) continue;
      fail(Failure::input, "'{}' is a class that the training part does not have. Rename it, or move it out.",
           tree_.name(folder.path + name));
    }
    add_files(folder, Part::test);
    result_.test_folder = folder.path;
  }

  const FileTree& tree_;
  const DataRequest& request_;
  bool trusting_;  // the user has said that the folders are the classes
  ClassFolders result_;
};

}  // namespace

ClassFolders sort_into_classes(const FileTree& tree, const Entries& files, const DataRequest& request) {
  return Sorter(tree, request).sort(files);
}

}  // namespace dpdemo
