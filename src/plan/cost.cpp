#include "plan/cost.h"

#include <span>

namespace dpdemo {
namespace {

// Moving a byte takes about as long as this many operations. It lies between a CPU core's figure, about
// 10, and a GPU's, 20 in fp32 and more with tensor cores.
constexpr double flops_per_byte = 16;

// An operator's inputs or outputs, in order. An absent one is null.
using Types = std::vector<const TensorType*>;

template <class... Ops>
bool is_any(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

double flops_of(const Op& op, const Types& in, const Types& out) {
  const auto product = [](const TensorType* y, const TensorType* w) {
    return 2.0 * static_cast<double>(y->rows()) * static_cast<double>(w->elements());
  };
  if (is_any<op::Conv, op::QuantizedConv>(op)) return product(out[0], in[1]);
  if (is_any<op::ConvInputGrad>(op)) return product(in[0], in[1]);
  if (is_any<op::ConvWeightGrad>(op)) return product(in[1], out[0]);
  if (const auto* matmul = std::get_if<op::MatMul>(&op)) {
    const TensorType& a = *in[0];
    const int64_t depth = matmul->transpose_a ? a.shape[0] : a.elements() / a.shape[0];
    return 2.0 * static_cast<double>(depth) * static_cast<double>(out[0]->elements());
  }
  return 0;
}

// How many of the first outputs are read too: those that graph/ops.h marks with "!", but for the working
// weights, which are only written.
size_t outputs_read(const Op& op) {
  if (is_any<op::Adam>(op)) return 3;
  if (is_any<op::Sgd>(op)) return 2;
  return is_any<op::Accumulate, op::MoveAverage>(op) ? 1 : 0;
}

double bytes_of(std::span<const TensorType* const> types) {
  double bytes = 0;
  for (const TensorType* type : types) {
    if (type != nullptr) bytes += static_cast<double>(type->bytes());
  }
  return bytes;
}

Work work_of(const Op& op, const Types& in, const Types& out) {
  return {flops_of(op, in, out),
          bytes_of(in) + bytes_of(out) + bytes_of(std::span(out).first(outputs_read(op)))};
}

Types types_of(const std::vector<View>& views) {
  Types types;
  for (const View& view : views) types.push_back(view ? &view : nullptr);
  return types;
}

Types types_of(const Graph& graph, const std::vector<TensorId>& tensors) {
  Types types;
  for (TensorId tensor : tensors) types.push_back(tensor != no_tensor ? &graph.tensors[tensor] : nullptr);
  return types;
}

}  // namespace

Work work_of(const Instruction& instruction) {
  if (const auto* op = std::get_if<Op>(&instruction.action))
    return work_of(*op, types_of(instruction.in), types_of(instruction.out));
  if (std::holds_alternative<Mark>(instruction.action)) return {};
  return {.bytes = static_cast<double>(payload(instruction).bytes())};
}

bool is_convolution(const Op& op) {
  return is_any<op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::QuantizedConv>(op);
}

std::vector<LayerCost> layer_costs(const Graph& graph) {
  std::vector<LayerCost> costs(graph.layers.size());
  for (const Variable& variable : graph.variables) {
    if (!variable.is_parameter()) continue;
    const int64_t elements = graph.tensors[variable.value].elements();
    costs[variable.layer].parameters += elements;
    // Adding a micro-batch's gradient to the step's reads both and writes one.
    costs[variable.layer].time.backward +=
        flops_per_byte * static_cast<double>(3 * elements * size_of(DType::f32));
  }

  const std::vector<int> writer = graph.writers();
  std::vector<bool> counted(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    LayerCost& cost = costs[node.layer];
    const Work work = work_of(node.op, types_of(graph, node.in), types_of(graph, node.out));
    cost.flops += work.flops;
    (node.backward ? cost.time.backward : cost.time.forward) += work.flops + flops_per_byte * work.bytes;
    if (!node.backward) {
      const Shape& shape = graph.tensors[node.out[0]].shape;
      if (node.out[0] != graph.result) cost.output.assign(shape.begin() + 1, shape.end());
      continue;
    }
    for (TensorId in : node.in) {
      if (in == no_tensor || writer[in] < 0 || graph.nodes[writer[in]].backward || counted[in]) continue;
      counted[in] = true;
      costs[graph.nodes[writer[in]].layer].saved_bytes += graph.tensors[in].bytes();
    }
  }
  return costs;
}

}  // namespace dpdemo
