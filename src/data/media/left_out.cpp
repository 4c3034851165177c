#include "data/media/left_out.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "data/summary.h"

namespace dpdemo {
namespace {

using FolderSet = std::set<std::string_view>;

// "", "a/" and "a/b/" for a/b/1.png.
void add_folders_above(const FileTree::Entry& file, FolderSet& folders) {
  for (std::string_view folder = file.folder(); folders.insert(folder).second && !folder.empty();)
    folder = folder.substr(0, folder.rfind('/', folder.size() - 2) + 1);
}

// The outermost folder on the path that `matches`, or nothing.
template <class Test>
std::string_view outermost_folder(std::string_view path, Test matches) {
  for (size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/', end + 1)) {
    if (matches(path.substr(0, end + 1))) return path.substr(0, end + 1);
  }
  return {};
}

// "a/" and "b" for "a/b/".
std::pair<std::string_view, std::string_view> parent_and_name(std::string_view folder) {
  folder.remove_suffix(1);
  const size_t start = folder.rfind('/') + 1;
  return {folder.substr(0, start), folder.substr(start)};
}

bool is_unread(const FileTree::Entry* file) { return is_unread_extension(extension_of(file->path)); }

bool is_mask(const FileTree& tree, const FileTree::Entry& file) {
  const size_t suffix = file.file_name().rfind("_mask");
  if (suffix == std::string::npos) return false;
  const std::string image = file.path.substr(0, file.folder().size() + suffix) + '.';
  auto other = std::ranges::lower_bound(tree.files(), image, {}, &FileTree::Entry::path);
  for (; other != tree.files().end() && other->path.starts_with(image); ++other) {
    if (is_picture_extension(extension_of(other->path))) return true;
  }
  return false;
}

bool is_run_config(const FileTree& tree, const FileTree::Entry& file) {
  constexpr std::string_view opening = "# Repeat this run with: dpdemo";
  return file.path.ends_with("config.toml") && file.bytes > 0 &&
         as_text(tree.open(file)->head(opening.size())) == opening;
}

bool is_generated_picture(const FileTree::Entry& file) {
  const std::string name = file.file_name();
  return name.starts_with("seed-") && name.ends_with(".png") && is_digits(name.substr(5, name.size() - 9));
}

}  // namespace

LeftOutFiles::LeftOutFiles(const FileTree& tree, const Entries& media, std::vector<LeftOut>& list)
    : tree_(tree), media_(media), list_(list), states_(tree.files().size(), State::other) {
  for (const FileTree::Entry* file : media) state_of(file) = State::media;
}

void LeftOutFiles::add(const Entries& files, const std::string& what) {
  if (files.empty()) return;
  list_.push_back({std::ssize(files), plural(std::ssize(files), "file") + ' ' + what, tree_.name(*files[0])});
  for (const FileTree::Entry* file : files) state_of(file) = State::settled;
}

Entries LeftOutFiles::without_annotations() {
  FolderSet folders;
  for (const FileTree::Entry* file : media_) add_folders_above(*file, folders);
  folders.erase("");
  FolderSet beside_images;
  for (const std::string_view folder : folders) {
    if (const auto [parent, name] = parent_and_name(folder); is_container_name(name))
      beside_images.insert(parent);
  }
  std::erase_if(folders, [&](std::string_view folder) {
    const auto [parent, name] = parent_and_name(folder);
    return name != "_background_noise_" && !(is_annotation_name(name) && beside_images.contains(parent));
  });
  if (folders.empty()) return media_;
  Entries kept;
  Entries others;
  for (const FileTree::Entry* file : media_) {
    const auto is_one = [&](std::string_view folder) { return folders.contains(folder); };
    (outermost_folder(file->path, is_one).empty() ? kept : others).push_back(file);
  }
  if (kept.empty()) return media_;
  add(others, "in folders of masks or background noise");
  return kept;
}

Entries LeftOutFiles::without_masks(const Entries& files) {
  Entries kept;
  Entries masks;
  for (const FileTree::Entry* file : files) (is_mask(tree_, *file) ? masks : kept).push_back(file);
  add(masks, "with the mask of another image");
  return kept;
}

void LeftOutFiles::check_class_folders(const ClassFolders& folders, bool skip_bad) {
  FolderSet with_media;
  for (const FileTree::Entry* file : media_) add_folders_above(*file, with_media);
  const auto has_none = [&](std::string_view folder) { return !with_media.contains(folder); };
  std::map<std::string_view, Entries> without;
  for (const FileTree::Entry& file : tree_.files())
    without[outermost_folder(file.path, has_none)].push_back(&file);
  for (const std::string& folder : tree_.folders()) without[outermost_folder(folder, has_none)];
  without.erase("");

  for (const auto& [folder, files] : without) {
    const auto [parent, name] = parent_and_name(folder);
    const bool among_classes =
        parent == folders.train_folder || (!parent.empty() && parent == folders.test_folder);
    const bool unread = 2 * std::ranges::count_if(files, is_unread) > std::ssize(files);
    if (unread && !skip_bad && (among_classes || names_only_a_part(name))) {
      fail(Failure::input,
           "'{}' holds .{} files, which dpdemo does not read, so it would be lost. Convert images to PNG and "
           "recordings to WAV, or add --skip-bad to go on without '{}'.",
           tree_.name(folder), extension_of((*std::ranges::find_if(files, is_unread))->path), name);
    }
    // Where the data is the current folder, the runs' own folder lies among the classes.
    if (!among_classes || (files.empty() && name == "runs")) continue;
    if (files.empty())
      list_.push_back({1, fmt::format("folder, '{}', which is empty and so is not a class", name)});
    add(files, fmt::format("in '{}', which has nothing to train on and so is not a class", name));
  }
}

void LeftOutFiles::report(const LabelledFiles& used) {
  constexpr size_t most_folders_named = 8;
  FolderSet in_use;
  for (const auto* part : {&used.train, &used.test}) {
    for (const LabelledFile& item : *part) {
      state_of(item.file) = State::settled;
      add_folders_above(*item.file, in_use);
    }
  }
  std::map<std::string_view, Entries> unused;  // by folder
  Entries unlabelled;
  Entries unread;
  Entries others;
  for (const FileTree::Entry& file : tree_.files()) {
    if (state_of(&file) == State::other) (is_unread(&file) ? unread : others).push_back(&file);
    if (state_of(&file) != State::media) continue;
    const std::string_view folder =
        outermost_folder(file.path, [&](std::string_view path) { return !in_use.contains(path); });
    const bool named = !folder.empty() && (unused.size() < most_folders_named || unused.contains(folder));
    (named ? unused[folder] : unlabelled).push_back(&file);
  }
  for (const auto& [folder, files] : unused)
    add(files, fmt::format("in '{}', which has no labels or is a part that is not needed", folder));
  add(unlabelled, "with no label, or in a part that is not needed");
  add(unread, "in a format that dpdemo does not read");
  add(others, "of other kinds than the samples");
}

std::vector<LeftOut> remove_own_output(FileTree& tree) {
  std::vector<LeftOut> removed;
  const auto remove = [&](const std::string& noun, const std::string& what, const auto& is_one) {
    LeftOut files;
    tree.remove_if([&](const FileTree::Entry& file) {
      if (!is_one(file)) return false;
      if (files.count++ == 0) files.example = tree.name(file);
      return true;
    });
    files.what = plural(files.count, noun) + ' ' + what;
    if (files.count > 0) removed.push_back(files);
  };

  std::set<std::string, std::less<>> runs;
  std::set<std::string, std::less<>> with_grid;
  std::set<std::string, std::less<>> generated;
  for (const FileTree::Entry& file : tree.files()) {
    if (is_run_config(tree, file)) runs.emplace(file.folder());
    // grid.png comes before the seeds in the tree's order.
    if (file.file_name() == "grid.png") with_grid.emplace(file.folder());
    if (is_generated_picture(file) && with_grid.contains(file.folder())) generated.emplace(file.folder());
  }
  if (runs.empty() && generated.empty()) return {};

  const auto is_run = [&](std::string_view folder) { return runs.contains(folder); };
  remove("file", "of dpdemo's own runs", [&](const FileTree::Entry& file) {
    // A run that was saved in the data's own folder has these among the data.
    const bool of_top_run =
        is_run("") && (file.path.starts_with("samples/step-") || file.path == "samples.png" ||
                       file.path == "metrics.csv" || file.path.starts_with("checkpoints/"));
    return of_top_run || !outermost_folder(file.path, is_run).empty();
  });

  const auto is_drawn = [&](const FileTree::Entry& file) {
    return generated.contains(file.folder()) &&
           (file.file_name() == "grid.png" || is_generated_picture(file));
  };
  // Whoever gives --data the very folder of generated pictures means them, unless it holds other pictures
  // too.
  const bool meant = std::ranges::all_of(tree.files(), [&](const FileTree::Entry& file) {
    return is_drawn(file) || !is_picture_extension(extension_of(file.path));
  });
  remove("picture", "that dpdemo generated (delete grid.png to use those beside it)",
         [&](const FileTree::Entry& file) {
           return is_drawn(file) && !(meant && file.folder().empty() && is_generated_picture(file));
         });
  return removed;
}

}  // namespace dpdemo
