#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/arrays/csv_summaries.h"
#include "data/arrays/labels.h"
#include "data/arrays/pixel_scale.h"
#include "data/arrays/readers.h"

// A row for each image, with a label and the pixels of a grey square, as Kaggle gives MNIST.
namespace dpdemo {
namespace {

// Where no column is named as the label, the first is taken. This watches for signs that it is not.
class LabelGuess {
 public:
  void add(std::span<const double> pixels) {
    if (last_column_.size() <= most_telling) last_column_.insert(pixels.back());
    brightest_ = std::max(brightest_, std::ranges::max(pixels));
  }

  void check(const CsvTable& table, int64_t labels, int64_t rows) const {
    const std::string doubt = find_doubt(labels, rows);
    if (doubt.empty()) return;
    fail(Failure::input,
         "'{}' {}. Give it a header with a name for each of its {} columns, and name the right one 'label'.",
         table.rows.name(), doubt, table.columns);
  }

 private:
  static constexpr size_t most_telling = 256;

  std::string find_doubt(int64_t labels, int64_t rows) const {
    if (labels == 1) return "has the same value all down its first column";
    if (labels == rows && rows >= 20) return "has another value on every row of its first column";
    const auto values = std::ssize(last_column_);
    const double largest = *last_column_.rbegin();
    const bool counts_classes =
        values > 1 && largest <= static_cast<double>(values) && brightest_ > largest + 1;
    if (counts_classes && labels > std::max<int64_t>(16, 3 * values))
      return "seems to have its labels in the last column, and not in the first";
    return "";
  }

  std::set<double> last_column_;
  double brightest_ = 0;
};

std::string label_origin(const CsvTable& table) {
  return fmt::format("column {}{}", table.label.value_or(0) + 1,
                     table.label_is_guessed ? ", since none is named 'label'" : "");
}

class CsvReader {
 public:
  CsvReader(const FileTree& tree, const FileTree::Entry& train, const FileTree::Entry* test,
            const DataRequest& request)
      : tree_(tree),
        train_(train),
        test_(request.needs_labels ? test : nullptr),
        request_(request),
        scale_(request) {}

  Dataset read() {
    Dataset data = read_tables();
    is_first_reading_ = false;
    const auto name_of = [&](ImagePlace place) {
      return fmt::format("{}, line {}", tree_.name(place.in_test ? *test_ : train_), place.position);
    };
    if (scale_.settle(name_of)) {
      data = {};  // frees the first reading
      data = read_tables();
    }
    data.left_out = left_out_;
    scale_.report(data);
    return data;
  }

 private:
  // What was left out of one table.
  struct Omissions {
    std::vector<SummaryRows::Row> summaries;
    int64_t bad_rows = 0;
    std::string first_fault;
  };

  void record(int64_t count, const std::string& noun, const std::string& why, const std::string& example) {
    if (is_first_reading_ && count > 0)
      left_out_.push_back(
          {count, fmt::format("{}{} {}", noun, count == 1 ? "" : "s", why), escape_non_utf8(example)});
  }

  bool is_transposed() const { return is_emnist(train_.file_name()) && !request_.early_reading; }

  Dataset read_tables() {
    CsvTable train(tree_.open(train_));
    if (!train.label && request_.needs_labels) {
      fail(Failure::input,
           "'{}' has pixels but no labels. Name their column 'label', or use the file that has one.",
           train.rows.name());
    }
    std::optional<CsvTable> test;
    if (test_ != nullptr) {
      test.emplace(tree_.open(*test_));
      expect_same_shape(test->rows.name(), test->shape, train.rows.name(), train.shape);
      if (!test->label) {
        record(1, "table", "with no labels", test_->path);
        test.reset();
      }
    }
    if (!train.ignored.empty())
      record(std::ssize(train.ignored), "column", "with no pixels", train.ignored[0]);

    Labels labels(request_.early_reading);
    auto train_images = read_rows(train, /*in_test=*/false, labels);
    auto test_images = test ? read_rows(*test, /*in_test=*/true, labels) : nullptr;
    Dataset data{.shape = train.shape};
    labels.complete(data, std::move(train_images), std::move(test_images),
                    emnist_classes(is_transposed() ? train_.file_name() : ""));
    if (is_transposed()) data.notes.emplace_back(emnist_note);
    data.origins = {request_.needs_labels ? label_origin(train) : "", "'" + train_.path + "'",
                    test ? "'" + test_->path + "'" : ""};
    return data;
  }

  std::unique_ptr<StoredImages> read_rows(CsvTable& table, bool in_test, Labels& labels) {
    auto images = std::make_unique<StoredImages>(table.shape, request_.memory_bytes);
    std::vector<double> values(table.pixels.size());
    std::vector<uint8_t> pixels(values.size());
    const bool checks_guess = table.label_is_guessed && request_.needs_labels && !in_test &&
                              !request_.evaluate_only && !request_.early_reading;
    LabelGuess guess;
    SummaryRows sums;
    Omissions omitted;
    for (bool more = !table.has_header || table.rows.next(); more; more = table.rows.next()) {
      const ImagePlace place{in_test, table.rows.line()};
      if (scale_.leaves_out(place)) continue;
      const std::optional<std::string> fault = table.read_pixels(values);
      if (!request_.early_reading && sums.is_announced(table, fault.has_value())) {
        const auto first = std::ranges::find_if_not(table.rows.fields(), &std::string_view::empty);
        omitted.summaries.push_back({place.position, std::string(*first)});
      } else if (fault) {
        skip_bad_row(table, place.position, *fault, omitted);
      } else {
        if (!request_.early_reading) sums.add(table, values);
        if (checks_guess) guess.add(values);
        scale_.to_bytes(place, values, pixels);
        is_transposed() ? images->add_transposed(pixels) : images->add(pixels);
        images->labels().push_back(add_label(table, labels));
      }
    }
    if (images->size() == 0) {
      fail(Failure::input, "'{}' holds no usable images. {}", table.rows.name(),
           omitted.bad_rows > 0 ? omitted.first_fault : "Use a file that has some.");
    }
    if (is_first_reading_) leave_out_summaries(table, in_test, sums, omitted);
    if (checks_guess) guess.check(table, labels.count(), images->size());
    return images;
  }

