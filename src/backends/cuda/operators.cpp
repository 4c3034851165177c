#include "backends/cuda/operators.h"

#include "core/error.h"
#include "kernels/kernels.h"

namespace dpdemo::cuda {
namespace {

using kernels::Data;
using kernels::Queue;
using Arrays = std::vector<Array>;

// ---- From operands to kernels' arguments ----

Data data(const Array& array) { return {array.data}; }
float* floats(const Array& array) { return array.as<float>(); }
uint8_t* bytes(const Array& array) { return array.as<uint8_t>(); }
StepState* state(const Array& array) { return array.as<StepState>(); }
int size(const Array& array, int axis) { return static_cast<int>(array.shape.at(axis)); }

kernels::Matrix matrix(const Array& array) {
  return {array.dtype, array.rows(), static_cast<int>(array.channels())};
}

kernels::Pooling pooling(const Array& x, const Array& y) {
  return {x.dtype, x.shape.at(0), size(x, 3), size(x, 1), size(x, 2), size(y, 1), size(y, 2)};
}

kernels::Broadcast broadcast(const Array& array) {
  if (!array) return {};
  return {data(array), array.dtype, kernels::sizes_of(array)};
}

kernels::Parameters parameters(const Array& gradients, const Array& weights, const Array& working) {
  return {weights.elements(), floats(gradients), floats(weights), data(working),
          working ? working.dtype : DType::f32};
}

// ---- One launch for each operator, with its operands in the order of graph/ops.h ----

cudaError_t launch(const op::DecodeImages& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::decode_images(queue, matrix(out[0]), bytes(in[0]), data(out[0]), op.scale, op.shift);
}

cudaError_t launch(const op::Cast& /*op*/, const Queue& queue, const Arrays& in, const Arrays& out) {
  const Array& from = in[0];
  const Array& to = out[0];
  if (from.dtype == to.dtype) return kernels::copy(queue, from.bytes(), from.data, to.data);
  if (from.dtype == DType::f32)
    return kernels::cast_from_float(queue, to.dtype, to.elements(), floats(from), data(to));
  expect(to.dtype == DType::f32, "a cast is to or from f32");
  return kernels::cast_to_float(queue, from.dtype, to.elements(), data(from), floats(to));
}

cudaError_t launch(const op::Add& /*op*/, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::add(queue, in[0].dtype, in[0].elements(), data(in[0]), data(in[1]), data(out[0]));
}

cudaError_t launch(const op::Accumulate& /*op*/, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::accumulate(queue, in[0].dtype, in[0].elements(), data(in[0]), floats(out[0]));
}

cudaError_t launch(const op::Dropout& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  const int64_t samples = in[0].shape[0];
  return kernels::dropout(queue, in[0].dtype, samples, in[0].elements() / samples, data(in[0]),
                          in[1].as<uint64_t>(), data(out[0]), op.probability, op.salt);
}

cudaError_t launch(const op::BiasAct& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::bias_act(queue, matrix(in[0]), data(in[0]), floats(in[1]), data(out[0]), bytes(out[1]),
                           op.relu, {op.leak.slope, op.leak.gain});
}

cudaError_t launch(const op::BiasActGrad& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::bias_act_grad(queue, matrix(in[0]), data(in[0]), bytes(in[1]), data(out[0]), floats(out[1]),
                                {op.leak.slope, op.leak.gain});
}

cudaError_t launch(const op::BatchMoments& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::batch_moments(queue, matrix(in[0]), data(in[0]), floats(out[0]), floats(out[1]), op.share);
}

cudaError_t launch(const op::MergeMoments& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::merge_moments(queue, size(in[0], 0), size(in[0], 2), floats(in[0]), floats(in[1]),
                                floats(out[0]), floats(out[1]), op.share, op.rows);
}

cudaError_t launch(const op::BatchNorm& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::batch_norm(queue, matrix(in[0]), data(in[0]), floats(in[1]), floats(in[2]), floats(in[3]),
                             data(in[4]), data(out[0]), bytes(out[1]), op.epsilon, op.relu);
}

cudaError_t launch(const op::BatchNormSums& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::batch_norm_sums(queue, matrix(in[0]), data(in[0]), bytes(in[1]), data(in[2]), floats(in[3]),
                                  data(in[4]), floats(out[0]), floats(out[1]), floats(out[2]), data(out[3]),
                                  op.epsilon, op.rows);
}

cudaError_t launch(const op::BatchNormGrad& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::batch_norm_grad(queue, matrix(in[0]), data(in[0]), bytes(in[1]), data(in[2]), floats(in[3]),
                                  floats(in[4]), floats(in[5]), data(out[0]), op.epsilon);
}

cudaError_t launch(const op::MaxPool& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::max_pool(queue, pooling(in[0], out[0]), {op.size, op.stride, op.padding}, data(in[0]),
                           data(out[0]), bytes(out[1]));
}

cudaError_t launch(const op::MaxPoolGrad& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::max_pool_grad(queue, pooling(out[0], in[0]), {op.size, op.stride, op.padding}, data(in[0]),
                                bytes(in[1]), data(out[0]));
}

cudaError_t launch(const op::AveragePool& /*op*/, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::average_pool(queue, pooling(in[0], out[0]), data(in[0]), data(out[0]));
}

cudaError_t launch(const op::AveragePoolGrad& /*op*/, const Queue& queue, const Arrays& in,
                   const Arrays& out) {
  return kernels::average_pool_grad(queue, pooling(out[0], in[0]), data(in[0]), data(out[0]));
}

cudaError_t launch(const op::CrossEntropy& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::cross_entropy(queue, matrix(in[0]), data(in[0]), in[1].as<int32_t>(), floats(out[0]),
                                op.weight);
}

cudaError_t launch(const op::CrossEntropyGrad& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::cross_entropy_grad(queue, matrix(in[0]), data(in[0]), in[1].as<int32_t>(), floats(in[2]),
                                     data(out[0]), op.weight);
}

cudaError_t launch(const op::CheckFinite& /*op*/, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::check_finite(queue, in[0].elements(), floats(in[0]), state(out[0]));
}

cudaError_t launch(const op::Sgd& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::sgd(queue, parameters(in[0], out[0], out[2]), floats(out[1]), state(in[1]),
                      {op.momentum, op.weight_decay});
}

cudaError_t launch(const op::Adam& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::adam(queue, parameters(in[0], out[0], out[3]), floats(out[1]), floats(out[2]), state(in[1]),
                       {kernels::Decay(op.beta1), kernels::Decay(op.beta2), op.epsilon, op.weight_decay});
}

cudaError_t launch(const op::MoveAverage& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::move_average(queue, in[0].dtype, in[0].elements(), data(in[0]), floats(out[0]),
                               state(in[1]), op.momentum);
}

cudaError_t launch(const op::FinishStep& op, const Queue& queue, const Arrays& /*in*/, const Arrays& out) {
  return kernels::finish_step(queue, state(out[0]), op.dynamic_scale, op.growth_interval);
}

cudaError_t launch(const op::MultiplyAdd& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::multiply_add(queue, broadcast(in[0]), broadcast(in[1]), broadcast(in[2]), broadcast(out[0]),
                               op.scale, op.offset);
}

cudaError_t launch(const op::SumProducts& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::sum_products(queue, broadcast(in[0]), broadcast(in[1]), broadcast(out[0]), op.scale);
}

cudaError_t launch(const op::Map& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::map(queue, in[0].dtype, in[0].elements(), data(in[0]), data(out[0]),
                      {static_cast<kernels::Function>(op.function), op.exponent, op.scale, op.shift});
}

cudaError_t launch(const op::Random& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  const int64_t samples = out[0].shape[0];
  return kernels::random(queue, out[0].dtype, samples, out[0].elements() / samples, in[0].as<uint64_t>(),
                         data(out[0]), op.salt, op.normal);
}

cudaError_t launch(const op::Resample& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::resample(queue, pooling(in[0], out[0]), {op.up, op.down, op.padding, op.gain}, data(in[0]),
                           data(out[0]));
}

cudaError_t launch(const op::DrawAugmentation& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::draw_augmentation(queue, out[0].shape[0],
                                    {in[0].as<uint64_t>(), floats(in[1]), out[0].as<kernels::Affine>(),
                                     floats(out[1]), floats(out[2]), size(out[2], 1), op.side, op.salt});
}

cudaError_t launch(const op::Warp& /*op*/, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::warp(queue, pooling(in[0], out[0]), data(in[0]), in[1].as<kernels::Affine>(), floats(in[2]),
                       data(out[0]), /*transposed=*/false);
}

cudaError_t launch(const op::WarpGrad& /*op*/, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::warp(queue, pooling(in[0], out[0]), data(in[0]), in[1].as<kernels::Affine>(), floats(in[2]),
                       data(out[0]), /*transposed=*/true);
}

cudaError_t launch(const op::AdaptProbability& op, const Queue& queue, const Arrays& in, const Arrays& out) {
  return kernels::adapt_probability(queue, floats(in[0]), state(in[1]), floats(out[0]), op.target, op.step);
}

[[noreturn]] void refuse_int8(std::string_view name) {
  fail(Failure::input, "int8 runs on the CPU only, so a GPU has no {}: use --backend cpu", name);
}

// A misaligned 16-byte load would fault on the card, long after the call that caused it.
void expect_aligned(const Operands& operands) {
  for (const Arrays* arrays : {&operands.in, &operands.out}) {
    for (const Array& array : *arrays) {
      expect(!array || array.elements() == 1 || alignment_of(array.data) >= 16, "operands are aligned");
    }
  }
  expect(alignment_of(operands.workspace.data()) == 256, "the workspace is aligned to 256 bytes");
}

}  // namespace

Operators::Operators(Streams& streams, const DeviceOptions& options, const CardFacts& card)
    : streams_(streams),
      multiprocessors_(card.multiprocessors),
      convolutions_(streams, options,
                    fmt::format("{} with {} multiprocessors", card.name, card.multiprocessors)),
      products_(streams, options.allow_tf32) {}

Task Operators::bind(const op::Conv& conv, const Operands& o) {
  return convolutions_.prepare(ConvPass::forward, conv, o.in.at(0), o.in.at(1), o.out.at(0), o.workspace);
}

Task Operators::bind(const op::ConvInputGrad& conv, const Operands& o) {
  return convolutions_.prepare(ConvPass::input_grad, conv, o.out.at(0), o.in.at(1), o.in.at(0), o.workspace);
}

Task Operators::bind(const op::ConvWeightGrad& conv, const Operands& o) {
  return convolutions_.prepare(ConvPass::weight_grad, conv, o.in.at(0), o.out.at(0), o.in.at(1), o.workspace);
}

Task Operators::bind(const op::MatMul& matmul, const Operands& operands) {
  return products_.prepare(matmul, operands);
}

Task Operators::bind(const op::Quantize& op, const Operands& /*operands*/) { refuse_int8(op.name); }
Task Operators::bind(const op::QuantizedConv& op, const Operands& /*operands*/) { refuse_int8(op.name); }

template <class Kernel>
Task Operators::bind(const Kernel& op, const Operands& operands) {
  return [this, op, operands] {
    const Queue queue{streams_[Stream::compute], multiprocessors_, operands.workspace.data(),
                      std::ssize(operands.workspace)};
    check(launch(op, queue, operands.in, operands.out), op.name);
  };
}

Task Operators::prepare(const Op& op, const Operands& operands) {
  expect_aligned(operands);
  streams_.activate();
  return std::visit([&](const auto& which) { return bind(which, operands); }, op);
}

}  // namespace dpdemo::cuda
