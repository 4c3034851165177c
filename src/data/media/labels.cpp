#include "data/media/labels.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/disk.h"
#include "core/error.h"
#include "core/text.h"
#include "data/media/label_table.h"
#include "data/media/left_out.h"
#include "data/summary.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

std::set<std::string> classes_of(const std::vector<NamedFile>& files) {
  std::set<std::string> classes;
  for (const NamedFile& item : files) classes.insert(item.label);
  return classes;
}

// "cat" for cat.12.jpg, cat_12.jpg and "cat (12).jpg".
std::vector<NamedFile> labels_from_names(const Entries& files) {
  std::vector<NamedFile> named;
  for (const FileTree::Entry* file : files) {
    const std::string_view stem = media_stem(file->path);
    const std::string_view label = stem.substr(0, stem.find_last_not_of("0123456789 ._-()") + 1);
    if (!label.empty()) named.push_back({file, composed(std::string(label)), part_on_path(file->path)});
  }
  return named;
}

// Whether the table gives most of the files other classes than their folders do, and not just other names.
bool contradicts(const std::vector<NamedFile>& table, const std::vector<NamedFile>& folders) {
  std::set<std::pair<std::string, std::string>> pairs;
  std::set<std::string> by_table;
  std::set<std::string> by_folder;
  size_t shared = 0;
  size_t training = 0;
  for (const NamedFile& item : folders) {
    if (item.part == Part::test || item.part == Part::validation) continue;
    ++training;
    const auto row = std::ranges::lower_bound(table, item.file, {}, &NamedFile::file);
    if (row == table.end() || row->file != item.file) continue;
    ++shared;
    pairs.emplace(row->label, item.label);
    by_table.insert(row->label);
    by_folder.insert(item.label);
  }
  const auto swapped = [&](const auto& pair) {
    return pair.first != pair.second && by_folder.contains(pair.first) && !is_digits(pair.first);
  };
  return 2 * shared >= training && (pairs.size() != by_table.size() || pairs.size() != by_folder.size() ||
                                    std::ranges::any_of(pairs, swapped));
}

