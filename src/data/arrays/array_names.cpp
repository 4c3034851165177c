#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/arrays/array_set.h"
#include "data/arrays/readers.h"

// Finds the files of an IDX or NumPy set by their names. A name says whether it has images or labels and for
// which part, in any order. What is left of it tells sets apart:
//   train-images-idx3-ubyte   x_train.npy   val_labels.npy   emnist-letters-test-images-idx3-ubyte.gz
//   qmnist-train-labels-idx2-int.gz   k49-train-imgs.npz   X_kannada_MNIST_train.npz
namespace dpdemo {
namespace {

// Each list starts with the words that win where a set has several.
constexpr std::array<std::string_view, 5> image_words{"x", "images", "imgs", "image", "data"};
constexpr std::array<std::string_view, 5> label_words{"y", "labels", "label", "targets", "target"};
constexpr std::array<std::string_view, 2> training_words{"train", "training"};
constexpr std::array<std::string_view, 9> test_words{"t10k",       "test", "testing", "val",    "valid",
                                                     "validation", "dev",  "eval",    "holdout"};

struct ArrayName {
  const FileTree::Entry* file = nullptr;
  ArrayFormat format = ArrayFormat::numpy;
  bool has_images = false;
  std::string role;  // one of the words for images or labels
  std::string part;  // may be empty
  std::string set;   // may be empty

  bool is_test() const { return std::ranges::count(test_words, part) > 0; }
  bool is_in_set_of(const ArrayName& other) const { return format == other.format && set == other.set; }
  bool is_plain() const {
    return set.empty() && (role == "x" || role == "images") && !file->file_name().ends_with(".npz");
  }
  // Nothing else is named like MNIST's and Keras' files, so they count even among many pictures. An X.npy
  // there is rather a copy of the pictures, or their features.
  bool outranks_pictures() const {
    return is_plain() && !part.empty() && (format == ArrayFormat::idx || role == "x");
  }
};

// Takes the first of the `wanted` words that occurs out of `words`.
std::string take_word(std::vector<std::string>& words, std::span<const std::string_view> wanted) {
  for (const std::string_view word : wanted) {
    if (std::erase(words, word) > 0) return std::string(word);
  }
  return "";
}

std::optional<ArrayName> parse_array_name(const FileTree& tree, const FileTree::Entry& file) {
  const std::string text = file.file_name();
  const bool is_numpy = text.ends_with(".npy") || (text.ends_with(".npz") && tree.on_disk());
  if (!is_numpy && text.find("idx") == std::string::npos) return std::nullopt;
  std::vector<std::string> words = split(replace_all(replace_all(text, "_", "-"), ".", "-"), '-');
  if (words.back() == "gz") words.pop_back();
  ArrayName name{&file, is_numpy ? ArrayFormat::numpy : ArrayFormat::idx};
  words.pop_back();  // the ending, or IDX's type
  if (!is_numpy) {
    if (words.empty() || words.back().size() != 4 || !words.back().starts_with("idx")) return std::nullopt;
    words.pop_back();
  }
  name.role = take_word(words, label_words);
  name.has_images = name.role.empty();
  if (name.has_images) name.role = take_word(words, image_words);
  name.part = take_word(words, training_words);
  if (name.part.empty()) name.part = take_word(words, test_words);
  name.set = fmt::format("{}", fmt::join(words, "-"));
  if (name.role.empty() || (is_numpy && name.part.empty() && !name.set.empty())) return std::nullopt;
  // A .npz with several arrays is a set of its own.
  if (text.ends_with(".npz") && open_zip(tree.name(file))->files().size() != 1) return std::nullopt;
  return name;
}

class ArrayNames {
 public:
  ArrayNames(const FileTree& tree, const DataRequest& request) : tree_(tree), request_(request) {
    for (const FileTree::Entry& file : tree.files()) {
      if (std::optional<ArrayName> name = parse_array_name(tree, file)) names_.push_back(std::move(*name));
    }
    std::ranges::stable_sort(names_, {}, [](const ArrayName& name) {
      return std::tuple(name.is_test(), name.part.empty(), std::ranges::find(test_words, name.part),
                        name.role.size() > 1, name.file->file_name().ends_with(".gz"), !name.is_plain());
    });
  }

  // For each set that the request could use, its first file of images.
  std::vector<ArrayName> sets() const {
    std::vector<ArrayName> firsts;
    for (const ArrayName& name : names_) {
      const auto same_set = [&](const ArrayName& first) { return first.is_in_set_of(name); };
      if (name.has_images && (!name.is_test() || request_.evaluate_only) &&
          std::ranges::none_of(firsts, same_set))
        firsts.push_back(name);
    }
    return firsts;
  }

