#pragma once

#include <functional>
#include <optional>
#include <set>
#include <unordered_map>

#include "data/media/class_folders.h"

// Tables that give each file's class.
namespace dpdemo {

// Finds files by the names that tables give them: with or without folders and extensions, in either case,
// and without the leading zeros that a spreadsheet drops.
class FileIndex {
 public:
  explicit FileIndex(const Entries& files) : all_(files) {}

  size_t size() const { return all_.size(); }

  // The files that fit best. Between train/1.png and test/1.png, the table's own part decides.
  Entries find(std::string_view name, Part table_part) const;

 private:
  void fill() const;

  const Entries& all_;
  // Under "stem", and with as many folders before that as tell files apart. It is filled on first use, since
  // most sets have no table.
  mutable std::unordered_map<std::string, Entries> files_;
};

struct TableLabels {
  std::vector<NamedFile> files;  // in the tree's order
  std::string column;            // "the column 'breed'"
  bool plainly_labels = false;   // no guess was needed to choose the column
  std::vector<LeftOut> left_out;
};

// A CSV file, a list with blanks between its columns, or StyleGAN's dataset.json.
class LabelTable {
 public:
  // `open` gives the file. With `glance`, a table whose first rows name no file is read no further.
  LabelTable(const std::function<std::unique_ptr<Input>()>& open, const FileIndex& index, bool glance);

  const std::string& name() const { return name_; }
  bool is_for_testing() const { return part_ == Part::validation || part_ == Part::test; }  // by its name
  // The number of different files that it names.
  size_t named_files() const { return named_files_; }
  size_t rows() const { return rows_.size(); }

  // Fails unless it is plain which column has the labels. Where no header says so, a column of the `known`
  // class names does.
  TableLabels labels(bool skip_bad, const std::set<std::string>& known = {}) const;

 private:
  struct Row {
    int64_t line = 0;
    std::vector<std::string> cells;
    Entries files;  // that its name fits

    const std::string& operator[](size_t column) const;  // empty past the row's end
  };

  void read_text(std::unique_ptr<Input> input, bool blanks, bool glance);
  void read_json(Input& input);
  void find_file_column();
  void find_header();
  bool counts_rows(size_t column) const;
  std::set<std::string> values_in(size_t column) const;
  std::optional<size_t> split_column() const;
  std::optional<size_t> named_label_column() const;
  std::vector<size_t> label_columns(const std::set<std::string>& known, bool& plainly) const;
  std::string label_of(const Row& row, const std::vector<size_t>& columns) const;
  std::string place_of(const Row& row) const;

  const FileIndex& index_;
  std::string name_;
  Part part_ = Part::none;
  std::vector<Row> rows_;  // below the header
  Row header_;
  size_t columns_ = 0;
  size_t file_column_ = 0;
  size_t named_files_ = 0;
};

// The tables in the tree that name its files.
std::vector<LabelTable> find_tables(const FileTree& tree, const FileIndex& index);
// Those in the folder above `root`.
std::vector<LabelTable> find_tables_beside(const std::filesystem::path& root, const FileIndex& index);

}  // namespace dpdemo
