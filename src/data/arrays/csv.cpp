#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/units.h"
#include "data/arrays/csv_rows.h"
#include "data/arrays/readers.h"
#include "data/arrays/stored_images.h"
#include "data/notes.h"

// A row for each image, with a label and the pixels of a grey square, as Kaggle gives MNIST.
namespace dpdemo {
namespace {

constexpr std::array<std::string_view, 8> label_names{"label", "labels", "class",    "target",
                                                      "y",     "digit",  "category", "character"};
constexpr std::array<std::string_view, 6> row_number_names{"",        "id",       "index",
                                                           "imageid", "image_id", "unnamed: 0"};

bool is_one_of(std::span<const std::string_view> names, std::string_view field) {
  return std::ranges::count(names, lower_case(field)) > 0;
}

// pandas names columns 0, 1, 2 and so on when it is given no names.
bool counts_up(const CsvRows& rows) {
  const auto& fields = rows.fields();
  const size_t first = fields[0].empty() ? 1 : 0;
  for (size_t i = first; i < fields.size(); ++i) {
    if (fields[i] != std::to_string(i - first)) return false;
  }
  return fields.size() > 16;
}

// A file with its first row read, and what that says about the columns.
struct Table {
  CsvRows rows;
  bool has_header = false;
  size_t columns = 0;
  std::optional<size_t> label;
  bool label_is_guessed = false;
  std::vector<size_t> pixels;
  ImageShape shape;

  explicit Table(std::unique_ptr<Input> input) : rows(std::move(input)) {
    if (!rows.next()) {
      fail(Failure::input,
           "'{}' is not a table of pixels. A CSV file needs a row for each image, with a label and then a "
           "number for "
           "each pixel. For image files, use a folder for each class.",
           rows.name());
    }
    const auto& fields = rows.fields();
    columns = fields.size();
    const auto words = std::ranges::count_if(
        fields, [&](std::string_view field) { return !field.empty() && !rows.number(field); });
    for (size_t i = 0; i < columns; ++i) {
      if (!label && is_one_of(label_names, fields[i])) label = i;
    }
    // One word may be an image's label, even "y". Only a header has more, or the word "label".
    has_header = words > std::ssize(fields) / 2 || (label && fields[*label].size() > 1) || counts_up(rows);
    if (!has_header) label.reset();
    for (size_t i = 0; i < columns; ++i) {
      const bool numbers_rows =
          has_header ? is_one_of(row_number_names, fields[i]) : i == 0 && fields[i].empty();
      if (label != i && !numbers_rows) pixels.push_back(i);
    }
    if (!label && square_shape(std::ssize(pixels) - 1)) guess_label();
    const std::optional<ImageShape> square = square_shape(std::ssize(pixels));
    if (!square) {
      fail(Failure::input,
           "'{}', line {}: its {} columns are not a label and the pixels of a grey square, as MNIST's 785 "
           "are. "
           "Remove any other columns. For colour or other shapes, use a .npz file.",
           rows.name(), rows.line(), columns);
    }
    shape = *square;
  }

  // The last column if it stands out as a word with no digits, and otherwise the first.
  void guess_label() {
    const auto is_word = [&](size_t column) {
      return rows.fields()[column].find_first_of("0123456789") == std::string_view::npos;
    };
    label = is_word(pixels.back()) && !is_word(pixels.front()) ? pixels.back() : pixels.front();
    label_is_guessed = !is_word(*label);
    std::erase(pixels, *label);
  }

  // Returns what is wrong with the row, if anything is.
  std::optional<std::string> read_pixels(std::span<float> values) const {
    const auto& fields = rows.fields();
    if (fields.size() != columns)
      return fmt::format("it has {} values, but the first row has {}", fields.size(), columns);
    for (size_t i = 0; i < pixels.size(); ++i) {
      const std::optional<float> value = rows.number(fields[pixels[i]]);
      if (!value)
        return fmt::format("'{}' in column {} is not a number", fields[pixels[i]].substr(0, 40),
                           pixels[i] + 1);
      values[i] = *value;
    }
    if (!label) return std::nullopt;
    const std::optional<float> number = rows.number(fields[*label]);
    if (!fields[*label].empty() && (!number || *number == std::floor(*number))) return std::nullopt;
    return fmt::format("the label '{}' in column {} is not a name or a whole number", fields[*label],
                       *label + 1);
  }
};

// Labels are numbered as they come. Whether they are numbers or names is known only when all have been seen.
class Labels {
 public:
  int32_t add(const Table& table) {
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

std::unique_ptr<StoredImages> read_rows(Table& table, const DataRequest& request, PixelScale& scale,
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
  Table train(tree.open(train_file));
  if (!train.label && request.needs_labels) {
    fail(Failure::input, "'{}' has pixels but no labels. Use the file that has a 'label' column.",
         train.rows.name());
  }
  Dataset data{.shape = train.shape};
  std::optional<Table> test;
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
