#include "train/inputs.h"

#include "core/error.h"
#include "graph/layers.h"

namespace dpdemo {
namespace {

op::DecodeImages decoder(Normalization normalization, int64_t channels) {
  op::DecodeImages decode;
  decode.scale.fill(1 / 127.5F);
  decode.shift.fill(-1);
  if (normalization == Normalization::unit) return decode;

  if (channels != 3) {
    fail(Failure::input,
         "--normalize imagenet is for colour images, and these have {} channel(s). Add --channels 3, or use "
         "--normalize unit.",
         channels);
  }
  constexpr std::array mean{0.485F, 0.456F, 0.406F};
  constexpr std::array deviation{0.229F, 0.224F, 0.225F};
  for (int c = 0; c < 3; ++c) {
    decode.scale[c] = 1 / (255 * deviation[c]);
    decode.shift[c] = -mean[c] / deviation[c];
  }
  return decode;
}

}  // namespace

Graph with_inputs(const Workload& workload, const ImageShape& shape) {
  Graph graph{workload};
  graph.pixels = graph.add_tensor({DType::u8, {workload.images, shape.height, shape.width, shape.channels}});
  graph.labels = graph.add_tensor({DType::i32, {workload.images}});
  graph.keys = graph.add_tensor({DType::u64, {workload.images}});
  graph.loss_scale = graph.add_tensor({DType::f32, {1}});
  return graph;
}

Tensor input_images(Graph& graph, Normalization normalization, DType type) {
  const Tensor pixels{&graph, graph.pixels};
  return decode_images(pixels, decoder(normalization, pixels.channels()), type);
}

}  // namespace dpdemo
