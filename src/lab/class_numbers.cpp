#include "lab/class_numbers.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "data/arrays/labels.h"
#include "links/world.h"
#include "train/checkpoint.h"
#include "train/classifier.h"
#include "train/init_file.h"

namespace dpdemo {
namespace {

// None, unless the classes are rising numbers.
std::vector<int32_t> numbers_in(const std::vector<std::string>& classes) {
  std::vector<int32_t> numbers;
  for (const std::string& name : classes) {
    int32_t number = -1;
    const bool parsed = std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc();
    if (!parsed || name != std::to_string(number) || number >= most_classes_in_arrays ||
        number <= (numbers.empty() ? -1 : numbers.back()))
      return {};
    numbers.push_back(number);
  }
  return numbers;
}

bool has_numbered_rows(const std::filesystem::path& weights, const Classifier& network) {
  try {
    const Graph graph = network({});
    return InitFile(weights, graph, numbered_classes(network.classes)).has_numbered_rows();
  } catch (const Error&) {
    return false;  // whoever loads the file says what is wrong with it
  }
}

bool starts_with_numbered_rows(const RunConfig& config, const Classifier& network) {
  if (!config.resume.empty()) {
    const auto checkpoints = list_checkpoints(config.resume);
    const bool found = std::ranges::any_of(checkpoints, [&](const auto& entry) {
      return has_numbered_rows(entry.second / weights_file, network);
    });
    // A cluster's machines need not all have the folder.
    const std::vector<std::string> all = world().gather(checkpoints.empty() ? "" : (found ? "yes" : "no"));
    if (std::ranges::count(all, "") < std::ssize(all)) return std::ranges::count(all, "yes") > 0;
  }
  if (!config.init.empty()) return has_numbered_rows(config.init, network);
  return network.model.imported && network.model.classes == network.classes;
}

}  // namespace

void keep_class_numbers(Dataset& data, const RunConfig& config, const Model& model) {
  const std::vector<int32_t> numbers = numbers_in(data.classes);
  if (!model.network || numbers.empty() || numbers.back() + 1 == std::ssize(numbers)) return;
  const int classes = numbers.back() + 1;
  if (!starts_with_numbered_rows(config, {model, data.shape, classes})) return;

  renumber_classes(data, numbers);
  data.notes.push_back(
      fmt::format("The labels are taken as the numbers of the network's {} classes, of which {} occur.",
                  classes, numbers.size()));
}

}  // namespace dpdemo
