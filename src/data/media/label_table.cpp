#include "data/media/label_table.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "data/arrays/csv_rows.h"
#include "data/file_kind.h"

// Reads a table, and finds its header and the column that names the files. label_column.cpp finds the labels.
namespace dpdemo {
namespace {

std::string stem_key(std::string_view path) {
  std::string stem = plain_number(lower_case(composed(std::string(media_stem(path)))));
  if (is_digits(stem)) stem.erase(0, std::min(stem.find_first_not_of('0'), stem.size() - 1));
  return stem;
}

// With one folder, "cat/1" for "train/Cat/01.jpg".
std::string key_of(std::string_view path, int64_t folders) {
  std::string key = stem_key(path);
  for (; folders > 0; --folders) {
    path = path.substr(0, path.rfind('/'));
    key.insert(0, lower_case(composed(std::string(path.substr(path.rfind('/') + 1)))) + '/');
  }
  return key;
}

std::string_view without_extension(std::string_view path) {
  return path.substr(0, path.rfind('/') + 1 + media_stem(path).size());
}

// How many folders and names the two paths have in common, from their ends.
int common_ending(std::string_view a, std::string_view b) {
  const std::vector<std::string> left = split(without_extension(a), '/');
  const std::vector<std::string> right = split(without_extension(b), '/');
  return static_cast<int>(std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend()).first -
                          left.rbegin());
}

// Some sets have a text for each image, so only the first few are read.
constexpr size_t most_tables_read = 32;

// A competition's sample submission has made-up labels.
bool may_be_table(std::string_view path, int64_t bytes) {
  const std::string extension = extension_of(path);
  return (extension == "csv" || extension == "tsv" || extension == "txt" || path.ends_with("dataset.json")) &&
         lower_case(path.substr(path.rfind('/') + 1)).find("submission") == std::string::npos &&
         bytes <= 64 * MiB;
}

void add_if_it_names_files(const std::function<std::unique_ptr<Input>()>& open, const FileIndex& index,
                           std::vector<LabelTable>& tables) {
  try {
    LabelTable table(open, index, /*glance=*/true);
    if (table.named_files() > 0 && 2 * table.named_files() >= std::min(table.rows(), index.size()))
      tables.push_back(std::move(table));
  } catch (const Error& error) {
    if (error.kind() != Failure::input) throw;  // otherwise it is some other text
  }
}

}  // namespace

std::vector<LabelTable> find_tables(const FileTree& tree, const FileIndex& index) {
  Entries texts;
  for (const FileTree::Entry& file : tree.files()) {
    if (may_be_table(file.path, file.bytes)) texts.push_back(&file);
  }
  std::ranges::stable_sort(texts, {}, [](const FileTree::Entry* file) {
    return std::pair(std::ranges::count(file->path, '/'), file->path.ends_with(".txt"));
  });
  texts.resize(std::min(texts.size(), most_tables_read));
  std::vector<LabelTable> tables;
  for (const FileTree::Entry* file : texts)
    add_if_it_names_files([&] { return tree.open(*file); }, index, tables);
  return tables;
}

std::vector<LabelTable> find_tables_beside(const std::filesystem::path& root, const FileIndex& index) {
  namespace fs = std::filesystem;
  std::vector<LabelTable> tables;
  std::error_code error;
  size_t read = 0;
  for (fs::directory_iterator item(fs::weakly_canonical(root, error).parent_path(), error), end;
       !error && item != end && read < most_tables_read; item.increment(error)) {
    std::error_code no_file;
    const auto bytes = static_cast<int64_t>(item->file_size(no_file));
    if (no_file || !may_be_table(item->path().string(), bytes)) continue;
    ++read;
    add_if_it_names_files([&] { return open_input(item->path()); }, index, tables);
  }
  return tables;
}

void FileIndex::fill() const {
  Entries namesakes = all_;
  for (int64_t folders = 0; !namesakes.empty(); ++folders) {
    for (const FileTree::Entry* file : namesakes) files_[key_of(file->path, folders)].push_back(file);
    std::erase_if(namesakes, [&](const FileTree::Entry* file) {
      return std::ranges::count(file->path, '/') == folders ||
             files_.at(key_of(file->path, folders)).size() == 1;
    });
  }
}

