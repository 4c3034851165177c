#include "data/arrays/csv_summaries.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.h"
#include "data/file_tree.h"

namespace dpdemo {
namespace {

constexpr std::array<std::string_view, 17> summary_words{
    "total",  "totals", "subtotal", "sum", "sums",    "summary", "mean",  "average", "avg",
    "median", "min",    "minimum",  "max", "maximum", "std",     "stdev", "count"};

// As in "TOTAL:", "Grand Total" or "Sum of all".
bool has_summary_word(std::string_view cell) {
  std::string text = lower_case(cell);
  std::ranges::replace_if(
      text, [](char letter) { return std::string_view(":()").find(letter) != std::string::npos; }, ' ');
  return std::ranges::any_of(
      split(text, ' '), [](const std::string& word) { return std::ranges::count(summary_words, word) > 0; });
}

}  // namespace

void SummaryRows::ColumnSums::add(std::span<const double> values) {
  if (rows++ == 0) {
    first.assign(values.begin(), values.end());
    sums.assign(values.size(), 0);
  }
  varied = varied || !std::ranges::equal(values, first);
  for (size_t i = 0; i < values.size(); ++i) sums[i] += values[i];
}

// A spreadsheet may have rounded them: whole numbers to whole numbers, and fractions to two places.
bool SummaryRows::ColumnSums::are_summed_up_by(std::span<const double> values) const {
  if (!varied) return false;  // every image would be the mean of its copies
  const auto are_shares = [&](double share) {
    const double rounding = std::ranges::max(values) >= 16 ? 0.5 : 0.005;
    return std::ranges::equal(
        values, sums, [&](double value, double sum) { return std::abs(value - share * sum) <= rounding; });
  };
  return are_shares(1) || are_shares(1 / static_cast<double>(rows));
}

void SummaryRows::add(const CsvTable& table, std::span<const double> values) {
  if (!table.label) return;
  ++rows_;
  const std::string_view label = table.rows.fields()[*table.label];
  if (table.rows.number(label)) {
    ++numbered_rows_;
  } else {
    Word& word = words_[std::string(label)];
    word.lines.push_back(table.rows.line());
    word.always_sums_up =
        word.always_sums_up && (all_.are_summed_up_by(values) || group_.are_summed_up_by(values));
    if (word.always_sums_up) {
      group_ = {};
      return;
    }
  }
  all_.add(values);
  group_.add(values);
}

bool SummaryRows::is_announced(const CsvTable& table, bool faulty) const {
  const auto& cells = table.rows.fields();
  const auto first = std::ranges::find_if_not(cells, &std::string_view::empty);
  if (table.rows.number(*first) || !has_summary_word(*first)) return false;
  if (words_.contains(std::string(*first))) return false;
  if (faulty) return true;
  // In a column of row numbers, with the sum of the labels beside it. A column of names may have a "Max".
  const auto column = static_cast<size_t>(first - cells.begin());
  return table.label != column && lower_case(*first).find("total") != std::string::npos;
}

bool SummaryRows::is_summary(const std::string& label, const Word& word) const {
  const bool others_repeat = rows_ > std::ssize(words_);
  return word.always_sums_up || (word.lines.size() == 1 && others_repeat && has_summary_word(label));
}

std::vector<SummaryRows::Row> SummaryRows::summaries() const {
  std::vector<Row> rows;
  for (const auto& [label, word] : words_) {
    if (!is_summary(label, word)) continue;
    for (const int64_t line : word.lines) rows.push_back({line, label});
  }
  return rows;
}

std::vector<SummaryRows::Row> SummaryRows::lone_names_at_the_ends() const {
  constexpr size_t smallest_class = 5;
  std::vector<Row> lone;
  std::vector<int64_t> ends;  // the first and the last line of each class
  for (const auto& [label, word] : words_) {
    if (is_summary(label, word)) continue;
    if (word.lines.size() == 1) {
      lone.push_back({word.lines[0], label});
    } else if (word.lines.size() >= smallest_class) {
      ends.insert(ends.end(), {word.lines.front(), word.lines.back()});
    } else {
      return {};  // rare classes are usual in this table
    }
  }
  if (numbered_rows_ > 0 || ends.size() < 4) return {};
  const auto span = std::ranges::minmax(ends);
  const auto is_inside = [&](const Row& row) { return row.line > span.min && row.line < span.max; };
  if (std::ranges::any_of(lone, is_inside)) return {};
  return lone;
}

std::vector<SummaryRows::Row> SummaryRows::stray_words() const {
  std::vector<Row> strays;
  for (const auto& [label, word] : words_) {
    if (is_summary(label, word)) continue;
    if (word.lines.size() > 1) return {};
    strays.push_back({word.lines[0], label});
  }
  if (numbered_rows_ < 10 * std::ssize(strays)) return {};
  return strays;
}

}  // namespace dpdemo