  // Reads the set of this file. If that is a test file, it is the one that is used.
  Found read(const ArrayName& chosen) const {
    ArraySet set{.format = chosen.format};
    if (chosen.is_test()) set.test = find_part(chosen);
    std::set<std::string> unused;
    for (const ArrayName& name : names_) {
      if (!name.has_images || !name.is_in_set_of(chosen)) continue;
      ArraySet::Part& part = name.is_test() ? set.test : set.train;
      if (part.images == nullptr) part = find_part(name);
      if (find(name, /*images=*/true) != part.images) unused.insert(name.file->path);
    }
    if (set.train.images == nullptr && !request_.evaluate_only) {
      fail(Failure::input, "'{}' is a test set. Put the training files beside it.", tree_.name(*chosen.file));
    }
    Found found{.data = read_array_set(tree_, set, request_), .may_split = set.format != ArrayFormat::idx};
    if (!unused.empty()) {
      found.data.left_out.push_back(
          {std::ssize(unused), unused.size() == 1 ? "further file of images" : "further files of images",
           *unused.begin()});
    }
    return found;
  }

  bool has_labels(const ArrayName& images) const { return find(images, /*images=*/false) != nullptr; }

 private:
  const FileTree::Entry* find(const ArrayName& like, bool images) const {
    std::vector<std::string> spellings;
    for (const ArrayName& name : names_) {
      if (name.is_in_set_of(like) && name.part == like.part && name.has_images == images)
        spellings.push_back(name.file->file_name());
    }
    return tree_.find(spellings);
  }

  ArraySet::Part find_part(const ArrayName& name) const {
    const ArraySet::Part part{find(name, /*images=*/true), find(name, /*images=*/false)};
    if (part.images && (part.labels || !request_.needs_labels)) return part;
    fail(Failure::input, "'{}' has no {}. Put {} in the same folder{}.", tree_.name(*name.file),
         name.has_images ? "labels" : "images", partner_of(name),
         name.is_test() ? ", or take this file out" : "");
  }

  static std::string partner_of(const ArrayName& name) {
    std::string text = name.file->file_name();
    const char* role = name.has_images ? "labels" : "images";
    if (name.role.size() == 1) role = name.has_images ? "y" : "x";
    const bool leads = text.starts_with(name.role);
    text.replace(leads ? 0 : text.rfind(name.role, text.rfind("idx") - 1), name.role.size(), role);
    return name.has_images ? replace_all(text, "idx3", "idx1") : replace_all(text, "idx1", "idx3");
  }

  const FileTree& tree_;
  const DataRequest& request_;
  std::vector<ArrayName> names_;
};

// The files that lie directly in a folder, which may be one as large as a user's home.
class Neighbours final : public FileTree {
 public:
  explicit Neighbours(const std::filesystem::path& file) : FileTree(file.parent_path()) {
    std::vector<Entry> files;
    std::error_code error;
    for (const auto& item : std::filesystem::directory_iterator(root().empty() ? "." : root(), error)) {
      const std::string name = item.path().filename().string();
      const auto bytes = static_cast<int64_t>(item.file_size(error));
      if (!error && !is_stray(name)) files.push_back({name, bytes});
    }
    set_files(std::move(files));
  }

  std::unique_ptr<Input> open(const Entry& file) const override { return open_input(name(file)); }
  bool on_disk() const override { return true; }
};

}  // namespace

std::optional<Found> read_plain_arrays(const FileTree& tree, const DataRequest& request, ArrayFormat format) {
  const ArrayNames names(tree, request);
  for (const ArrayName& first : names.sets()) {
    if (first.outranks_pictures() && first.format == format) return names.read(first);
  }
  return std::nullopt;
}

std::optional<Found> read_named_arrays(const FileTree& tree, const DataRequest& request) {
  const ArrayNames names(tree, request);
  std::vector<ArrayName> sets = names.sets();
  // NumPy files with no labels are more likely something else, that was saved beside the data.
  std::erase_if(sets, [&](const ArrayName& first) {
    const bool surely_data = first.is_plain() && !first.part.empty();
    return first.format == ArrayFormat::numpy && !surely_data && request.needs_labels &&
           !names.has_labels(first);
  });
  if (sets.empty()) return std::nullopt;
  if (sets.size() == 1) return names.read(sets[0]);
  std::string files;
  for (const ArrayName& first : sets) files += "\n  " + tree.name(*first.file);
  fail(Failure::input,
       "'{}' has {} data sets. {} --data one of these files, and the rest of its set is found:{}",
       tree.root().string(), sets.size(), tree.on_disk() ? "Give" : "Unpack it, and give", files);
}

std::optional<Found> read_arrays_beside(const std::filesystem::path& file, const DataRequest& request) {
  const std::shared_ptr<const FileTree> alone = open_lone_file(file);
  const std::optional<ArrayName> name = parse_array_name(*alone, alone->files().at(0));
  if (!name) return std::nullopt;
  return ArrayNames(Neighbours(file), request).read(*name);
}

}  // namespace dpdemo
