#pragma once

#include "data/arrays/csv_rows.h"
#include "data/preprocessing.h"

namespace dpdemo {

// A CSV file with its first row read, and what that says about the columns.
struct CsvTable {
  CsvRows rows;
  bool has_header = false;
  size_t columns = 0;
  std::optional<size_t> label;
  bool label_is_guessed = false;
  std::vector<size_t> pixels;        // their columns, row by row of the image
  std::vector<std::string> ignored;  // the names of the other columns
  ImageShape shape;

  explicit CsvTable(std::unique_ptr<Input> input);

  // Of the current row. Returns what is wrong with the row, if anything is.
  std::optional<std::string> read_pixels(std::span<double> values) const;
};

}  // namespace dpdemo
