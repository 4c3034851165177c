#include "data/formats.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "data/arrays/readers.h"
#include "data/file_kind.h"
#include "data/media/label_table.h"
#include "data/media/left_out.h"
#include "data/media/media_set.h"
#include "data/summary.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

constexpr const char* what_is_read =
    "--data takes a folder or zip of images or recordings, with a folder for each class; a folder with "
    "train-images-idx3-ubyte and train-labels-idx1-ubyte; CIFAR's binary files; a .npz with x_train and "
    "y_train; or a CSV of labels and pixels.";

// After any gzip, so that a .tar.gz is known for a tar.
std::vector<uint8_t> read_start(std::unique_ptr<Input> file) {
  std::vector<uint8_t> start(telling_bytes);
  start.resize(ByteStream(std::move(file)).read(start));
  return start;
}

// The largest file is the one most likely to have been meant.
[[noreturn]] void fail_no_data(const FileTree& tree) {
  const std::string root = tree.root().string();
  const auto is_pickle = [](const FileTree::Entry& file) { return file.file_name() == "data.pkl"; };
  if (!tree.on_disk() && std::ranges::any_of(tree.files(), is_pickle)) {
    fail(Failure::input,
         "'{}' is a pickle from torch.save, which dpdemo does not read. Save images with numpy.savez(FILE, "
         "x_train=..., y_train=...). Weights go to --init, as safetensors.",
         root);
  }
  for (const FileTree::Entry& file : tree.files()) {
    if (!is_unread_extension(extension_of(file.path)) || file.folder().empty()) continue;
    fail(Failure::input,
         "found no data in '{}' that dpdemo reads, only files such as '{}'. Convert images to PNG and "
         "recordings to WAV.",
         root, file.path);
  }
  const auto largest = std::ranges::max_element(tree.files(), {}, &FileTree::Entry::bytes);
  if (largest == tree.files().end() || largest->bytes == 0)
    fail(Failure::input, "found no data in '{}'. {}", root, what_is_read);
  const std::vector<uint8_t> start = read_start(tree.open(*largest));
  if (const auto kind = unreadable_kind(start)) {
    fail(Failure::input, "found no data in '{}'. '{}' is {}", root, tree.name(*largest), *kind);
  }
  if (kind_of(start) == FileKind::zip) {
    fail(Failure::input, "found no data in '{}', but '{}' is a zip. {}", root, tree.name(*largest),
         tree.on_disk() ? "Give --data that file." : "Unpack the outer one.");
  }
  fail(Failure::input, "found no data in '{}', only files such as '{}'. {}", root, largest->path,
       what_is_read);
}

// A few pictures beside a table illustrate it. More of them, or folders of them, are the data themselves.
bool are_the_data(const MediaFiles& media) {
  constexpr size_t most_illustrations = 9;
  const auto& files = media.files;
  return files.size() > most_illustrations ||
         (!files.empty() && files.front()->folder() != files.back()->folder());
}

// Such a table is one of labels, and not one of pixels.
bool has_table_of_files(const FileTree& tree, Entries files) {
  for (const FileTree::Entry& file : tree.files()) {
    if (is_unread_extension(extension_of(file.path))) files.push_back(&file);
  }
  const FileIndex index(files);
  return !files.empty() && std::ranges::any_of(find_tables(tree, index), [](const LabelTable& table) {
    return 2 * table.named_files() >= table.rows();
  });
}

