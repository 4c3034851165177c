#include "estimate/constants.h"

#include <algorithm>

#include "core/error.h"
#include "estimate/table_row.h"

namespace dpdemo {
namespace {

constexpr std::string_view stored_csv =
#include "calibration_csv.inc"
    ;

}  // namespace

const Constants& calibrated() {
  static const Constants constants = [] {
    const std::vector<TableRow> rows = TableRow::read_all(stored_csv);
    Constants read;
    for (const NamedConstant& constant : named_constants) {
      const auto row =
          std::ranges::find(rows, constant.name, [](const TableRow& each) { return each.text("name"); });
      expect(row != rows.end(), "data/calibration.csv has every constant");
      read.*constant.value = row->number("value");
    }
    return read;
  }();
  return constants;
}

std::string calibration_csv(const Constants& constants) {
  std::string csv = "name,value\n";
  for (const NamedConstant& constant : named_constants)
    csv += fmt::format("{},{:.3g}\n", constant.name, constants.*constant.value);
  return csv;
}

}  // namespace dpdemo
