#pragma once

#include <map>

#include "data/arrays/csv_table.h"

namespace dpdemo {

// Finds the rows of one table that sum up the others, such as a spreadsheet's "Total". A class may be named
// "sum" or "Max" too, so the name alone does not decide: it has to stand on one row only. In any language, a
// row is also known by holding the sum or the mean of the rows above it.
class SummaryRows {
 public:
  // Notes the table's current row, whose pixels are `values`.
  void add(const CsvTable& table, std::span<const double> values);
  // Whether the current row says so in its first cell, where that is not an image's label. It is `faulty` if
  // it is no image in any case.
  bool is_announced(const CsvTable& table, bool faulty) const;

  struct Row {
    int64_t line = 0;
    std::string label;
  };
  // Once all have been added.
  std::vector<Row> summaries() const;
  // Words that stand on one row each, in a column that is otherwise full of numbers. They are no classes,
  // though what they are cannot be known.
  std::vector<Row> stray_words() const;
  // Names that stand on one row each, above or below all the rows of much larger classes. That is where a
  // median or a count stands, in any language.
  std::vector<Row> lone_names_at_the_ends() const;

 private:
  struct ColumnSums {
    std::vector<double> sums;
    std::vector<double> first;
    int64_t rows = 0;
    bool varied = false;

    void add(std::span<const double> values);
    bool are_summed_up_by(std::span<const double> values) const;
  };
  struct Word {
    std::vector<int64_t> lines;
    bool always_sums_up = true;
  };

  bool is_summary(const std::string& label, const Word& word) const;

  ColumnSums all_;
  ColumnSums group_;  // since the last summary, for subtotals
  std::map<std::string, Word> words_;
  int64_t rows_ = 0;
  int64_t numbered_rows_ = 0;
};

}  // namespace dpdemo
