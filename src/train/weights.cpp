#include "train/weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "core/error.h"
#include "core/half.h"
#include "core/random.h"
#include "data/safetensors.h"

namespace dpdemo {
namespace {

// The file's tensors for a variable, which lie one after the other in it.
std::vector<std::string> file_names(const Variable& variable) {
  if (variable.kind != Variable::Kind::running) return {variable.name};
  return {variable.name + ".running_mean", variable.name + ".running_var"};
}

std::string average_name(const Variable& variable) { return "average." + variable.name; }

std::vector<StoredTensor> file_tensors(const Graph& graph) {
  std::vector<StoredTensor> tensors;
  for (const Variable& variable : graph.variables) {
    for (const std::string& name : file_names(variable)) tensors.push_back({name, variable.file_shape});
    if (variable.averaged) tensors.push_back({average_name(variable), variable.file_shape});
  }
  return tensors;
}

enum class Order { channels_first, channels_last };

// Turns each output's filter from the other order into `order`.
void reorder(std::vector<float>& values, const Shape& shape, Order order) {
  if (shape.size() != 4) return;
  const int64_t pixels = shape[1] * shape[2];
  const int64_t rows = order == Order::channels_last ? shape[3] : pixels;
  const int64_t columns = order == Order::channels_last ? pixels : shape[3];
  std::vector<float> before(rows * columns);
  for (auto filter = values.begin(); filter != values.end(); filter += rows * columns) {
    std::copy_n(filter, before.size(), before.begin());
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        filter[column * rows + row] = before[row * columns + column];
    }
  }
}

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
    values[i] = variable.center + variable.spread * (variable.normal ? normal_draw(key, i) : 2 * random_uniform(key, i) - 1);
  }
  return values;
}

std::vector<float> stored_values(const Placement& placement, SafetensorsReader& file, const std::vector<std::string>& names) {
  std::vector<float> values = file.read(names[0]);
  if (names.size() > 1) std::ranges::copy(file.read(names[1]), std::back_inserter(values));
  reorder(values, placement.value.shape, Order::channels_last);
  return values;
}

void write_values(Executor& executor, const Placement& placement, std::span<const float> values) {
  for (const Placement::Piece& piece : placement.master) {
    executor.write(piece.view, std::as_bytes(values.subspan(piece.first, piece.view.elements())));
  }
  if (placement.value.dtype == DType::f32) return executor.write(placement.value, std::as_bytes(values));
  std::vector<uint16_t> narrow(values.size());
  std::ranges::transform(values, narrow.begin(),
                         placement.value.dtype == DType::f16 ? float_to_f16 : float_to_bf16);
  executor.write(placement.value, std::as_bytes(std::span(narrow)));
}

// In fp32, with zeros for what other replicas hold.
std::vector<float> read_values(Executor& executor, const Placement& placement) {
  std::vector<float> values(placement.value.elements());
  const std::span all(values);
  if (placement.value.dtype == DType::f32) executor.read(placement.value, std::as_writable_bytes(all));
  for (const Placement::Piece& piece : placement.master) {
    executor.read(piece.view, std::as_writable_bytes(all.subspan(piece.first, piece.view.elements())));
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
    std::vector<float> values = file ? stored_values(placement, *file, file_names(placement.variable))
                      : fresh_values(placement, random_bits(random_key(seed, Draw::weights), index));
    write_values(executor, placement, values);
    if (!placement.average) continue;
    if (file) values = stored_values(placement, *file, {average_name(placement.variable)});
    executor.write(placement.average, std::as_bytes(std::span(values)));
  }
}

void create_weights_file(const std::filesystem::path& path, const Graph& graph,
                         const std::map<std::string, std::string>& metadata) {
  SafetensorsWriter::create(path, file_tensors(graph), metadata);
}

void save_weights(Executor& executor, const State& state, Link& host, const Group& replicas,
                  const std::filesystem::path& path) {
  const bool writes = host.rank() == replicas[0];
  std::optional<SafetensorsWriter> file;
  if (writes) file.emplace(path);
  for (const auto& [index, placement] : state.placements) {
    const bool scattered = placement.sum && placement.value.dtype != DType::f32 && state.learners[placement.variable.learner].buckets[0].weights;
    if (!writes && !scattered) continue;
    std::vector<float> values = read_values(executor, placement);
    if (scattered) host.all_reduce(values.data(), std::ssize(values), replicas);
    if (!writes) continue;

    reorder(values, placement.value.shape, Order::channels_first);
    const std::vector<std::string> names = file_names(placement.variable);
    const size_t each = values.size() / names.size();
    for (size_t i = 0; i < names.size(); ++i)
      file->write(names[i], std::span(values).subspan(i * each, each));
    if (!placement.average) continue;
    executor.read(placement.average, std::as_writable_bytes(std::span(values)));
    reorder(values, placement.value.shape, Order::channels_first);
    file->write(average_name(placement.variable), values);
  }
  if (writes) file->close();
}

}  // namespace dpdemo
