#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dpdemo {

// A row of one of our own tables in data/, which are compiled in. A fault in them is dpdemo's, not the
// user's.
class TableRow {
 public:
  static std::vector<TableRow> read_all(std::string_view csv);

  const std::string& text(const std::string& column) const { return cells_.at(column); }
  std::optional<double> figure(const std::string& column) const;  // none for an empty cell
  double number(const std::string& column) const;
  int integer(const std::string& column) const { return static_cast<int>(number(column)); }

 private:
  std::string line_;
  std::map<std::string, std::string> cells_;
};

}  // namespace dpdemo
