#include "train/weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "core/error.h"
#include "core/random.h"
#include "data/safetensors.h"

namespace dpdemo {
namespace {

// Box and Muller's.
float normal_draw(uint64_t key, uint64_t index) {
  const float radius = std::sqrt(-2 * std::log(1 - random_uniform(key, 2 * index)));
  return radius * std::cos(2 * std::numbers::pi_v<float> * random_uniform(key, 2 * index + 1));
}

std::vector<float> fresh_values(const Placement& placement, uint64_t key) {
  const Variable& variable = placement.variable;
  std::vector<float> values(placement.value.elements());
  if (variable.kind == Variable::Kind::running) {
    std::fill(values.begin() + placement.value.channels(), values.end(), 1.0F);  // mean 0, variance 1
    return values;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = variable.center +
                variable.spread * (variable.normal ? normal_draw(key, i) : 2 * random_uniform(key, i) - 1);
  }
  return values;
}

}  // namespace

void check_weights_file(const std::filesystem::path& path, const Graph& graph) {
  std::map<std::string, Shape> found;
  const SafetensorsReader file(path);
  for (const StoredTensor& tensor : file.tensors()) {
    if (!tensor.name.ends_with(".num_batches_tracked")) found[tensor.name] = tensor.shape;
  }
  constexpr std::string_view advice =
      "Is it for the same --model, and for data with the same size, channels and classes?";
  for (const StoredTensor& wanted : file_tensors(graph)) {
    const auto entry = found.find(wanted.name);
    if (entry == found.end())
      fail(Failure::input, "--init: {} has no tensor '{}'. {}", path.string(), wanted.name, advice);
    if (entry->second != wanted.shape) {
      fail(Failure::input, "--init: '{}' is [{}] in {}, but the network needs [{}]. {}", wanted.name,
           fmt::join(entry->second, ","), path.string(), fmt::join(wanted.shape, ","), advice);
    }
    found.erase(entry);
  }
  if (!found.empty()) {
    fail(Failure::input, "--init: the network has no place for '{}' in {}. {}", found.begin()->first,
         path.string(), advice);
  }
}

void load_weights(Executor& executor, const State& state, const std::filesystem::path& path, uint64_t seed) {
  std::optional<SafetensorsReader> file;
  if (!path.empty()) file.emplace(path);
  for (const auto& [index, placement] : state.placements) {
    std::vector<float> values =
        file ? read_variable(placement, *file, file_names(placement.variable))
             : fresh_values(placement, random_bits(random_key(seed, Draw::weights), index));
    write_weights(executor, placement, values);
    if (!placement.average) continue;
    if (file) values = read_variable(placement, *file, {average_name(placement.variable)});
    executor.write(placement.average, std::as_bytes(std::span(values)));
  }
}

}  // namespace dpdemo
