#include "estimate/table_row.h"

#include <charconv>

#include "core/error.h"
#include "core/text.h"

namespace dpdemo {

std::vector<TableRow> TableRow::read_all(std::string_view csv) {
  const std::vector<std::string> lines = split(csv, '\n');
  const std::vector<std::string> columns = split(lines[0], ',');
  std::vector<TableRow> rows;
  for (size_t line = 1; line < lines.size(); ++line) {
    if (lines[line].empty()) continue;
    const std::vector<std::string> cells = split(lines[line], ',');
    if (cells.size() != columns.size())
      fail(Failure::internal, "data/: '{}' does not have a cell for each column", lines[line]);
    TableRow& row = rows.emplace_back();
    row.line_ = lines[line];
    for (size_t column = 0; column < columns.size(); ++column) row.cells_[columns[column]] = cells[column];
  }
  return rows;
}

std::optional<double> TableRow::figure(const std::string& column) const {
  const std::string& cell = text(column);
  if (cell.empty()) return std::nullopt;
  double value = 0;
  const auto read = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (read.ec != std::errc{} || read.ptr != cell.data() + cell.size())
    fail(Failure::internal, "data/: '{}' has '{}' for {}", line_, cell, column);
  return value;
}

double TableRow::number(const std::string& column) const {
  const std::optional<double> value = figure(column);
  if (!value) fail(Failure::internal, "data/: '{}' has no {}", line_, column);
  return *value;
}

}  // namespace dpdemo
