#include "data/arrays/labels.h"

#include <cmath>
#include <cstdlib>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "data/file_tree.h"

namespace dpdemo {

std::optional<int64_t> whole_label(double value) {
  if (value != std::floor(value) || std::abs(value) >= 0x1p53) return std::nullopt;
  return static_cast<int64_t>(value);
}

int32_t Labels::add(int64_t number, const std::string& file) {
  if (early_reading_ && (number < 0 || number >= most_classes_in_arrays))
    return add(std::to_string(number), file);
  return checked(numbers_.try_emplace(number, count()).first->second, file);
}

int32_t Labels::add(std::string_view name, const std::string& file) {
  return checked(names_.try_emplace(std::string(name), count()).first->second, file);
}

int32_t Labels::checked(int32_t provisional, const std::string& file) const {
  if (count() <= most_classes_in_arrays) return provisional;
  fail(Failure::input,
       "'{}' has more than {} different labels, so they are hardly classes. Give the class of each image; in "
       "a table, name that column 'label'.",
       file, format_count(most_classes_in_arrays));
}

void Labels::complete(Dataset& data, std::unique_ptr<StoredImages> train, std::unique_ptr<StoredImages> test,
                      const std::vector<std::string>& known) const {
  const std::vector<int32_t> places = names_.empty() ? order_numbers(data, known) : order_names(data);
  for (StoredImages* images : {train.get(), test.get()}) {
    if (images == nullptr) continue;
    for (int32_t& label : images->labels()) label = places[label];
  }
  data.train = std::move(train);
  data.test = std::move(test);
}

std::vector<int32_t> Labels::order_numbers(Dataset& data, const std::vector<std::string>& known) const {
  const int64_t least = numbers_.begin()->first;
  const int64_t most = largest();
  const bool named = least >= 0 && most < std::ssize(known);
  std::vector<int32_t> places(count());
  for (const auto& [number, provisional] : numbers_) {
    places[provisional] = static_cast<int32_t>(early_reading_ ? number : std::ssize(data.classes));
    data.classes.push_back(named ? known[number] : std::to_string(number));
  }
  if (early_reading_) {
    data.classes = named ? known : numbered_classes(static_cast<int>(most) + 1);
  } else if (least != 0 || most != count() - 1) {
    data.notes.push_back(fmt::format(
        "{} {} to {}. Each one that occurs is a class, and the network's outputs are in that order.",
        packed_labels_note, least, most));
  }
  return places;
}

std::vector<int32_t> Labels::order_names(Dataset& data) const {
  std::map<std::string, int32_t> all = names_;
  for (const auto& [number, provisional] : numbers_) all.emplace(std::to_string(number), provisional);
  std::vector<int32_t> places(count());
  std::map<std::string, int32_t> place_of;
  bool escaped = false;
  for (const auto& [bytes, provisional] : all) {
    const std::string name = escape_non_utf8(bytes);
    escaped = escaped || name != bytes;
    const auto [place, is_new] =
        place_of.try_emplace(early_reading_ ? name : composed(name), data.classes.size());
    places[provisional] = place->second;
    if (is_new) data.classes.push_back(name);
  }
  data.notes.emplace_back("The labels are read as class names, in alphabetical order.");
  if (escaped) {
    data.notes.emplace_back(
        "Some class names are not in UTF-8, so their bytes are spelled out, as in \\xe9. For readable names, "
        "save the table as \"CSV UTF-8\".");
  }
  return places;
}

bool is_emnist(std::string_view file_name) {
  return file_name.starts_with("emnist-") || file_name.starts_with("emnist_");
}

std::vector<std::string> emnist_classes(std::string_view file_name) {
  if (!is_emnist(file_name)) return {};
  const std::string_view set = file_name.substr(std::size("emnist"));
  const std::string digits = "0123456789";
  const std::string capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string characters;
  if (set.starts_with("letters")) characters = "?" + capitals;  // its labels start at 1
  if (set.starts_with("byclass")) characters = digits + capitals + "abcdefghijklmnopqrstuvwxyz";
  // A small letter that looks like its capital shares that one's class.
  if (set.starts_with("balanced") || set.starts_with("bymerge"))
    characters = digits + capitals + "abdefghnqrt";
  std::vector<std::string> names;
  names.reserve(characters.size());
  for (const char character : characters) names.emplace_back(1, character);
  return names;
}

}  // namespace dpdemo