Entries FileIndex::find(std::string_view name, Part table_part) const {
  constexpr size_t most_compared = 16;
  if (files_.empty()) fill();
  const std::string path = replace_all(name, "\\", "/");
  auto found = files_.find(key_of(path, 0));
  if (found == files_.end()) return {};
  // Tables often have the folders of their author's machine, so only those count that fit.
  for (int64_t folders = 1; folders <= std::ranges::count(path, '/'); ++folders) {
    const auto closer = files_.find(key_of(path, folders));
    if (closer == files_.end()) break;
    found = closer;
  }
  if (found->second.size() > most_compared) return {found->second[0], found->second[1]};

  Entries files = found->second;
  const Part named_part = part_on_path(path);
  std::erase_if(files, [&](const FileTree::Entry* file) {
    const Part part = named_part == Part::none ? Part::none : part_on_path(file->path);
    return part != Part::none && part != named_part;
  });
  if (files.size() < 2) return files;
  const auto fit = [&](const FileTree::Entry* file) {
    return std::tuple(common_ending(file->path, path), extension_of(file->path) == extension_of(path),
                      part_on_path(file->path) == (table_part == Part::none ? Part::train : table_part));
  };
  const auto best = fit(*std::ranges::max_element(files, {}, fit));
  std::erase_if(files, [&](const FileTree::Entry* file) { return fit(file) != best; });
  return files;
}

const std::string& LabelTable::Row::operator[](size_t column) const {
  static const std::string nothing;
  return column < cells.size() ? cells[column] : nothing;
}

LabelTable::LabelTable(const std::function<std::unique_ptr<Input>()>& open, const FileIndex& index,
                       bool glance)
    : index_(index) {
  std::unique_ptr<Input> input = open();
  name_ = input->name();
  const std::filesystem::path path(name_);
  part_ = part_named(path.stem().string());
  if (part_ == Part::none) part_ = part_named(path.parent_path().filename().string());
  if (kind_of(input->head(telling_bytes)) == FileKind::zip)
    fail(Failure::input, "'{}' is a workbook or a zip. In a spreadsheet, save the table as \"CSV UTF-8\".",
         name_);

  if (extension_of(name_) == "json") {
    read_json(*input);
  } else {
    read_text(std::move(input), /*blanks=*/false, glance);
  }
  find_file_column();
  if (named_files_ == 0 && extension_of(name_) != "json") {
    read_text(open(), /*blanks=*/true, glance);
    find_file_column();
  }
  if (named_files_ > 0) find_header();
}

void LabelTable::read_text(std::unique_ptr<Input> input, bool blanks, bool glance) {
  constexpr size_t rows_of_a_glance = 200;
  constexpr size_t widest_glanced_at = 256;  // a wider table holds pixels
  const auto names_a_file = [&](const Row& row) {
    return std::ranges::any_of(row.cells,
                               [&](const std::string& cell) { return !index_.find(cell, part_).empty(); });
  };
  rows_.clear();
  for (CsvRows text(std::move(input), blanks ? 1 : 2); text.next();) {
    Row& row = rows_.emplace_back(Row{text.line()});
    if (blanks) {
      std::istringstream words{std::string(text.fields()[0])};
      for (std::string word; words >> word;) row.cells.push_back(word);
    } else {
      // Cells that were pasted from a web page end in no-break spaces.
      for (const std::string_view field : text.fields())
        row.cells.emplace_back(trimmed(replace_all(field, "\u00a0", " ")));
    }
    if (glance && (row.cells.size() > widest_glanced_at ||
                   (rows_.size() == rows_of_a_glance && std::ranges::none_of(rows_, names_a_file)))) {
      return rows_.clear();
    }
  }
}

// {"labels": [["00000/img00000000.png", 6], ...]}
void LabelTable::read_json(Input& input) {
  const auto json = nlohmann::json::parse(input.head(input.size()), nullptr, /*allow_exceptions=*/false);
  const auto is_pair = [](const nlohmann::json& item) {
    return item.is_array() && item.size() == 2 && item[0].is_string() &&
           (item[1].is_number() || item[1].is_string());
  };
  if (!json.contains("labels") || !json["labels"].is_array() ||
      !std::ranges::all_of(json["labels"], is_pair)) {
    fail(Failure::input,
         "'{}' does not have StyleGAN's list of \"labels\", with a file and a class in each. "
         "Give --labels a CSV file with those two columns.",
         name_);
  }
  rows_ = {{0, {"file", "label"}}};
  for (const nlohmann::json& item : json["labels"])
    rows_.push_back(
        {0, {item[0].get<std::string>(), item[1].is_string() ? item[1].get<std::string>() : item[1].dump()}});
}

