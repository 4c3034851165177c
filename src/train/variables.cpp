#include "train/variables.h"

#include <algorithm>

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

void write_variable(const Placement& placement, SafetensorsWriter& file,
                    const std::vector<std::string>& names, std::vector<float> values) {
  reorder(values, placement.value.shape, Order::channels_first);
  const size_t each = values.size() / names.size();
  for (size_t i = 0; i < names.size(); ++i) file.write(names[i], std::span(values).subspan(i * each, each));
}

void write_weights(Executor& executor, const Placement& placement, std::span<const float> values) {
  for (const Placement::Piece& piece : placement.master) {
    executor.write(piece.view, std::as_bytes(values.subspan(piece.first, piece.view.elements())));
  }
  if (placement.value.dtype == DType::f32) return executor.write(placement.value, std::as_bytes(values));
  if (placement.value.dtype == DType::i8) {
    const std::vector<int8_t> whole(values.begin(), values.end());
    return executor.write(placement.value, std::as_bytes(std::span(whole)));
  }
  std::vector<uint16_t> narrow(values.size());
  std::ranges::transform(values, narrow.begin(),
                         placement.value.dtype == DType::f16 ? float_to_f16 : float_to_bf16);
  executor.write(placement.value, std::as_bytes(std::span(narrow)));
}

}  // namespace dpdemo
