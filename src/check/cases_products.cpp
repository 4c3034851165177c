// Cases for convolutions and matrix products.
#include <fmt/core.h>

#include <cmath>

#include "check/table.h"

namespace dpdemo::check {
namespace {

// Who may use Winograd's method, whose transforms magnify rounding.
struct Winograd {
  bool cpu = false;
  bool cudnn = false;
};

// For sums of `count` products of values in [-1, 1].
Tolerance product_tolerance(Precision precision, int64_t count, Winograd winograd = {}) {
  constexpr double term = 1.0 / 3;
  const double typical = term * std::sqrt(count);
  Tolerance tolerance{.absolute = sum_error(count, term) + (winograd.cpu ? 256 * roundoff * typical : 0)};
  switch (precision) {
    case Precision::fp32:
      // A convolution that secretly runs in tf32 is still several times further off than this.
      if (winograd.cudnn) tolerance.on_a_card = 0x1p-13 * typical;
      break;
    case Precision::tf32:
      // Both factors lose up to 2^-10. Cutting them short, as tensor cores may, also shrinks the whole sum.
      tolerance.absolute += 4 * 0x1p-10 * typical;
      tolerance.relative = 0x1p-9;
      break;
    case Precision::fp16:
    case Precision::bf16:
      // Products are exact in fp32, but NVIDIA's libraries may store a part of a split sum in 16 bits.
      tolerance.on_a_card = unit_roundoff(activation_type(precision)) * typical;
  }
  return tolerance;
}

struct ConvLayer {
  Shape x;  // N, H, W, C
  int64_t filters = 0;
  int64_t groups = 1;
  op::Pair size = 3;
  op::Slide slide{.stride = 1, .padding = 1};
  bool nan = false;
};

// Winograd and FFT spread a NaN over a tile, so a whole image is spoiled: the others must stay clean.
Values first_image_nan(const TensorType& images, const Values& values) {
  const int64_t image = images.elements() / images.shape[0];
  return [image, values](int64_t i) { return i < image ? not_a_number : values(i); };
}

void add_convolution(Table& table, const ConvLayer& layer) {
  const op::Slide slide = layer.slide;
  const op::Pair size = layer.size;
  const TensorType x = table.activations(layer.x);
  const TensorType w = table.activations({layer.filters, size.h, size.w, x.channels() / layer.groups});
  const TensorType y = slide.over(x, size, layer.filters);

  const auto images = [&](const TensorType& type) {
    return input(type, layer.nan ? first_image_nan(type, table.uniform()) : table.uniform());
  };
  // The CPU back end's tests hold the first of these to its own rule, cpu::suits_winograd.
  const bool plain = layer.groups == 1 && size.is_square() && slide.is_plain();
  const bool usual = size == 3 && slide.stride == 1;
  const bool whole_vectors = x.channels() % 32 == 0 && layer.filters % 32 == 0;
  const Winograd winograd{.cpu = plain && whole_vectors && (usual || (size.h > 3 && slide.stride == 2)),
                          .cudnn = usual};
  const auto sums = [&](const TensorType& type, int64_t count) {
    return output(type, product_tolerance(table.precision(), count, winograd));
  };
  const std::string note =
      fmt::format("{}{}{}", to_string(slide), winograd.cpu ? ", Winograd" : "", layer.nan ? ", NaN" : "");
  const Operand filters = input(w, table.uniform());
  const int64_t taps = size.h * size.w;
  table.add({op::Conv{slide}, note, {images(x), filters}, {sums(y, taps * w.channels())}});
  table.add(
      {op::ConvInputGrad{slide}, note, {images(y), filters}, {sums(x, taps * y.channels() / layer.groups)}});
  table.add({op::ConvWeightGrad{slide}, note, {images(x), images(y)}, {sums(w, y.rows())}});
}

void add_convolutions(Table& table) {
  const std::vector<ConvLayer> layers{
      // 3x3, as in cnn and VGG.
      {.x = {2, 9, 7, 1}, .filters = 32},
      {.x = {3, 7, 9, 3}, .filters = 20},
      {.x = {2, 5, 6, 10}, .filters = 3},
      {.x = {1, 6, 5, 20}, .filters = 1},
      {.x = {2, 7, 7, 32}, .filters = 72},
      {.x = {3, 1, 1, 72}, .filters = 32},
      {.x = {2, 7, 8, 32}, .filters = 32, .slide = {.stride = 1, .padding = 0}},
      {.x = {3, 6, 6, 32}, .filters = 32, .nan = true},
      {.x = {5, 14, 14, 32}, .filters = 64},
      // The CPU's Winograd works on 4x4 tiles: every remainder, each padding, and a filter in several slices.
      {.x = {1, 9, 11, 32}, .filters = 96},
      {.x = {8, 4, 3, 64}, .filters = 32},
      {.x = {2, 8, 5, 32}, .filters = 32, .slide = {.stride = 1, .padding = 2}},
      // Its products take up to 6 tiles at a time.
      {.x = {1, 4, 4, 32}, .filters = 32},
      {.x = {2, 3, 4, 32}, .filters = 64},
      {.x = {3, 4, 4, 64}, .filters = 32},
      // The CPU's direct method packs 8 channels at a time.
      {.x = {2, 5, 4, 21}, .filters = 32},
      // ResNet's stem, its strided layers and its 1x1 layers. With an even side, a stride of 2 leaves
      // inputs that no window reads.
      {.x = {2, 18, 15, 3}, .filters = 64, .size = 7, .slide = {.stride = 2, .padding = 3}},
      {.x = {2, 8, 7, 32}, .filters = 72, .slide = {.stride = 2, .padding = 1}},
      {.x = {3, 7, 8, 10}, .filters = 20, .slide = {.stride = 2, .padding = 1}},
      {.x = {2, 8, 7, 32}, .filters = 64, .size = 1, .slide = {.stride = 2, .padding = 0}},
      {.x = {3, 5, 4, 72}, .filters = 20, .size = 1, .slide = {.stride = 1, .padding = 0}},
      // The CPU's weight gradient takes 127 pixels and 256 filters at a time.
      {.x = {3, 15, 13, 67}, .filters = 16, .slide = {.stride = 2, .padding = 1}},
      {.x = {3, 7, 7, 64}, .filters = 272, .size = 1, .slide = {.stride = 1, .padding = 0}},
      // Other filter sizes.
      {.x = {2, 8, 6, 3}, .filters = 10, .size = 4, .slide = {.stride = 2, .padding = 1}},
      {.x = {2, 6, 7, 10}, .filters = 10, .size = 5, .slide = {.stride = 1, .padding = 2}},
      // StyleGAN2: between sides of 2H + 1 and H, to and from the colours, and after the minibatch deviation.
      {.x = {2, 9, 9, 32}, .filters = 16, .slide = {.stride = 2, .padding = 0}},
      {.x = {2, 6, 6, 32}, .filters = 3, .size = 1, .slide = {.stride = 1, .padding = 0}},
      {.x = {2, 6, 6, 16}, .filters = 1, .size = 1, .slide = {.stride = 1, .padding = 0}},
      {.x = {2, 6, 6, 3}, .filters = 32, .size = 1, .slide = {.stride = 1, .padding = 0}},
      {.x = {2, 6, 6, 1}, .filters = 16, .size = 1, .slide = {.stride = 1, .padding = 0}},
      {.x = {4, 4, 4, 33}, .filters = 32},
      // DCGAN.
      {.x = {2, 8, 8, 16}, .filters = 32, .size = 4, .slide = {.stride = 2, .padding = 1}},
      {.x = {2, 8, 8, 3}, .filters = 64, .size = 4, .slide = {.stride = 2, .padding = 1}},
      {.x = {2, 8, 8, 1}, .filters = 64, .size = 4, .slide = {.stride = 2, .padding = 1}},
      {.x = {5, 4, 4, 32}, .filters = 1, .size = 4, .slide = {.stride = 1, .padding = 0}},
      // From 16 tiles on, the CPU's Winograd takes these in four phases, which differ in size on an odd side.
      {.x = {16, 8, 8, 32}, .filters = 32, .size = 4, .slide = {.stride = 2, .padding = 1}, .nan = true},
      {.x = {4, 13, 16, 32}, .filters = 64, .size = 4, .slide = {.stride = 2, .padding = 1}},
      {.x = {2, 24, 23, 32}, .filters = 32, .size = 4, .slide = {.stride = 2, .padding = 0}},
      {.x = {16, 7, 6, 64}, .filters = 32, .size = 5, .slide = {.stride = 2, .padding = 2}},
  };
  for (const ConvLayer& layer : layers) add_convolution(table, layer);
}

void add_grouped_convolutions(Table& table) {
  const auto depthwise = [&](const Shape& x, op::Pair size, const op::Slide& slide, bool nan = false) {
    add_convolution(table, {x, x[3], x[3], size, slide, nan});
  };
  // MobileNet's, EfficientNet's and ConvNeXt's.
  for (int64_t channels : {3, 20, 32, 72}) {
    depthwise({2, 6, 7, channels}, 3, {.padding = 1});
    depthwise({2, 8, 7, channels}, 3, {.stride = 2, .padding = 1});
  }
  depthwise({3, 5, 6, 32}, 3, {.padding = 1}, /*nan=*/true);
  depthwise({1, 9, 19, 10}, 5, {.padding = 2});
  depthwise({2, 9, 8, 24}, 5, {.stride = 2, .padding = 2});
  depthwise({2, 9, 8, 16}, 7, {.padding = 3});
  depthwise({3, 2, 1, 136}, 7, {.padding = 3});  // most taps see only padding
  depthwise({5, 1, 1, 40}, 3, {.stride = 2, .padding = 1});
  depthwise({4, 19, 21, 8}, 3, {});  // many pixels to a weight
  depthwise({2, 9, 10, 20}, 3, {.padding = 2, .dilation = 2});
  depthwise({2, 7, 13, 10}, {1, 11}, {.stride = {2, 1}, .padding = {0, 5}});
  depthwise({2, 7, 8, 16}, 2, {.stride = 3});

  const std::vector<ConvLayer> layers{
      // Several filters to a channel, and several channels to a filter.
      {.x = {2, 5, 6, 10}, .filters = 30, .groups = 10},
      {.x = {2, 5, 6, 20}, .filters = 10, .groups = 10},
      // ResNeXt's, RegNet's and ShuffleNet's.
      {.x = {2, 6, 5, 32}, .filters = 32, .groups = 8},
      {.x = {3, 6, 5, 64}, .filters = 64, .groups = 2, .nan = true},
      {.x = {2, 8, 7, 48}, .filters = 48, .groups = 3, .slide = {.stride = 2, .padding = 1}},
      {.x = {1, 4, 5, 15}, .filters = 21, .groups = 3, .size = 1, .slide = {}},
      {.x = {2, 9, 8, 6}, .filters = 10, .groups = 2, .size = {2, 3}, .slide = {{1, 2}, {1, 0}, {3, 2}}},
  };
  for (const ConvLayer& layer : layers) add_convolution(table, layer);
}

void add_uneven_convolutions(Table& table) {
  const std::vector<ConvLayer> layers{
      // Dilated, as in DeepLab. In the third, only the middle tap ever sees a pixel.
      {.x = {2, 7, 8, 32}, .filters = 32, .slide = {.padding = 2, .dilation = 2}},
      {.x = {2, 11, 10, 3}, .filters = 20, .slide = {.stride = 2, .padding = 1, .dilation = 3}},
      {.x = {1, 4, 5, 10}, .filters = 16, .slide = {.padding = 6, .dilation = 6}},
      {.x = {2, 9, 9, 16}, .filters = 10, .slide = {.stride = 2, .padding = 2, .dilation = 2}},
      // Inception's.
      {.x = {2, 5, 8, 32}, .filters = 32, .size = {1, 7}, .slide = {.padding = {0, 3}}},
      {.x = {2, 8, 5, 20}, .filters = 24, .size = {7, 1}, .slide = {.padding = {3, 0}}, .nan = true},
      {.x = {2, 5, 6, 32}, .filters = 32, .size = {3, 1}, .slide = {}},
      // Each setting differs between the axes, alone and then all together.
      {.x = {2, 6, 7, 32}, .filters = 32, .slide = {.stride = {1, 2}, .padding = 1}},
      {.x = {2, 6, 7, 16}, .filters = 32, .slide = {.padding = {1, 0}}},
      {.x = {2, 6, 7, 32}, .filters = 32, .slide = {.padding = 1, .dilation = {1, 2}}},
      {.x = {2, 6, 7, 16}, .filters = 16, .size = 1, .slide = {.stride = {1, 2}}},
      {.x = {1, 11, 9, 5}, .filters = 7, .size = {4, 2}, .slide = {{3, 2}, {2, 1}, {2, 3}}},
      // Padding that is wider than the filter, a U-Net's transposed filter, and a transformer's patches.
      {.x = {2, 3, 4, 10}, .filters = 16, .size = 1, .slide = {.padding = 1}},
      {.x = {2, 7, 6, 16}, .filters = 32, .size = 2, .slide = {.stride = 2}},
      {.x = {2, 33, 32, 3}, .filters = 24, .size = 16, .slide = {.stride = 16}},
  };
  for (const ConvLayer& layer : layers) add_convolution(table, layer);
}

void add_matmul(Table& table, const op::MatMul& product, const Shape& a, const Shape& b, const Shape& c,
                bool nan = false) {
  const TensorType left = table.activations(a);
  const int64_t inner = left.elements() / c[0];
  table.add({product,
             fmt::format("a{} b{}{}", product.transpose_a ? "'" : "", product.transpose_b ? "'" : "",
                         nan ? ", NaN" : ""),
             {input(left, nan ? with(table.uniform(), 13, not_a_number) : table.uniform()),
              input(table.activations(b), table.uniform())},
             {output(table.activations(c), product_tolerance(table.precision(), inner))}});
}

void add_matmuls(Table& table) {
  // The three sizes differ, so that a swapped leading dimension shows.
  for (const Shape& sizes : {Shape{7, 10, 3}, {1, 20, 72}, {5, 3, 1}, {40, 136, 264}}) {
    const int64_t m = sizes[0];
    const int64_t n = sizes[1];
    const int64_t k = sizes[2];
    add_matmul(table, {}, {m, k}, {k, n}, {m, n});
    add_matmul(table, {.transpose_a = true}, {k, m}, {k, n}, {m, n});
    add_matmul(table, {.transpose_b = true}, {m, k}, {n, k}, {m, n});
    add_matmul(table, {.transpose_a = true, .transpose_b = true}, {k, m}, {n, k}, {m, n});
  }
  add_matmul(table, {}, {7, 20}, {20, 10}, {7, 10}, /*nan=*/true);

  // A linear layer on images that were not flattened, and its two gradients.
  const Shape x{5, 3, 3, 20};
  const Shape w{10, 3, 3, 20};
  const Shape y{5, 10};
  add_matmul(table, {.transpose_b = true}, x, w, y);
  add_matmul(table, {}, y, w, x);
  add_matmul(table, {.transpose_a = true}, y, x, w);
}

// `sizes` are B, M, N and K.
void add_batched_matmul(Table& table, const op::BatchedMatMul& product, const Shape& sizes,
                        bool nan = false) {
  const auto matrices = [&](int rows, int columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return table.activations({sizes[0], sizes[rows], sizes[columns]});
  };
  Tolerance tolerance = product_tolerance(table.precision(), sizes[3]);
  tolerance.absolute *= product.scale;
  tolerance.on_a_card *= product.scale;
  table.add({product,
             fmt::format("{} a{} b{}{}", product.scale, product.transpose_a ? "'" : "",
                         product.transpose_b ? "'" : "", nan ? ", NaN" : ""),
             {input(matrices(1, 3, product.transpose_a),
                    nan ? with(table.uniform(), 13, not_a_number) : table.uniform()),
              input(matrices(3, 2, product.transpose_b), table.uniform())},
             {output(matrices(1, 2, false), tolerance)}});
}

void add_batched_matmuls(Table& table) {
  for (const Shape& sizes : {Shape{3, 7, 10, 5}, {1, 1, 20, 72}, {5, 3, 1, 1}, {2, 37, 50, 64}}) {
    add_batched_matmul(table, {}, sizes);
    add_batched_matmul(table, {.transpose_a = true, .scale = 1.3F}, sizes);
    add_batched_matmul(table, {.transpose_b = true, .scale = 0.125F}, sizes);
    add_batched_matmul(table, {.transpose_a = true, .transpose_b = true}, sizes);
  }
  add_batched_matmul(table, {}, {3, 7, 10, 20}, /*nan=*/true);
  add_batched_matmul(table, {}, {67, 5, 16, 5});
  add_batched_matmul(table, {.scale = 0.7F}, {2, 9, 64, 197});
}

}  // namespace

void add_product_cases(Table& table) {
  add_convolutions(table);
  add_matmuls(table);
  add_grouped_convolutions(table);
  add_uneven_convolutions(table);
  add_batched_matmuls(table);
}

}  // namespace dpdemo::check
