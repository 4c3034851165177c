#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "data/arrays/labels.h"
#include "data/arrays/readers.h"
#include "data/file_kind.h"

// CIFAR's binary files have no header. Each record is a label and 32x32 bytes of red, of green and of blue.
// CIFAR-100's have one more byte first, for a coarser class.
namespace dpdemo {
namespace {

using Files = std::vector<const FileTree::Entry*>;

constexpr ImageShape cifar_shape{32, 32, 3};

struct Variant {
  const char* name;
  int label_bytes;
  int classes;
  const char* test_file;
  const char* names_file;

  int64_t record_bytes() const { return label_bytes + cifar_shape.bytes(); }
};

constexpr Variant cifar10{"CIFAR-10", 1, 10, "test_batch.bin", "batches.meta.txt"};
constexpr Variant cifar100{"CIFAR-100", 2, 100, "test.bin", "fine_label_names.txt"};

void refuse_other_kinds(Input& file) {
  if (const auto kind = unreadable_kind(file.head(telling_bytes)))
    fail(Failure::input, "'{}' is {}", file.name(), *kind);
}

void add_file(Input& file, const Variant& variant, Labels& labels, StoredImages& images) {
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
      fail(Failure::input,
           "'{}' is not {}, whose labels end at {}: record {} has label {}. Download it again, or save "
           "images of your own with numpy.savez(FILE, x_train=..., y_train=...).",
           file.name(), variant.name, variant.classes - 1, at / std::ssize(record) + 1, label);
    }
    images.labels().push_back(labels.add(label, file.name()));
    images.add_planes(std::span(record).subspan(variant.label_bytes));
  }
}

std::vector<std::string> class_names(const FileTree& tree, const Variant& variant) {
  const FileTree::Entry* file = tree.find({variant.names_file});
  if (file == nullptr) return numbered_classes(variant.classes);
  const std::string text = replace_all(as_text(tree.open(*file)->head(64 * KiB)), "\xef\xbb\xbf", "");
  std::vector<std::string> names = split(replace_all(escape_non_utf8(text), "\r", "\n"), '\n');
  std::erase(names, "");
  return names;
}

Dataset read_records(const FileTree& tree, const Files& training, const Files& test, const Variant& variant,
                     const DataRequest& request) {
  Labels labels(request.early_reading);
  const auto read_files = [&](const Files& files) {
    auto images = files.empty() ? nullptr : std::make_unique<StoredImages>(cifar_shape, request.memory_bytes);
    for (const FileTree::Entry* file : files) add_file(*tree.open(*file), variant, labels, *images);
    return images;
  };
  auto train_images = read_files(request.evaluate_only && !test.empty() ? Files{} : training);
  auto test_images = read_files(test);
  const auto origin = [](const Files& files) {
    return files.empty() ? ""
                         : fmt::format("'{}'{}", files[0]->path,
                                       files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "");
  };
  Dataset data{.shape = cifar_shape,
               .origins = {fmt::format("{}'s records", variant.name), origin(training), origin(test)}};
  const std::vector<std::string> names = class_names(tree, variant);
  labels.complete(data, std::move(train_images), std::move(test_images), names);
  if (const FileTree::Entry* file = tree.find({variant.names_file});
      file && labels.largest() >= std::ssize(names)) {
    fail(Failure::input, "'{}' has {} names, and none for the label {}. Give each label a line, from 0 on.",
         tree.name(*file), names.size(), labels.largest());
  }
  return data;
}

std::optional<Dataset> read_variant(const FileTree& tree, const Files& training, const Variant& variant,
                                    const DataRequest& request) {
  if (training.empty() && !request.evaluate_only) return std::nullopt;
  const FileTree::Entry* test = tree.find({variant.test_file});
  if (training.empty() && !test) return std::nullopt;
  return read_records(tree, training, test ? Files{test} : Files{}, variant, request);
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
  return read_records(tree, {&file}, {}, *variant, request);
}

}  // namespace dpdemo
