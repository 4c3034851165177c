#include "graph/ops.h"

namespace dpdemo {

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& which) { return which.name; }, op);
}

const op::Traits& traits_of(const Op& op) {
  return std::visit([](const auto& which) -> const op::Traits& { return which.traits; }, op);
}

double bytes_moved(const Op& op, const op::Types& types) {
  double bytes = 0;
  const auto add = [&](const TensorType* type) {
    if (type != nullptr) bytes += static_cast<double>(type->bytes());
  };
  for (const TensorType* type : types.in) add(type);
  for (const TensorType* type : types.out) add(type);
  for (const op::Slot updated : traits_of(op).in_place.updated) add(updated.of(types));
  return bytes;
}

std::optional<op::Slot> backward_only_output(const Op& op) {
  for (const op::Slot needed : traits_of(op).gradient.needs) {
    if (needed.is_output && needed != op::result) return needed;
  }
  return std::nullopt;
}

std::optional<ConvolutionOp> as_convolution(const Op& op) {
  const auto common_part = []<class Operator>(const Operator& which) -> std::optional<ConvolutionOp> {
    if constexpr (op::Convolves<Operator>) return ConvolutionOp{which.roles, which};
    return std::nullopt;
  };
  return std::visit(common_part, op);
}

}  // namespace dpdemo
