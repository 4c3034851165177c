#pragma once

#include <cstdint>

// The loops of direct convolution, which backends/cpu/direct.h describes. Everything is fp32.
namespace dpdemo::cpu::direct {

inline constexpr int64_t filters_at_once = 16;

// Output rows, or columns, that use the same taps of the filter. Output first_output + i * output_step reads
// `taps` consecutive inputs from first_input + i * input_step on, with taps first_tap + k * tap_step.
struct Run {
  int64_t first_output;
  int64_t outputs;
  int64_t first_input;
  int64_t first_tap;
  int64_t taps;
};

struct Images {
  int64_t height;
  int64_t width;
  int64_t channels;
};

struct Layer {
  int64_t images;
  Images in;
  Images out;
  int64_t filter_size;
  int64_t input_step;
  int64_t output_step;
  int64_t tap_step;
};

// packed: [out.channels / 16, taps, in.channels, 16], from filter: [out.channels, taps, in.channels], or if
// `transposed` [in.channels, taps, out.channels].
void pack_filter(const Layer& layer, const float* filter, bool transposed, float* packed);

// Makes these rows and columns of every output image.
void convolve(const Layer& layer, const Run& rows, const Run& columns, const float* in, const float* packed,
              float* out);

}  // namespace dpdemo::cpu::direct