Found read_tree(const std::shared_ptr<const FileTree>& tree, const DataRequest& request) {
  if (request.needs_labels && !request.labels.empty()) {
    const MediaFiles labelled = find_media(*tree, request);
    if (!labelled.files.empty()) return {.data = open_media(tree, labelled, request), .prepared = true};
  }

  if (auto found = read_plain_arrays(*tree, request, ArrayFormat::idx)) return std::move(*found);
  if (auto data = read_cifar(*tree, request)) return {std::move(*data)};
  if (auto found = read_plain_arrays(*tree, request, ArrayFormat::numpy)) return std::move(*found);

  const MediaFiles media = find_media(*tree, request);
  if (!are_the_data(media) && !has_table_of_files(*tree, media.files)) {
    if (auto found = read_named_arrays(*tree, request)) return std::move(*found);
    const auto is_npz = [](const FileTree::Entry& file) { return file.file_name().ends_with(".npz"); };
    if (tree->on_disk() && std::ranges::count_if(tree->files(), is_npz) == 1) {
      DataRequest inner = request;
      inner.source = tree->name(*std::ranges::find_if(tree->files(), is_npz));
      return open_path(inner);
    }
    if (auto data = read_csv(*tree, request)) return {std::move(*data)};
  }
  if (media.files.empty()) fail_no_data(*tree);
  return {.data = open_media(tree, media, request), .prepared = true};
}

// For data that is in arrays or in a table.
void list_unused_media(const FileTree& tree, Dataset& data) {
  LeftOut media;
  for (const FileTree::Entry& file : tree.files()) {
    const std::string extension = extension_of(file.path);
    if ((is_picture_extension(extension) || is_recording_extension(extension)) && media.count++ == 0)
      media.example = tree.name(file);
  }
  media.what = plural(media.count, "image or audio file") + " beside the data";
  if (media.count > 0) data.left_out.push_back(media);
}

Found open_tree(const std::shared_ptr<FileTree>& tree, const DataRequest& request) {
  const std::vector<LeftOut> own_output = remove_own_output(*tree);
  if (tree->files().empty() && !own_output.empty()) {
    fail(Failure::input,
         "'{}' holds only dpdemo's own output, such as '{}'. To train on generated pictures, give "
         "--data the very folder that they are in.",
         tree->root().string(), own_output[0].example);
  }
  Found found = read_tree(tree, request);
  if (!found.prepared) list_unused_media(*tree, found.data);
  found.data.left_out.insert(found.data.left_out.end(), own_output.begin(), own_output.end());
  return found;
}

Found open_file(const std::string& path, const DataRequest& request) {
  if (auto found = read_arrays_beside(path, request)) return std::move(*found);
  if (looks_like_cifar(*open_input(path))) return {read_lone_cifar(*open_lone_file(path), request)};
  const std::vector<uint8_t> start = read_start(open_input(path));
  const FileKind kind = kind_of(start);
  if (kind == FileKind::zip) return open_tree(open_zip(path), request);
  if (const auto other = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", path, *other);
  const std::string_view text = as_text(start);
  const bool is_text = text.find('\0') == std::string_view::npos || is_utf16(text);
  if (kind == FileKind::other && (is_text || path.ends_with(".csv"))) {
    return {read_lone_csv(*open_lone_file(path), request)};
  }
  if (kind == FileKind::npy || text.starts_with(std::string_view("\0\0\x08", 3))) {
    fail(Failure::input,
         "'{}' is one array, and its name does not say of what. Name the images {} and their labels {}, and "
         "give --data either.",
         path, kind == FileKind::npy ? "x_train.npy" : "train-images-idx3-ubyte",
         kind == FileKind::npy ? "y_train.npy" : "train-labels-idx1-ubyte");
  }
  if (kind != FileKind::other) {
    fail(Failure::input,
         "'{}' is not a folder, but one file of a data set. Give --data the folder that holds them all.",
         path);
  }
  fail(Failure::input, "'{}' is truncated, or in a format that dpdemo does not know. {}", path, what_is_read);
}

}  // namespace

Found open_path(const DataRequest& request) {
  std::error_code error;
  const fs::file_status status = fs::status(request.source, error);
  if (error) {
    fail(Failure::input,
         "cannot open the data '{}': {}. --data takes a folder, a file, fashion-mnist, shapes or synthetic.",
         request.source, error.message());
  }
  return fs::is_directory(status) ? open_tree(open_folder(request.source), request)
                                  : open_file(request.source, request);
}

}  // namespace dpdemo
