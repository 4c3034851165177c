#include "backends/cpu/operators.h"

#include "backends/cpu/loops/loops.h"
#include "backends/cpu/scratch.h"
#include "core/error.h"

namespace dpdemo::cpu {
namespace {

// Most operators are one loop, with nothing to settle beforehand.
template <class Operator>
Work prepare(const Operator& op, const Operands& operands) {
  if constexpr (uses_channel_scratch<Operator>) {
    require_workspace(op.name, operands, channel_scratch_bytes(operands.in[0].channels()));
  }
  if constexpr (requires { run(op, operands); }) {
    return [op, operands] { run(op, operands); };
  } else {
    fail(Failure::internal, "the CPU back end has no {}", op.name);
  }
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

}  // namespace

Work prepare_operator(const Op& op, const Operands& operands) {
  return std::visit([&](const auto& which) { return prepare(which, operands); }, op);
}

}  // namespace dpdemo::cpu
