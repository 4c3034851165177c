#include "cli/comparison.h"

#include <fmt/format.h>

#include "core/text.h"

namespace dpdemo {
namespace {

constexpr size_t most_rows = 64;

}  // namespace

std::vector<Changes> combinations(const Options& options) {
  std::vector<Changes> all{{}};
  if (!options.has("compare")) return all;
  for (const std::string& item : split(options.text("compare"), '\n')) {
    const size_t equals = item.find('=');
    const std::string name = item.substr(0, equals);
    const Flag* flag = find_flag(name);
    if (equals == std::string::npos || flag == nullptr || flag->group == "Output" ||
        !flag->only_for.empty()) {
      options.reject("compare",
                     fmt::format("'{}' is not a flag with values, as in precision=fp32,bf16.", item));
    }
    std::vector<Changes> longer;
    for (const Changes& changes : all) {
      for (const std::string& value : split(item.substr(equals + 1), ','))
        longer.emplace_back(changes).emplace_back(name, value);
    }
    if (longer.size() > most_rows)
      options.reject("compare", fmt::format("that makes more than {} rows.", most_rows));
    all = std::move(longer);
  }
  return all;
}

Options changed(Options options, const Changes& changes) {
  for (const auto& [name, value] : changes) options.set(name, value);
  return options;
}

}  // namespace dpdemo
