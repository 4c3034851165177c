#include "data/arrays/csv_table.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "data/arrays/stored_images.h"
#include "data/file_tree.h"

namespace dpdemo {
namespace {

constexpr std::array<std::string_view, 8> label_names{"label", "labels", "class",    "target",
                                                      "y",     "digit",  "category", "character"};
constexpr std::array<std::string_view, 6> row_number_names{"",        "id",       "index",
                                                           "imageid", "image_id", "unnamed: 0"};
// What spreadsheets and data frames write for a cell with no value. "NA" and "nan" may be syllables.
constexpr std::array<std::string_view, 5> missing_labels{"", "NaN", "N/A", "#N/A", "NULL"};

bool is_one_of(std::span<const std::string_view> names, std::string_view field) {
  return std::ranges::count(names, lower_case(field)) > 0;
}

bool has_digit(std::string_view name) { return name.find_first_of("0123456789") != std::string_view::npos; }

// 12 for "pixel12", and 2 and 7 for "2x7".
std::vector<double> numbers_in(std::string_view name) {
  std::vector<double> numbers;
  bool within = false;
  for (const char letter : name) {
    const bool digit = letter >= '0' && letter <= '9';
    if (digit && !within) numbers.push_back(0);
    if (digit) numbers.back() = 10 * numbers.back() + (letter - '0');
    within = digit;
  }
  return numbers;
}

// pandas names columns 0, 1, 2 and so on when it is given no names.
bool counts_up(const std::vector<std::string_view>& fields) {
  const size_t first = fields[0].empty() ? 1 : 0;
  for (size_t i = first; i < fields.size(); ++i) {
    if (fields[i] != std::to_string(i - first)) return false;
  }
  return fields.size() > 16;
}

// One word may be an image's label, even "y". Only a header has many, or a word such as "label".
bool is_header(const CsvRows& rows) {
  const auto& fields = rows.fields();
  const auto is_word = [&](std::string_view field) { return !field.empty() && !rows.number(field); };
  const auto names_label = [](std::string_view field) {
    return field.size() > 1 && is_one_of(label_names, field);
  };
  return std::ranges::count_if(fields, is_word) > std::ssize(fields) / 2 ||
         std::ranges::any_of(fields, names_label) || counts_up(fields);
}

// The last column if it stands out, by a name with no digits or by holding a word. Otherwise the first.
void guess_label(CsvTable& table) {
  const auto is_word = [&](size_t column) {
    const std::string_view cell = table.rows.fields()[column];
    return table.has_header ? !has_digit(cell) : !table.rows.number(cell);
  };
  const size_t label = is_word(table.pixels.back()) && !is_word(table.pixels.front()) ? table.pixels.back()
                                                                                      : table.pixels.front();
  table.label = label;
  table.label_is_guessed = !is_word(label);
  std::erase(table.pixels, label);
}

// Where the pixels' names are numbered, other columns are remarks, and the numbers give the order: sorting a
// table's columns puts pixel10 before pixel2.
void follow_names(CsvTable& table) {
  const auto& names = table.rows.fields();
  const auto unnumbered = [&](size_t column) { return !has_digit(names[column]); };
  if (std::ranges::count_if(table.pixels, unnumbered) > std::ssize(table.pixels) / 2) return;
  for (const size_t column : table.pixels) {
    if (unnumbered(column)) table.ignored.push_back(escape_non_utf8(names[column]));
  }
  std::erase_if(table.pixels, unnumbered);
  std::ranges::stable_sort(table.pixels, {}, [&](size_t column) { return numbers_in(names[column]); });
}

}  // namespace

CsvTable::CsvTable(std::unique_ptr<Input> input) : rows(std::move(input), /*a 2x2 image has*/ 4) {
  if (!rows.next()) {
    fail(Failure::input,
         "'{}' is not a table of pixels. A CSV file needs a row for each image, with a label and then a "
         "column for each pixel. For image files, use a folder for each class.",
         rows.name());
  }
  const auto& fields = rows.fields();
  columns = fields.size();
  has_header = is_header(rows);
  for (size_t i = 0; i < columns; ++i) {
    if (has_header && !label && is_one_of(label_names, fields[i])) {
      label = i;
    } else if (has_header ? !is_one_of(row_number_names, fields[i]) : i > 0 || !fields[i].empty()) {
      pixels.push_back(i);
    }
  }
  if (!label && square_shape(std::ssize(pixels) - 1)) guess_label(*this);
  if (has_header) follow_names(*this);
  const std::optional<ImageShape> square = square_shape(std::ssize(pixels));
  if (!square) {
    fail(Failure::input,
         "'{}', line {}: its {} columns are not a label and the pixels of a grey square, as MNIST's 785 are. "
         "Remove any other columns. For colour or other shapes, save (count, height, width, channels) with "
         "numpy.savez(FILE, x_train=..., y_train=...).",
         rows.name(), rows.line(), columns);
  }
  shape = *square;
}

std::optional<std::string> CsvTable::read_pixels(std::span<double> values) const {
  const auto& fields = rows.fields();
  const auto wrong_length = [&] {
    return fmt::format("it has {} values, but the first row has {}", fields.size(), columns);
  };
  if (fields.size() > columns || fields.size() <= label.value_or(0)) return wrong_length();
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (pixels[i] >= fields.size()) return wrong_length();  // only remarks may be missing
    const std::optional<double> value = rows.number(fields[pixels[i]]);
    if (!value)
      return fmt::format("'{}' in column {} is not a number", fields[pixels[i]].substr(0, 40), pixels[i] + 1);
    values[i] = *value;
  }
  if (!label) return std::nullopt;
  const std::optional<double> number = rows.number(fields[*label]);
  const bool missing = std::ranges::count(missing_labels, fields[*label]) > 0;
  if (!missing && (!number || *number == std::floor(*number))) return std::nullopt;
  return fmt::format("the label '{}' in column {} is not a name or a whole number", fields[*label],
                     *label + 1);
}

}  // namespace dpdemo