  int32_t add_label(const CsvTable& table, Labels& labels) const {
    if (!request_.needs_labels) return labels.add(0, table.rows.name());
    const std::string_view text = table.rows.fields()[*table.label];
    const std::optional<double> number = table.rows.number(text);
    const std::optional<int64_t> whole = number ? whole_label(*number) : std::nullopt;  // "3.0" is 3
    const bool is_name =
        !whole || (request_.early_reading && (*whole < 0 || *whole >= most_classes_in_arrays));
    return is_name ? labels.add(text, table.rows.name()) : labels.add(*whole, table.rows.name());
  }

  void skip_bad_row(const CsvTable& table, int64_t line, const std::string& fault, Omissions& omitted) const {
    if (omitted.bad_rows++ == 0)
      omitted.first_fault = fmt::format("{}, line {}: {}", table.rows.name(), line, escape_non_utf8(fault));
    if (!request_.skip_bad)
      fail(Failure::input, "{}. Correct the row, or add --skip-bad to go on without it.",
           omitted.first_fault);
  }

  // These rows have been read as images, so a second reading follows.
  void leave_out_summaries(const CsvTable& table, bool in_test, const SummaryRows& sums, Omissions& omitted) {
    for (const SummaryRows::Row& row : sums.summaries()) {
      scale_.leave_out({in_test, row.line});
      omitted.summaries.push_back(row);
    }
    for (const SummaryRows::Row& row : sums.stray_words()) {
      skip_bad_row(table, row.line, fmt::format("its label is '{}', but the others are numbers", row.label),
                   omitted);
      scale_.leave_out({in_test, row.line});
    }
    // A test set may well have one image of a class.
    for (const SummaryRows::Row& row : sums.lone_names_at_the_ends()) {
      if (in_test || request_.evaluate_only) break;
      skip_bad_row(
          table, row.line,
          fmt::format(
              "its label '{}' is on no other row, as a summary's is (if it is a class, move the row to the "
              "middle of the table)",
              row.label),
          omitted);
      scale_.leave_out({in_test, row.line});
    }
    if (!omitted.summaries.empty()) {
      const SummaryRows::Row& first =
          *std::ranges::min_element(omitted.summaries, {}, &SummaryRows::Row::line);
      record(std::ssize(omitted.summaries), "row", "summing up the others",
             fmt::format("{}, line {}: {}", table.rows.name(), first.line, first.label));
    }
    record(omitted.bad_rows, "row", "that cannot be used", omitted.first_fault);
  }

  const FileTree& tree_;
  const FileTree::Entry& train_;
  const FileTree::Entry* test_;
  const DataRequest& request_;
  PixelScale scale_;
  bool is_first_reading_ = true;
  std::vector<LeftOut> left_out_;
};

// The one file whose name has this word, or null.
const FileTree::Entry* find_table(const FileTree& tree, const std::vector<const FileTree::Entry*>& tables,
                                  std::string_view word) {
  std::vector<std::string> names;
  for (const FileTree::Entry* file : tables) {
    if (file->file_name().find(word) != std::string::npos) names.push_back(file->file_name());
  }
  std::ranges::sort(names);  // puts a plain file before its gzipped copy
  if (names.size() > 1 && !names.back().starts_with(names.front())) {
    fail(Failure::input,
         "'{}' has both {} and {}. {} --data the file that you mean, or a folder with only train.csv and "
         "test.csv.",
         tree.root().string(), names.front(), names.back(), tree.on_disk() ? "Give" : "Unpack it, and give");
  }
  return tree.find(names);
}

}  // namespace

std::optional<Dataset> read_csv(const FileTree& tree, const DataRequest& request) {
  std::vector<const FileTree::Entry*> tables;
  for (const FileTree::Entry& file : tree.files()) {
    const std::string name = file.file_name();
    if (name.ends_with(".csv") || name.ends_with(".tsv") || name.ends_with(".csv.gz"))
      tables.push_back(&file);
  }
  if (tables.empty()) return std::nullopt;
  const FileTree::Entry* train = find_table(tree, tables, "train");
  std::erase(tables, train);
  const FileTree::Entry* test = nullptr;
  if (train != nullptr) {
    test = find_table(tree, tables, "val");
    if (test == nullptr) test = find_table(tree, tables, "test");
  } else {
    train = find_table(tree, tables, "");
  }
  Dataset data = CsvReader(tree, *train, test, request).read();
  std::erase_if(tables, [&](const FileTree::Entry* file) { return file == train || file == test; });
  if (!tables.empty()) {
    data.left_out.push_back(
        {std::ssize(tables), tables.size() == 1 ? "other table" : "other tables", tables[0]->path});
  }
  return data;
}

Dataset read_lone_csv(const FileTree& tree, const DataRequest& request) {
  return CsvReader(tree, tree.files().at(0), nullptr, request).read();
}

}  // namespace dpdemo
