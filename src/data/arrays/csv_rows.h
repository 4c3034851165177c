#pragma once

#include <optional>
#include <string_view>

#include "data/input.h"

namespace dpdemo {

// A table of text, row by row, however a spreadsheet saved it: with commas, semicolons, tabs or bars, with
// any line ends, and perhaps gzipped. Blank rows are passed over. Text in UTF-16 has to say so by a
// byte-order mark. Any other bytes are handed on as they are.
class CsvRows {
 public:
  // The table starts at the first row that has `fewest_columns` cells. Rows above that one are titles.
  CsvRows(std::unique_ptr<Input> input, int fewest_columns);

  // False at the end.
  bool next();
  // Without their quotes and blanks, or the empty ones at the row's end. They last until `next`.
  const std::vector<std::string_view>& fields() const { return fields_; }
  const std::string& name() const { return stream_.name(); }
  int64_t line() const { return line_number_; }  // on which the row starts
  // Nothing unless it is a finite number that a float has room for.
  std::optional<double> number(std::string_view field) const;

 private:
  bool read_more();
  bool append_line();
  void find_separator();
  void read_rest_of_row();
  bool split_row();
  void unquote_fields();

  ByteStream stream_;
  int fewest_columns_;
  std::string buffer_;
  std::string_view unread_;
  bool after_return_ = false;
  std::string row_;
  int64_t lines_read_ = 0;
  int64_t line_number_ = 0;
  char separator_ = 0;  // until the table starts
  std::vector<std::string_view> fields_;
};

}  // namespace dpdemo
