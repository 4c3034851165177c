#include "backends/cpu/operators.h"

#include "backends/cpu/loops/int8.h"
#include "backends/cpu/loops/loops.h"
#include "backends/cpu/scratch.h"

namespace dpdemo::cpu {
namespace {

// Most operators are one loop, with nothing to settle beforehand.
template <class Operator>
Work prepare(const Operator& op, const Operands& operands) {
  if constexpr (uses_channel_scratch<Operator>) {
    require_workspace(op.name, operands, channel_scratch_bytes(operands.in[0].channels()));
  }
  return [op, operands] { run(op, operands); };
}

Work prepare(const op::Resample& op, const Operands& operands) {
  require_workspace(op.name, operands, resample_scratch_bytes(op, operands));
  return [op, operands] { run(op, operands); };
}

Work prepare(const op::Conv& op, const Operands& operands) {
  return prepare_convolution({op, Pass::forward, operands.in[0], operands.in[1], operands.out[0]}, operands);
}

Work prepare(const op::ConvInputGrad& op, const Operands& operands) {
  return prepare_convolution({op, Pass::input_grad, operands.out[0], operands.in[1], operands.in[0]},
                             operands);
}

Work prepare(const op::ConvWeightGrad& op, const Operands& operands) {
  return prepare_convolution({op, Pass::weight_grad, operands.in[0], operands.out[0], operands.in[1]},
                             operands);
}

Work prepare(const op::MatMul& op, const Operands& operands) { return prepare_matmul(op, operands); }

Work prepare(const op::MaxPool& op, const Operands& operands) {
  if (operands.in[0].dtype == DType::u8) return [op, operands] { max_pool_bytes(op, operands); };
  return [op, operands] { run(op, operands); };
}

Work prepare(const op::Quantize& op, const Operands& operands) {
  require_workspace(op.name, operands, channel_scratch_bytes(operands.in[0].channels()));
  return [op, operands] { run(op, operands); };
}

Work prepare(const op::QuantizedConv& op, const Operands& operands) {
  require_workspace(op.name, operands, least_scratch_bytes(op, operands));
  return [op, operands] { run(op, operands); };
}

}  // namespace

Work prepare_operator(const Op& op, const Operands& operands) {
  return std::visit([&](const auto& which) { return prepare(which, operands); }, op);
}

}  // namespace dpdemo::cpu
