#include "data/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/error.h"

namespace dpdemo {
namespace {

// The inputs that make one output along one axis.
struct Taps {
  int64_t first = 0;
  std::span<float> weights;
};

// A triangle centred on each output. When shrinking it is widened to the outputs' spacing, so that every
// input counts: that is the antialiasing.
class TriangleFilter {
 public:
  // Scales `from` inputs to `scaled` outputs, and keeps the middle `kept` of them.
  TriangleFilter(int from, int64_t scaled, int kept) : outputs_(kept) {
    const double spacing = from / static_cast<double>(scaled);
    const double reach = std::max(spacing, 1.0);
    const double cropped = std::nearbyint(static_cast<double>(scaled - kept) / 2);
    const auto most_taps = static_cast<int64_t>(2 * reach) + 2;
    weights_.resize(kept * most_taps);
    for (int i = 0; i < kept; ++i) {
      const double centre = (cropped + i + 0.5) * spacing;
      const int64_t first = std::max<int64_t>(std::lround(centre - reach), 0);
      const int64_t end = std::min<int64_t>(std::lround(centre + reach), from);
      const std::span<float> weights(&weights_[i * most_taps], end - first);
      for (int64_t j = first; j < end; ++j) {
        weights[j - first] = static_cast<float>(1 - std::abs(static_cast<double>(j) + 0.5 - centre) / reach);
      }
      const float total = std::accumulate(weights.begin(), weights.end(), 0.0F);
      for (float& weight : weights) weight /= total;
      outputs_[i] = {first, weights};
    }
  }
  TriangleFilter(const TriangleFilter&) = delete;
  TriangleFilter& operator=(const TriangleFilter&) = delete;

  const std::vector<Taps>& outputs() const { return outputs_; }
  // The inputs that any output uses.
  int64_t first() const { return outputs_.front().first; }
  int64_t end() const { return outputs_.back().first + std::ssize(outputs_.back().weights); }

 private:
  std::vector<float> weights_;
  std::vector<Taps> outputs_;
};

// Whole rows are blended first, which vectorises, and leaves fewer rows for the slow pass along them.
template <int channels>
void apply(const TriangleFilter& rows, const TriangleFilter& columns, const uint8_t* image, int64_t width,
           uint8_t* to) {
  std::vector<float> blend((columns.end() - columns.first()) * channels);
  for (const Taps& down : rows.outputs()) {
    std::ranges::fill(blend, 0.0F);
    for (int64_t tap = 0; tap < std::ssize(down.weights); ++tap) {
      const float weight = down.weights[tap];
      const uint8_t* row = image + ((down.first + tap) * width + columns.first()) * channels;
      for (size_t i = 0; i < blend.size(); ++i) blend[i] += weight * row[i];
    }
    for (const Taps& across : columns.outputs()) {
      const float* from = &blend[(across.first - columns.first()) * channels];
      float sums[channels] = {};
      for (const float weight : across.weights) {
        for (float& sum : sums) sum += weight * *from++;
      }
      for (const float sum : sums) *to++ = static_cast<uint8_t>(std::min(sum + 0.5F, 255.0F));
    }
  }
}

void resize_sides(std::span<const uint8_t> image, ImageShape shape, const Preprocessing& wanted,
                  uint8_t* to) {
  int64_t height = wanted.shape.height;
  int64_t width = wanted.shape.width;
  if (shape.height == height && shape.width == width) {
    std::ranges::copy(image, to);
    return;
  }
  if (wanted.crop) {  // scaled until it just covers the wanted shape
    height = std::max(height, int64_t{wanted.shape.width} * shape.height / shape.width);
    width = std::max(width, int64_t{wanted.shape.height} * shape.width / shape.height);
  }
  const TriangleFilter rows(shape.height, height, wanted.shape.height);
  const TriangleFilter columns(shape.width, width, wanted.shape.width);
  (shape.channels == 1 ? apply<1> : apply<3>)(rows, columns, image.data(), shape.width, to);
}

// ITU-R BT.601, in the fixed point that Pillow uses.
uint8_t luma(const uint8_t* rgb) { return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16; }

}  // namespace

void resize(std::span<const uint8_t> image, ImageShape shape, const Preprocessing& wanted,
            std::span<uint8_t> to) {
  expect(std::ssize(image) == shape.bytes() && std::ssize(to) == wanted.shape.bytes(),
         "pixels fill their shapes");
  if (shape.channels == wanted.shape.channels) return resize_sides(image, shape, wanted, to.data());

  const int64_t pixels = int64_t{wanted.shape.height} * wanted.shape.width;
  std::vector<uint8_t> resized(pixels * shape.channels);
  resize_sides(image, shape, wanted, resized.data());
  for (int64_t i = 0; i < pixels; ++i) {
    if (shape.channels == 1) {
      std::fill_n(&to[3 * i], 3, resized[i]);
    } else {
      to[i] = luma(&resized[3 * i]);
    }
  }
}

}  // namespace dpdemo
