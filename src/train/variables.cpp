#include "train/variables.h"

#include <algorithm>
#include <optional>

#include "core/half.h"

namespace dpdemo {
namespace {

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

std::vector<float> read_variable(const Placement& placement, const SafetensorsReader& file,
                                 const std::vector<std::string>& names) {
  std::vector<float> values = file.read(names[0]);
  if (names.size() > 1) std::ranges::copy(file.read(names[1]), std::back_inserter(values));
  reorder(values, placement.value.shape, Order::channels_last);
  return values;
}

void write_weights(Executor& executor, const Placement& placement, std::span<const float> values) {
  for (const Placement::Piece& piece : placement.master) {
    executor.write(piece.view, std::as_bytes(values.subspan(piece.first, piece.view.elements())));
  }
  if (placement.value.dtype == DType::f32) return executor.write(placement.value, std::as_bytes(values));
  std::vector<uint16_t> narrow(values.size());
  std::ranges::transform(values, narrow.begin(),
                         placement.value.dtype == DType::f16 ? float_to_f16 : float_to_bf16);
  executor.write(placement.value, std::as_bytes(std::span(narrow)));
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
    const bool scattered = placement.sum && placement.value.dtype != DType::f32 &&
                           state.learners[placement.variable.learner].buckets[0].weights;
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
