#include "train/weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "core/random.h"
#include "train/init_file.h"

namespace dpdemo {
namespace {

// Box and Muller's.
float normal_draw(uint64_t key, uint64_t index) {
  const float radius = std::sqrt(-2 * std::log(1 - random_uniform(key, 2 * index)));
  return radius * std::cos(2 * std::numbers::pi_v<float> * random_uniform(key, 2 * index + 1));
}

}  // namespace

std::vector<float> fresh_values(const Placement& placement, uint64_t seed, int index) {
  const Variable& variable = placement.variable;
  std::vector<float> values(placement.value.elements());
  if (variable.kind == Variable::Kind::running) {
    std::fill(values.begin() + placement.value.channels(), values.end(), 1.0F);  // mean 0, variance 1
    return values;
  }
  const uint64_t key = random_bits(random_key(seed, Draw::weights), index);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = variable.center +
                variable.spread * (variable.normal ? normal_draw(key, i) : 2 * random_uniform(key, i) - 1);
  }
  return values;
}

void load_weights(Executor& executor, const State& state, const std::filesystem::path& path, uint64_t seed) {
  std::optional<InitFile> file;
  if (!path.empty()) file.emplace(path);
  for (const auto& [index, placement] : state.placements) {
    const Variable& variable = placement.variable;
    const bool stored = file && file->supplies(variable);
    std::vector<float> values =
        stored ? file->read(placement, file_names(variable)) : fresh_values(placement, seed, index);
    write_weights(executor, placement, values);
    if (!placement.average) continue;
    if (stored) values = file->read(placement, {average_name(variable)});
    executor.write(placement.average, std::as_bytes(std::span(values)));
  }
}

}  // namespace dpdemo
