#pragma once

#include <optional>
#include <string_view>

#include "data/input.h"

namespace dpdemo {

// A table of text, row by row, however a spreadsheet saved it. Blank rows, and titles above the table, are
// passed over.
class CsvRows {
 public:
  explicit CsvRows(std::unique_ptr<Input> input);

  // False at the end.
  bool next();
  // Without their quotes and blanks, or the empty ones at the row's end. They last until `next`.
  const std::vector<std::string_view>& fields() const { return fields_; }
  const std::string& name() const { return stream_.name(); }
  int64_t line() const { return line_number_; }
  // Nothing unless it is a finite number.
  std::optional<float> number(std::string_view field) const;

 private:
  bool read_line();
  void find_separator();
  void split_line();

  ByteStream stream_;
  std::vector<uint8_t> buffer_;
  std::string_view unread_;
  bool after_return_ = false;
  std::string line_;
  int64_t line_number_ = 0;
  char separator_ = 0;  // until the table starts
  std::vector<std::string_view> fields_;
};

}  // namespace dpdemo