std::optional<int64_t> whole_number(const std::string& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

class Labeller {
 public:
  Labeller(const FileTree& tree, const Entries& media, const DataRequest& request, Dataset& data)
      : tree_(tree),
        request_(request),
        data_(data),
        left_out_(tree, media, data.left_out),
        files_(request.early_reading ? media : left_out_.without_annotations()),
        index_(files_) {}

  LabelledFiles label() {
    if (request_.labels == "names") {
      take(labels_from_names(files_), "the files' names");
    } else if (request_.labels.empty() || request_.labels == "folders") {
      follow_folders();
    } else {
      follow_table(open_given_table());
    }
    divide();
    if (test_.empty() && !request_.early_reading) find_labels_of_test_part();
    LabelledFiles result = number_classes();
    left_out_.report(result);
    return result;
  }

 private:
  void take(std::vector<NamedFile> files, const std::string& origin) {
    train_ = std::move(files);
    data_.origins.labels = origin;
    if (classes_of(train_).size() >= (request_.evaluate_only ? 1 : 2)) return;
    fail(Failure::input,
         "a classifier needs at least two classes, and finds {} in {}. Give --labels a table that "
         "has each file's class in a column named 'label'.",
         train_.empty() ? "none" : fmt::format("only '{}'", train_[0].label), origin);
  }

  // A table inside the zip has a path as if the zip were a folder.
  LabelTable open_given_table() {
    const fs::path inside = fs::absolute(request_.labels)
                                .lexically_normal()
                                .lexically_relative(fs::absolute(tree_.root()).lexically_normal());
    const auto entry = std::ranges::find(tree_.files(), inside.string(), &FileTree::Entry::path);
    if (entry != tree_.files().end()) return {[&] { return tree_.open(*entry); }, index_, /*glance=*/false};
    if (std::error_code ignored; !fs::exists(request_.labels, ignored)) {
      const auto same =
          std::ranges::find(tree_.files(), lower_case(fs::path(request_.labels).filename().string()),
                            &FileTree::Entry::file_name);
      fail(Failure::input, "cannot find the labels '{}'. {}", request_.labels,
           same != tree_.files().end()
               ? fmt::format("For the file in the data, give {}.", flag_for(tree_.name(*same)))
               : "--labels takes a table of file names and classes, folders or names.");
    }
    return {[&] { return open_input(request_.labels); }, index_, /*glance=*/false};
  }

  static std::string flag_for(const std::string& table) {
    return fmt::format("--labels {}", path_word(table));
  }

  void follow_table(const LabelTable& table) {
    if (table.named_files() == 0) {
      fail(Failure::input,
           "'{}' names none of the files in '{}'. It needs a row for each, with its name and its "
           "class, as in {},cat.",
           table.name(), tree_.root().string(), files_[0]->path);
    }
    TableLabels labels = table.labels(request_.skip_bad);
    std::ranges::move(labels.left_out, std::back_inserter(data_.left_out));
    take(std::move(labels.files), fmt::format("{} of '{}'", labels.column, table.name()));
  }

  const std::vector<LabelTable>& tables() {
    if (!tables_) tables_ = find_tables(tree_, index_);
    return *tables_;
  }

  static std::optional<TableLabels> try_labels(const LabelTable& table,
                                               const std::set<std::string>& known = {}) {
    try {
      return table.labels(/*skip_bad=*/true, known);
    } catch (const Error& error) {
      if (error.kind() != Failure::input) throw;
      return std::nullopt;
    }
  }

  void follow_folders() {
    ClassFolders folders =
        sort_into_classes(tree_, request_.early_reading ? files_ : left_out_.without_masks(files_), request_);
    if (!request_.early_reading) left_out_.check_class_folders(folders, request_.skip_bad);
    if (request_.labels.empty() && !request_.early_reading) {
      for (const LabelTable& table : tables()) {
        const std::optional<TableLabels> labels = try_labels(table);
        const bool differs = labels && contradicts(labels->files, folders.files);
        if (table.name().ends_with(".json") && (differs || !folders.doubt.empty()))
          return follow_table(table);
        if (!differs || !folders.doubt.empty()) continue;
        if (labels->plainly_labels) {
          fail(Failure::input,
               "'{}' gives the files other classes than their folders do. Add {} to follow the "
               "table, or --labels folders to follow the folders.",
               table.name(), flag_for(table.name()));
        }
        data_.notes.push_back(fmt::format("'{}' names these files too. To take the classes from {}, add {}.",
                                          table.name(), labels->column, flag_for(table.name())));
      }
    }
    if (!folders.doubt.empty()) fail(Failure::input, "{}\n{}", folders.doubt, other_labels());
    take(std::move(folders.files), "the folders' names");
    by_folder_ = true;
    if (!folders.train_folder.empty())
      data_.origins.train = fmt::format("'{}'", tree_.name(folders.train_folder));
    if (!folders.test_folder.empty())
      data_.origins.test = fmt::format("'{}'", tree_.name(folders.test_folder));
  }

  // Advice, where the folders give no classes.
  std::string other_labels() {
    if (tables().empty()) tables_ = find_tables_beside(tree_.root(), index_);
    std::string advice;
    const auto rank = [&](const LabelTable& table) {
      return std::tuple(try_labels(table).has_value(), table.is_for_testing() == request_.evaluate_only,
                        table.named_files());
    };
    const auto table = std::ranges::max_element(*tables_, {}, rank);
    const bool readable = table != tables_->end() && std::get<0>(rank(*table));
    if (table != tables_->end()) {
      advice =
          fmt::format("'{}' names these files. To take the classes from it, {}add {}.", table->name(),
                      readable ? "" : "give it a column named 'label' with one class for each file, and ",
                      flag_for(table->name()));
    }
    const std::vector<NamedFile> named = labels_from_names(files_);
    const std::set<std::string> classes = classes_of(named);
    if (!readable && classes.size() >= 2 && named.size() >= 2 * classes.size()) {
      advice.insert(
          0, fmt::format("If the files' names give the classes, such as '{}' and '{}', add --labels names.{}",
                         *classes.begin(), *classes.rbegin(), advice.empty() ? "" : "\n"));
    }
    return advice.empty() ? "Or give --labels a CSV file with each file's name and class." : advice;
  }

  // A folder named test_tube is no part. But where a class has files for both training and testing, the
  // parts are meant, and a file that is in neither must not undo them.
  void train_on_files_without_part() {
    std::set<std::string_view> trained;
    for (const NamedFile& item : train_) {
      if (item.part == Part::train) trained.insert(item.label);
    }
    const auto is_tested_too = [&](const NamedFile& item) {
      return (item.part == Part::validation || item.part == Part::test) && trained.contains(item.label);
    };
    const auto first = std::ranges::find(train_, Part::none, &NamedFile::part);
    if (first == train_.end() || std::ranges::none_of(train_, is_tested_too)) return;
    data_.notes.push_back(fmt::format(
        "The training set includes {} in no part, such as '{}'.",
        counted(std::ranges::count(train_, Part::none, &NamedFile::part), "file"), tree_.name(*first->file)));
    for (NamedFile& item : train_) {
      if (item.part == Part::none) item.part = Part::train;
    }
  }

  void divide() {
    train_on_files_without_part();
    const auto count = [&](Part part) { return std::ranges::count(train_, part, &NamedFile::part); };
    if (count(Part::none) > 0 || (count(Part::train) == 0 && !request_.evaluate_only)) return;
    const Part tested = count(Part::validation) > 0 ? Part::validation : Part::test;
    std::ranges::copy_if(train_, std::back_inserter(test_),
                         [&](const NamedFile& item) { return item.part == tested; });
    std::erase_if(train_, [](const NamedFile& item) { return item.part != Part::train; });
    if (!test_.empty() && data_.origins.test.empty())
      data_.origins.test =
          fmt::format("the files that are marked for {}", tested == Part::test ? "testing" : "validation");
  }

  // A test part without class folders may have a table of its own, as Tiny ImageNet's val/ has.
  void find_labels_of_test_part() {
    const std::set<std::string> classes = classes_of(train_);
    std::set<const FileTree::Entry*> trained;
    for (const NamedFile& item : train_) trained.insert(item.file);
    if (trained.size() == files_.size()) return;
    for (const Part part : {Part::validation, Part::test}) {
      for (const LabelTable& table : tables()) {
        std::optional<TableLabels> labels = try_labels(table, classes);
        if (!labels || !labels->plainly_labels || classes_of(labels->files).size() < 2) continue;
        const Part named = part_named(fs::path(table.name()).stem().string());
        const auto fits = [&](const NamedFile& item) {
          return (named == part || item.part == part) && classes.contains(item.label) &&
                 !trained.contains(item.file);
        };
        if (!std::ranges::all_of(labels->files, fits)) continue;
        test_ = std::move(labels->files);
        std::ranges::move(labels->left_out, std::back_inserter(data_.left_out));
        data_.origins.test =
            fmt::format("the files in '{}', with their labels from {}", table.name(), labels->column);
        return;
      }
    }
  }

  // Folders are sorted as torchvision's ImageFolder sorts them. Other labels that are numbers go by their
  // value.
  LabelledFiles number_classes() {
    std::set<std::string> names = classes_of(train_);
    names.merge(classes_of(test_));
    std::vector<std::string> classes(names.begin(), names.end());
    if (!by_folder_ &&
        std::ranges::all_of(classes, [](const std::string& name) { return whole_number(name).has_value(); }))
      std::ranges::stable_sort(classes, {}, whole_number);

    std::map<std::string, int32_t> numbers;
    std::map<std::string, std::string> by_lower_case;
    bool escaped = false;
    for (const std::string& name : classes) {
      numbers[name] = static_cast<int32_t>(data_.classes.size());
      data_.classes.push_back(escape_non_utf8(name));
      escaped |= data_.classes.back() != name;
      const std::string& twin = by_lower_case.try_emplace(lower_case(name), name).first->second;
      if (twin != name && name.size() > 1)
        data_.notes.push_back(fmt::format("Warning: '{}' and '{}' are two classes.", twin, name));
    }
    if (escaped)
      data_.notes.emplace_back(
          "Some class names are not UTF-8, so their other bytes are written as in \\xe9.");

    LabelledFiles result;
    for (const auto& [from, to] : {std::pair(&train_, &result.train), std::pair(&test_, &result.test)}) {
      to->reserve(from->size());
      for (const NamedFile& item : *from) to->push_back({item.file, numbers.at(item.label)});
    }
    return result;
  }

  const FileTree& tree_;
  const DataRequest& request_;
  Dataset& data_;
  LeftOutFiles left_out_;
  Entries files_;
  FileIndex index_;
  std::optional<std::vector<LabelTable>> tables_;
  std::vector<NamedFile> train_;
  std::vector<NamedFile> test_;
  bool by_folder_ = false;
};

}  // namespace

LabelledFiles label_files(const FileTree& tree, const Entries& media, const DataRequest& request,
                          Dataset& data) {
  if (request.needs_labels) return Labeller(tree, media, request, data).label();
  data.classes = numbered_classes(1);
  LabelledFiles all;
  all.train.reserve(media.size());
  for (const FileTree::Entry* file : media) all.train.push_back({file});
  LeftOutFiles(tree, media, data.left_out).report(all);
  return all;
}

}  // namespace dpdemo