// Whether it goes up by one from 0 or 1, as the index that pandas and R write does.
bool LabelTable::counts_rows(size_t column) const {
  int64_t last = -1;
  size_t numbers = 0;
  for (const Row& row : rows_) {
    if (!is_digits(row[column]) || row[column].size() > 9) continue;
    const int64_t number = std::stoi(row[column]);
    if (numbers++ == 0 ? number > 1 : number != last + 1) return false;
    last = number;
  }
  return numbers > 2 && 2 * numbers > rows_.size();
}

// The column that names the most files. Where files are named by numbers, an index names them too, and
// wrongly.
void LabelTable::find_file_column() {
  columns_ = named_files_ = 0;
  for (const Row& row : rows_) columns_ = std::max(columns_, row.cells.size());
  std::tuple<size_t, size_t> best;
  for (size_t column = 0; column < columns_; ++column) {
    std::set<const FileTree::Entry*> named;
    size_t with_extension = 0;
    for (const Row& row : rows_) {
      const Entries files = row[column].empty() ? Entries{} : index_.find(row[column], part_);
      if (!files.empty() && named.insert(files[0]).second && without_extension(row[column]) != row[column])
        ++with_extension;
    }
    const bool index = counts_rows(column) && columns_ > 2;
    const std::tuple score(with_extension, named.size() * (index ? 5 : 6));
    if (score <= best) continue;
    best = score;
    file_column_ = column;
    named_files_ = named.size();
  }
  for (Row& row : rows_)
    row.files = row[file_column_].empty() ? Entries{} : index_.find(row[file_column_], part_);
}

// The header is the last row above the first file's that is not a row for a missing file. Above it are
// titles.
void LabelTable::find_header() {
  const auto names_a_file = [](const Row& row) { return !row.files.empty(); };
  // pandas names columns 0, 1 and so on when it is given no names.
  const std::vector<std::string>& top = rows_[0].cells;
  const auto again = [&](const Row& row) { return row.files == rows_[0].files; };
  const bool numbered =
      top == std::vector<std::string>{"0", "1"} || top == std::vector<std::string>{"", "0", "1"};
  if (numbered && (rows_[0].files.empty() || std::ranges::count_if(rows_, again) > 1)) {
    rows_.erase(rows_.begin());
    return;
  }

  std::vector<std::set<std::string>> values(columns_);
  for (size_t column = 0; column < columns_; ++column) values[column] = values_in(column);
  size_t header = std::ranges::find_if(rows_, names_a_file) - rows_.begin();
  const auto is_data = [&](const Row& row) {
    const std::string& name = row[file_column_];
    if (without_extension(name) != name || row[0].starts_with('#')) return true;
    for (size_t column = 0; column < columns_; ++column) {
      if (values[column].contains(row[column])) return true;
    }
    return std::ranges::any_of(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  };
  while (header > 0 && is_data(rows_[header - 1])) --header;
  if (header == 0) return;
  // A row of units or of explanations may stand below the names.
  const auto says_label = [](const std::string& cell) { return lower_case(cell) == "label"; };
  if (header > 1 && std::ranges::any_of(rows_[header - 2].cells, says_label) &&
      std::ranges::none_of(rows_[header - 1].cells, says_label)) {
    --header;
  }
  header_ = rows_[header - 1];
  rows_.erase(rows_.begin(), rows_.begin() + static_cast<int64_t>(header));
  std::erase_if(rows_,
                [&](const Row& row) { return row.cells == header_.cells; });  // of tables that were joined
  // R leaves out the name of its index.
  if (header_.cells.size() + 1 == columns_ && !header_[0].empty() && file_column_ > 0 && counts_rows(0))
    header_.cells.insert(header_.cells.begin(), "");
}

// Of the rows that name a file.
std::set<std::string> LabelTable::values_in(size_t column) const {
  std::set<std::string> values;
  for (const Row& row : rows_) {
    if (!row.files.empty() && !row[column].empty()) values.insert(row[column]);
  }
  return values;
}

}  // namespace dpdemo
