#pragma once

#include <map>

#include "data/arrays/stored_images.h"

namespace dpdemo {

inline constexpr int32_t most_classes_in_arrays = 100'000;

// A label that is a whole number, if a double holds it exactly.
std::optional<int64_t> whole_label(double value);

// Turns labels into classes: one for each label that occurs, be they 0 to 9, or 2019 and 2020, or names.
// Their order is known only when all have been seen, so `add` gives a provisional number.
class Labels {
 public:
  // With `early_reading`, a number is its own class's place, and every smaller number is a class as well.
  explicit Labels(bool early_reading) : early_reading_(early_reading) {}

  int32_t add(int64_t number, const std::string& file);
  int32_t add(std::string_view name, const std::string& file);
  int64_t count() const { return std::ssize(numbers_) + std::ssize(names_); }
  int64_t largest() const { return numbers_.rbegin()->first; }  // of the numbers, if there are any

  // Gives `data` its classes and its images, of which either part may be null. `known` names the numbers from
  // 0 on, for a data set that has names for them.
  void complete(Dataset& data, std::unique_ptr<StoredImages> train, std::unique_ptr<StoredImages> test,
                const std::vector<std::string>& known = {}) const;

 private:
  int32_t checked(int32_t provisional, const std::string& file) const;
  std::vector<int32_t> order_numbers(Dataset& data, const std::vector<std::string>& known) const;
  std::vector<int32_t> order_names(Dataset& data) const;

  bool early_reading_;
  std::map<int64_t, int32_t> numbers_;
  std::map<std::string, int32_t> names_;
};

// EMNIST's files store each image transposed, and number characters. They are known by their names, such as
// emnist-letters-train.csv.
bool is_emnist(std::string_view file_name);
// The character of each of its labels. There are none for its sets of digits, or for any other file.
std::vector<std::string> emnist_classes(std::string_view file_name);
inline constexpr const char* emnist_note = "EMNIST stores its images transposed, so they are turned upright.";

}  // namespace dpdemo
