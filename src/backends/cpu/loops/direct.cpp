#include "backends/cpu/loops/direct.h"

#include <array>

#include "backends/cpu/loops/lanes.h"

namespace dpdemo::cpu::direct {
namespace {

// As in panels.cpp, 6 pixels by 16 filters stay in registers: 8 loads for 12 multiply-adds.
constexpr int64_t pixels_at_once = 6;
// The pixels that use 16 filters while those are in the cache.
constexpr int64_t block_pixels = 16 * pixels_at_once;

struct Pixel {
  const float* in;  // under its first tap
  float* out;
};

// filters: [taps, in.channels, 16]
void multiply(const Layer& layer, const Run& rows, const Run& columns, const Pixel* pixels,
              const float* filters, int64_t first_filter) {
  const int64_t depth = layer.in.channels;
  Floats low[pixels_at_once] = {};
  Floats high[pixels_at_once] = {};
  // The outputs lie apart, so the processor cannot guess them.
#pragma GCC unroll 6
  for (int i = 0; i < pixels_at_once; ++i) __builtin_prefetch(pixels[i].out + first_filter, /*write*/ 1);
  for (int64_t r = 0; r < rows.taps; ++r) {
    for (int64_t s = 0; s < columns.taps; ++s) {
      const int64_t tap =
          (rows.first_tap + r * layer.tap_step) * layer.filter_size + columns.first_tap + s * layer.tap_step;
      const float* weights = filters + tap * depth * filters_at_once;
      const int64_t first = (r * layer.in.width + s) * depth;
#pragma GCC unroll 2
      for (int64_t at = first; at < first + depth; ++at, weights += filters_at_once) {
        const Floats low_weights = load(weights);
        const Floats high_weights = load(weights + lanes);
#pragma GCC unroll 6
        for (int i = 0; i < pixels_at_once; ++i) {
          low[i] += pixels[i].in[at] * low_weights;
          high[i] += pixels[i].in[at] * high_weights;
        }
      }
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < pixels_at_once; ++i) {
    store(pixels[i].out + first_filter, low[i]);
    store(pixels[i].out + first_filter + lanes, high[i]);
  }
}

}  // namespace

void pack_filter(const Layer& layer, const float* filter, bool transposed, float* packed) {
  const int64_t taps = layer.filter_size * layer.filter_size;
  const int64_t inputs = layer.in.channels;
  const int64_t outputs = layer.out.channels;
  parallel_for(outputs / filters_at_once * taps, inputs * filters_at_once, [=](int64_t index) {
    const int64_t first = index / taps * filters_at_once;
    const int64_t tap = index % taps;
    float* to = packed + index * inputs * filters_at_once;
    if (transposed) {
      for (int64_t c = 0; c < inputs; ++c) {
        std::memcpy(to + c * filters_at_once, filter + (c * taps + tap) * outputs + first,
                    filters_at_once * sizeof(float));
      }
      return;
    }
    const float* from = filter + (first * taps + tap) * inputs;
    const int64_t stride = taps * inputs;
    int64_t c = 0;
    for (; c + lanes <= inputs; c += lanes) {
      for (int64_t k = 0; k < filters_at_once; k += lanes) {
        const Rows rows = load_transposed(from + k * stride + c, stride);
#pragma GCC unroll 8
        for (int i = 0; i < lanes; ++i) store(to + (c + i) * filters_at_once + k, rows[i]);
      }
    }
    for (; c < inputs; ++c) {
      for (int64_t k = 0; k < filters_at_once; ++k) to[c * filters_at_once + k] = from[k * stride + c];
    }
  });
}

void convolve(const Layer& layer, const Run& rows, const Run& columns, const float* in, const float* packed,
              float* out) {
  const int64_t count = layer.images * rows.outputs * columns.outputs;
  const int64_t filter_floats = layer.filter_size * layer.filter_size * layer.in.channels;
  const int parts = useful_parts(divide_up(count, pixels_at_once), layer.in.channels * layer.out.channels);
  for_each_part(parts, count, [&](int, int64_t begin, int64_t end) {
    int64_t column = begin % columns.outputs;
    int64_t row = begin / columns.outputs % rows.outputs;
    int64_t image = begin / columns.outputs / rows.outputs;
    const auto next_pixel = [&] {
      const int64_t from_row = image * layer.in.height + rows.first_input + row * layer.input_step;
      const int64_t from = from_row * layer.in.width + columns.first_input + column * layer.input_step;
      const int64_t to_row = image * layer.out.height + rows.first_output + row * layer.output_step;
      const int64_t to = to_row * layer.out.width + columns.first_output + column * layer.output_step;
      if (++column == columns.outputs) {
        column = 0;
        ++row;
      }
      if (row == rows.outputs) {
        row = 0;
        ++image;
      }
      return Pixel{in + from * layer.in.channels, out + to * layer.out.channels};
    };

    std::array<Pixel, block_pixels> block;
    for (int64_t first = begin; first < end; first += block_pixels) {
      // A last group that is not full makes its last pixel several times.
      const int64_t size = std::min(block_pixels, end - first);
      for (int64_t i = 0; i < round_up(size, pixels_at_once); ++i)
        block[i] = i < size ? next_pixel() : block[i - 1];
      for (int64_t k = 0; k < layer.out.channels; k += filters_at_once) {
        for (int64_t i = 0; i < size; i += pixels_at_once) {
          multiply(layer, rows, columns, &block[i], packed + k * filter_floats, k);
        }
      }
    }
  });
}

}  // namespace dpdemo::cpu::direct
