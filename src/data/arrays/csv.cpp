#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/units.h"
#include "data/arrays/csv_table.h"
#include "data/arrays/readers.h"
#include "data/arrays/stored_images.h"
#include "data/notes.h"

// A row for each image, with a label and the pixels of a grey square, as Kaggle gives MNIST.
namespace dpdemo {
namespace {

// Labels are numbered as they come. Whether they are numbers or names is known only when all have been seen.
class Labels {
 public:
  int32_t add(const CsvTable& table) {
    std::string text(table.rows.fields()[*table.label]);
    if (const auto number = table.rows.number(text); number && *number >= 0 && *number <= largest_label) {
      text = std::to_string(static_cast<int>(*number));  // "3.0" is 3
    } else {
      all_numbers_ = false;
    }
    const int32_t provisional = seen_.try_emplace(text, seen_.size()).first->second;
    if (provisional > largest_label) {
      fail(Failure::input, "'{}' has more than {} different labels. Name the right column 'label'.",
           table.rows.name(), format_count(largest_label + 1));
    }
    return provisional;
  }

  size_t count() const { return seen_.size(); }

  void renumber(std::vector<int32_t>& labels) const {
    std::vector<int32_t> final(seen_.size());
    int32_t place = 0;
    for (const auto& [text, provisional] : seen_)
      final[provisional] = all_numbers_ ? std::stoi(text) : place++;
    for (int32_t& label : labels) label = final[label];
  }

  void name_classes(Dataset& data) const {
    if (all_numbers_) {
      data.classes = numbered_classes(data);
      return;
    }
    for (const auto& [text, provisional] : seen_) data.classes.push_back(text);
    data.notes.push_back(fmt::format("The labels are read as {}, in alphabetical order.",
                                     counted(std::ssize(seen_), "class name")));
  }

 private:
  std::map<std::string, int32_t> seen_;
  bool all_numbers_ = true;
};

std::unique_ptr<StoredImages> read_rows(CsvTable& table, const DataRequest& request, PixelScale& scale,
                                        Labels& labels, Dataset& data) {
  auto images = std::make_unique<StoredImages>(table.shape, request.memory_bytes);
  std::vector<float> values(table.pixels.size());
  std::vector<uint8_t> pixels(values.size());
  int64_t skipped = 0;
  std::string first_fault;
  for (bool more = !table.has_header || table.rows.next(); more; more = table.rows.next()) {
    if (const std::optional<std::string> fault = table.read_pixels(values)) {
      if (skipped++ == 0)
        first_fault = fmt::format("'{}', line {}: {}.", table.rows.name(), table.rows.line(), *fault);
      if (!request.skip_bad)
        fail(Failure::input, "{} Correct the row, or add --skip-bad to go on without it.", first_fault);
      continue;
    }
    scale.to_bytes(values, pixels);
    images->add(pixels);
    images->labels().push_back(request.needs_labels ? labels.add(table) : 0);
  }
  if (images->size() == 0) {
    fail(Failure::input, "'{}' holds no usable images. {}", table.rows.name(),
         skipped > 0 ? first_fault : "Use a file that has some.");
  }
  if (skipped > 0)
    data.notes.push_back(
        fmt::format("Skipped {}. The first is {}", counted(skipped, "bad row"), first_fault));
  return images;
}

Dataset read_tables(const FileTree& tree, const FileTree::Entry& train_file, const FileTree::Entry* test_file,
                    const DataRequest& request, PixelScale& scale) {
  CsvTable train(tree.open(train_file));
  if (!train.label && request.needs_labels) {
    fail(Failure::input, "'{}' has pixels but no labels. Use the file that has a 'label' column.",
         train.rows.name());
  }
  Dataset data{.shape = train.shape};
  std::optional<CsvTable> test;
  if (test_file != nullptr && request.needs_labels) {
    test.emplace(tree.open(*test_file));
    expect_same_shape(test->rows.name(), test->shape, train.rows.name(), train.shape);
    if (!test->label) {
      data.notes.push_back(fmt::format("Passed over '{}', which has no labels.", test->rows.name()));
      test.reset();
    }
  }

  Labels labels;
  std::unique_ptr<StoredImages> train_images = read_rows(train, request, scale, labels, data);
  if (train.label_is_guessed && request.needs_labels) {
    if (labels.count() == 1 && !request.evaluate_only) {
      fail(Failure::input,
           "'{}' has the same value all down its first column. Add a header that names the right column "
           "'label'.",
           train.rows.name());
    }
    data.notes.push_back(
        fmt::format("No column of '{}' is named 'label', so the first is taken for it.", train.rows.name()));
  }
  if (test) {
    std::unique_ptr<StoredImages> test_images = read_rows(*test, request, scale, labels, data);
    labels.renumber(test_images->labels());
    data.test = std::move(test_images);
  }
  if (request.needs_labels) labels.renumber(train_images->labels());
  data.train = std::move(train_images);
  labels.name_classes(data);
  return data;
}

// The one file whose name has this word, or null.
const FileTree::Entry* find_table(const FileTree& tree, const std::vector<const FileTree::Entry*>& tables,
                                  std::string_view word) {
  std::vector<std::string> names;
  for (const FileTree::Entry* file : tables) {
    if (file->file_name().find(word) != std::string::npos) names.push_back(file->file_name());
  }
  std::ranges::sort(names);  // puts a plain file before its gzipped copy
  if (names.size() > 1 && !names.back().starts_with(names.front())) {
    fail(Failure::input,
         "'{}' has both {} and {}. Give --data the file that you mean, or name them train.csv and test.csv.",
         tree.root().string(), names.front(), names.back());
  }
  return tree.find(names);
}

}  // namespace

std::optional<Dataset> read_csv(const FileTree& tree, const DataRequest& request) {
  std::vector<const FileTree::Entry*> tables;
  for (const FileTree::Entry& file : tree.files()) {
    const std::string name = file.file_name();
    if (name.ends_with(".csv") || name.ends_with(".tsv") || name.ends_with(".csv.gz"))
      tables.push_back(&file);
  }
  if (tables.empty()) return std::nullopt;
  const FileTree::Entry* train = find_table(tree, tables, "train");
  std::erase(tables, train);
  const FileTree::Entry* test = nullptr;
  if (train != nullptr) {
    test = find_table(tree, tables, "val");
    if (test == nullptr) test = find_table(tree, tables, "test");
  } else {
    train = find_table(tree, tables, "");
  }
  return PixelScale::read_with_fitting_scale(
      [&](PixelScale& scale) { return read_tables(tree, *train, test, request, scale); });
}

Dataset read_lone_csv(const FileTree& tree, const DataRequest& request) {
  return PixelScale::read_with_fitting_scale(
      [&](PixelScale& scale) { return read_tables(tree, tree.files().at(0), nullptr, request, scale); });
}

}  // namespace dpdemo
