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
  int64_t size = 3;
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
  const auto slid = [&](int64_t side) { return slide.places(side, layer.size); };
  const TensorType x = table.activations(layer.x);
  const TensorType w = table.activations({layer.filters, layer.size, layer.size, x.channels()});
  const TensorType y = table.activations({layer.x[0], slid(layer.x[1]), slid(layer.x[2]), layer.filters});

  const auto images = [&](const TensorType& type) {
    return input(type, layer.nan ? first_image_nan(type, table.uniform()) : table.uniform());
  };
  // The CPU back end's tests hold the first of these to its own rule, cpu::suits_winograd.
  const bool usual = layer.size == 3 && slide.stride == 1;
  const bool whole_groups = x.channels() % 32 == 0 && layer.filters % 32 == 0;
  const Winograd winograd{.cpu = whole_groups && (usual || (layer.size > 3 && slide.stride == 2)),
                          .cudnn = usual};
  const auto sums = [&](const TensorType& type, int64_t count) {
    return output(type, product_tolerance(table.precision(), count, winograd));
  };
  const std::string note = fmt::format("stride {}, padding {}{}{}", slide.stride, slide.padding,
                                       winograd.cpu ? ", Winograd" : "", layer.nan ? ", NaN" : "");
  const Operand filters = input(w, table.uniform());
  const int64_t taps = layer.size * layer.size;
  table.add({op::Conv{slide}, note, {images(x), filters}, {sums(y, taps * x.channels())}});
  table.add({op::ConvInputGrad{slide}, note, {images(y), filters}, {sums(x, taps * y.channels())}});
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

}  // namespace

void add_product_cases(Table& table) {
  add_convolutions(table);
  add_matmuls(table);
}

}  // namespace dpdemo::check
