#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/error.h"
#include "core/text.h"
#include "data/media/label_table.h"
#include "data/summary.h"

// Finds the labels in a table whose files have been found.
namespace dpdemo {
namespace {

// 2 for "Label", 1 for other names of such a column, as "class_id" is, and otherwise 0.
int label_likeness(std::string_view header) {
  constexpr std::array<std::string_view, 10> words{"label",   "labels", "class", "target",    "category",
                                                   "species", "breed",  "y",     "diagnosis", "digit"};
  std::string name = lower_case(header);
  if (name == "label") return 2;
  std::erase_if(name, [](char letter) { return letter < 'a' || letter > 'z'; });
  for (const std::string_view ending : {"", "id", "name", "index", "idx", "label"}) {
    if (name.ends_with(ending) && std::ranges::count(words, name.substr(0, name.size() - ending.size())) > 0)
      return 1;
  }
  return 0;
}

// Empty for the ways in which programs write a gap.
std::string tidy_label(const std::string& cell) {
  const std::string lower = lower_case(cell);
  const bool formula_error = cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'));
  if (cell == "NA" || cell == "NULL" || lower == "nan" || lower == "n/a" || lower == "#n/a" || formula_error)
    return "";
  return plain_number(composed(cell));
}

// Grades such as 0, 0.5 and 1 are classes. Fractions that hardly repeat are not.
bool are_measurements(const std::vector<NamedFile>& files, const std::set<std::string>& labels) {
  const auto is_numeric = [](const std::string& label) {
    return label.find_first_not_of("0123456789.,-+e") == std::string::npos;
  };
  const auto has_point = [](const std::string& label) {
    return label.find_first_of(".,") != std::string::npos;
  };
  return labels.size() > 3 && 2 * labels.size() > files.size() && std::ranges::all_of(labels, is_numeric) &&
         std::ranges::any_of(labels, has_point);
}

void count_row(LeftOut& rows, const std::string& place) {
  if (rows.count++ == 0) rows.example = place;
}

}  // namespace

std::string LabelTable::place_of(const Row& row) const {
  return row.line == 0 ? fmt::format("'{}'", name_) : fmt::format("'{}', line {}", name_, row.line);
}

// One whose values are train, val and test.
std::optional<size_t> LabelTable::split_column() const {
  for (size_t column = 0; column < columns_; ++column) {
    const std::set<std::string> values = values_in(column);
    if (!values.empty() && label_likeness(header_[column]) == 0 &&
        std::ranges::all_of(values, names_only_a_part))
      return column;
  }
  return std::nullopt;
}

// Of a class's number and its name, the name is taken.
std::optional<size_t> LabelTable::named_label_column() const {
  std::optional<size_t> chosen;
  for (size_t column = 0; column < columns_; ++column) {
    if (column == file_column_ || label_likeness(header_[column]) == 0) continue;
    if (label_likeness(header_[column]) == 2) return column;
    if (!chosen || std::ranges::all_of(values_in(*chosen), is_digits)) chosen = column;
  }
  for (size_t column = 0; chosen && column < columns_; ++column) {
    if (column == file_column_ || label_likeness(header_[column]) == 0) continue;
    std::set<std::pair<std::string, std::string>> pairs;
    for (const Row& row : rows_) {
      if (!row.files.empty() && !row[column].empty()) pairs.emplace(row[column], row[*chosen]);
    }
    if (pairs.size() != values_in(column).size() || pairs.size() != values_in(*chosen).size()) {
      fail(Failure::input,
           "'{}' has the columns '{}' and '{}', which differ. Rename the one that you mean to 'label'.",
           name_, header_[column], header_[*chosen]);
    }
  }
  return chosen;
}

// One column, or one for each class, with a 1 in that of the file's class.
std::vector<size_t> LabelTable::label_columns(const std::set<std::string>& known, bool& plainly) const {
  plainly = true;
  if (const auto named = named_label_column()) return {*named};
  const std::optional<size_t> split = split_column();
  std::vector<size_t> left;
  bool flags = !header_.cells.empty();
  for (size_t column = 0; column < columns_; ++column) {
    const std::set<std::string> values = values_in(column);
    // A column in which nearly every file has its own value holds sizes, remarks or other names.
    const bool too_many = named_files_ >= 20 && 2 * values.size() > named_files_;
    if (column == file_column_ || column == split || values.empty() || too_many) continue;
    if (counts_rows(column)) continue;
    if (std::ranges::includes(known, values) && !std::ranges::all_of(values, is_digits)) return {column};
    flags &= std::ranges::all_of(values, [](const std::string& value) {
      return tidy_label(value) == "0" || tidy_label(value) == "1";
    });
    left.push_back(column);
  }
  plainly = left.size() == 1 ? header_.cells.empty() && columns_ == 2 : flags;
  if (left.size() == 1 || (flags && !left.empty())) return left;
  fail(Failure::input, "cannot tell which column of '{}' has the classes. {}", name_,
       header_.cells.empty() ? "Add a first row that names the columns, and name that one 'label'."
                             : "Name that one 'label'.");
}

std::string LabelTable::label_of(const Row& row, const std::vector<size_t>& columns) const {
  if (columns.size() == 1) return tidy_label(row[columns[0]]);
  std::string label;
  for (const size_t column : columns) {
    if (tidy_label(row[column]) != "1") continue;
    if (!label.empty() && !row.files.empty()) {
      fail(Failure::input,
           "{}: the file is both '{}' and '{}', and a classifier needs one class for each. Add a "
           "column named 'label' that gives it.",
           place_of(row), label, header_[column]);
    }
    label = header_[column];
  }
  return label;
}

TableLabels LabelTable::labels(bool skip_bad, const std::set<std::string>& known) const {
  TableLabels result;
  const std::vector<size_t> columns = label_columns(known, result.plainly_labels);
  const std::optional<size_t> split = split_column();
  result.column = columns.size() > 1            ? "the columns of ones and zeros"
                  : header_[columns[0]].empty() ? fmt::format("column {}", columns[0] + 1)
                                                : fmt::format("the column '{}'", header_[columns[0]]);
  const std::set<std::string> values = values_in(columns[0]);
  std::map<const FileTree::Entry*, const Row*> rows_of_files;
  std::map<std::string, LeftOut> missing;  // by class
  LeftOut remarks{.what = "with no file in the data"};
  LeftOut unlabelled{.what = "whose label is empty or NA"};
  for (const Row& row : rows_) {
    const std::string& name = row[file_column_];
    const std::string label = label_of(row, columns);
    const auto refuse = [&](const std::string& fault) {
      fail(Failure::input, "{}: '{}' {}", place_of(row), escape_non_utf8(name), fault);
    };
    if (row.files.size() > 1) {
      refuse(fmt::format("could be '{}' or '{}'. Write its folder and extension in the table.",
                         row.files[0]->path, row.files[1]->path));
    }
    if (row.files.empty()) {
      const bool like_a_file = media_stem(name) != name || values.contains(row[columns[0]]) ||
                               name.find_first_of("0123456789") != std::string::npos;
      if (label.empty() || !like_a_file || row[0].starts_with('#')) {
        count_row(remarks, fmt::format("line {}", row.line));
      } else if (skip_bad) {
        count_row(missing[label], name);
      } else {
        refuse(escape_non_utf8(name) != name
                   ? "is not UTF-8, and no file has that name. In a spreadsheet, "
                     "save the table as \"CSV UTF-8\"."
                   : "is not among the data's files, or not in a format that dpdemo reads. Correct the row, "
                     "or add --skip-bad to go on without such rows.");
      }
    } else if (label.empty()) {
      count_row(unlabelled, name);
    } else if (const Row* first = rows_of_files.try_emplace(row.files[0], &row).first->second;
               label_of(*first, columns) != label) {
      refuse(fmt::format(
          "is '{}' here, and '{}' on line {}. A classifier needs one class for each file, so remove "
          "one of the rows.",
          label, label_of(*first, columns), first->line));
    }
  }

  std::set<std::string> classes;
  result.files.reserve(rows_of_files.size());
  for (const auto& [file, row] : rows_of_files) {
    result.files.push_back(
        {file, label_of(*row, columns), split ? part_named((*row)[*split]) : part_on_path(file->path)});
    classes.insert(result.files.back().label);
  }
  if (are_measurements(result.files, classes)) {
    fail(Failure::input,
         "{} of '{}' holds measurements, such as {}, and a classifier needs classes. Give each file's class "
         "as a name or a whole number, in a column named 'label'.",
         result.column, name_, *classes.rbegin());
  }
  if (split) result.column += fmt::format(", with the parts in column {},", *split + 1);

  LeftOut absent{.what = "whose file is missing"};
  std::vector<LeftOut> faults;
  for (const auto& [label, rows] : missing) {
    if (!classes.contains(label)) {
      faults.push_back(
          {rows.count, fmt::format("of the class '{}', whose files are all missing", label), rows.example});
    } else if (absent.count += rows.count; absent.example.empty()) {
      absent.example = rows.example;
    }
  }
  faults.insert(faults.end(), {absent, unlabelled, remarks});
  for (LeftOut& rows : faults) {
    if (rows.count == 0) continue;
    rows.what = plural(rows.count, "row") + ' ' + rows.what;
    result.left_out.push_back(std::move(rows));
  }
  return result;
}

}  // namespace dpdemo
