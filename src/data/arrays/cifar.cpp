#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "data/arrays/readers.h"
#include "data/arrays/stored_images.h"
#include "data/file_kind.h"

// CIFAR's binary files have no header. Each record is a label and 32x32 bytes of red, of green and of blue.
// CIFAR-100's have one more byte first, for a coarser class.
namespace dpdemo {
namespace {

using Files = std::vector<const FileTree::Entry*>;

constexpr ImageShape shape{32, 32, 3};

struct Variant {
  const char* name;
  int label_bytes;
  int classes;
  const char* test_file;
  const char* names_file;

  int64_t record_bytes() const { return label_bytes + shape.bytes(); }
};

constexpr Variant cifar10{"CIFAR-10", 1, 10, "test_batch.bin", "batches.meta.txt"};
constexpr Variant cifar100{"CIFAR-100", 2, 100, "test.bin", "fine_label_names.txt"};

void refuse_other_kinds(Input& file) {
  if (const auto kind = unreadable_kind(file.head(telling_bytes)))
    fail(Failure::input, "'{}' is {}", file.name(), *kind);
}

void add_file(Input& file, const Variant& variant, StoredImages& images) {
  if (file.size() == 0) fail(Failure::input, "'{}' is empty. {}", file.name(), get_it_again);
  if (file.size() % variant.record_bytes() != 0) {
    refuse_other_kinds(file);
    fail(Failure::input,
         "'{}' is truncated, or is not {}: its {} bytes are not a whole number of {}-byte records. {}",
         file.name(), variant.name, format_count(file.size()), format_count(variant.record_bytes()),
         get_it_again);
  }
  std::vector<uint8_t> record(variant.record_bytes());
  for (int64_t at = 0; at < file.size(); at += std::ssize(record)) {
    file.read(at, record);
    const int label = record[variant.label_bytes - 1];
    if (label >= variant.classes) {
      refuse_other_kinds(file);
      fail(Failure::input, "'{}' is damaged: record {} has label {}, but {} has {} classes. {}", file.name(),
           at / std::ssize(record) + 1, label, variant.name, variant.classes, get_it_again);
    }
    images.labels().push_back(label);
    images.add_planes(std::span(record).subspan(variant.label_bytes));
  }
}

std::unique_ptr<Images> read_files(const FileTree& tree, const Files& files, const Variant& variant,
                                   const DataRequest& request) {
  auto images = std::make_unique<StoredImages>(shape, request.memory_bytes);
  for (const FileTree::Entry* file : files) add_file(*tree.open(*file), variant, *images);
  return images;
}

std::vector<std::string> class_names(const FileTree& tree, const Variant& variant, const Dataset& data) {
  const FileTree::Entry* file = tree.find({variant.names_file});
  if (file == nullptr) return numbered_classes(variant.classes);
  std::string text(as_text(tree.open(*file)->head(64 * KiB)));
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> names = split(text, '\n');
  std::erase(names, "");
  if (const size_t needed = numbered_classes(data).size(); names.size() < needed) {
    fail(Failure::input, "'{}' has {} names, but the labels need {}. {}", tree.name(*file), names.size(),
         needed, get_it_again);
  }
  return names;
}

std::optional<Dataset> read_variant(const FileTree& tree, const Files& training, const Variant& variant,
                                    const DataRequest& request) {
  if (training.empty() && !request.evaluate_only) return std::nullopt;
  const FileTree::Entry* test = tree.find({variant.test_file});
  if (training.empty() && !test) return std::nullopt;
  Dataset data{.shape = shape};
  if (!test || !request.evaluate_only) data.train = read_files(tree, training, variant, request);
  if (test) data.test = read_files(tree, {test}, variant, request);
  data.classes = class_names(tree, variant, data);
  return data;
}

// Null if the size fits neither. A few sizes fit both, so the first labels have to fit too.
const Variant* variant_by_size(Input& file) {
  for (const Variant* variant : {&cifar10, &cifar100}) {
    const int64_t record = variant->record_bytes();
    if (file.size() == 0 || file.size() % record != 0) continue;
    const std::vector<uint8_t> start = file.head(16 * record);
    bool fits = true;
    for (int64_t at = 0; at < std::ssize(start); at += record) {
      fits &= start[at] < 20 && start[at + variant->label_bytes - 1] < variant->classes;
    }
    if (fits) return variant;
  }
  return nullptr;
}

}  // namespace

std::optional<Dataset> read_cifar(const FileTree& tree, const DataRequest& request) {
  Files batches;
  for (const FileTree::Entry& file : tree.files()) {
    const std::string name = file.file_name();
    if (name.starts_with("data_batch_") && name.ends_with(".bin")) batches.push_back(&file);
  }
  // Looking a name up also refuses a tree that has the set twice.
  if (!batches.empty()) tree.find({batches[0]->file_name()});
  std::erase_if(batches, [first = batches.empty() ? nullptr : batches[0]](const auto* file) {
    return file->folder() != first->folder();
  });
  if (auto data = read_variant(tree, batches, cifar10, request)) return data;
  const FileTree::Entry* train = tree.find({"train.bin"});
  return read_variant(tree, train ? Files{train} : Files{}, cifar100, request);
}

bool looks_like_cifar(Input& file) { return variant_by_size(file) != nullptr; }

Dataset read_lone_cifar(const FileTree& tree, const DataRequest& request) {
  const FileTree::Entry& file = tree.files().at(0);
  const Variant* variant = variant_by_size(*tree.open(file));
  expect(variant != nullptr, "the file looks like CIFAR");
  return {.shape = shape,
          .classes = numbered_classes(variant->classes),
          .train = read_files(tree, {&file}, *variant, request)};
}

}  // namespace dpdemo
