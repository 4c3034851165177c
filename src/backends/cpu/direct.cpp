#include "backends/cpu/direct.h"

#include <vector>

#include "backends/cpu/loops/direct.h"
#include "backends/cpu/process.h"

namespace dpdemo::cpu {
namespace {

using direct::Run;

direct::Layer layer_of(const Convolution& conv, int64_t images) {
  const direct::Images x{conv.x.shape[1], conv.x.shape[2], conv.x.shape[3]};
  const direct::Images y{conv.y.shape[1], conv.y.shape[2], conv.y.shape[3]};
  const int stride = conv.slide.stride.h;
  if (conv.pass == Pass::forward) {
    return {images, x, y, conv.w.shape[1], /*input_step=*/stride, /*output_step=*/1, /*tap_step=*/1};
  }
  return {images, y, x, conv.w.shape[1], /*input_step=*/1, /*output_step=*/stride, /*tap_step=*/-stride};
}

// The run of one output. Tap t joins x's row p * stride - padding + t with y's row p.
Run run_of(const Convolution& conv, int64_t output, int64_t inputs) {
  const int stride = conv.slide.stride.h;
  const int padding = conv.slide.padding.h;
  const bool forward = conv.pass == Pass::forward;
  Run run{.first_output = output, .outputs = 1};
  for (int64_t tap = 0; tap < conv.w.shape[1]; ++tap) {
    if (!forward && (output + padding - tap) % stride != 0) continue;
    const int64_t input = forward ? output * stride - padding + tap : (output + padding - tap) / stride;
    if (input < 0 || input >= inputs) continue;
    if (run.taps++ == 0 || input < run.first_input) {
      run.first_input = input;
      run.first_tap = tap;
    }
  }
  return run;
}

std::vector<Run> runs_of(const Convolution& conv, int64_t step, int64_t inputs, int64_t outputs) {
  std::vector<Run> runs;
  for (int64_t phase = 0; phase < step; ++phase) {
    for (int64_t output = phase; output < outputs; output += step) {
      const Run next = run_of(conv, output, inputs);
      if (output > phase && next.taps == runs.back().taps && next.first_tap == runs.back().first_tap) {
        ++runs.back().outputs;
      } else {
        runs.push_back(next);
      }
    }
  }
  return runs;
}

class DirectConvolution : public ConvolutionPrimitive {
 public:
  DirectConvolution(const Convolution& conv, int64_t images)
      : forward_(conv.pass == Pass::forward),
        filter_bytes_(conv.w.elements() * size_of(DType::f32)),
        layer_(layer_of(conv, images)),
        rows_(runs_of(conv, layer_.output_step, layer_.in.height, layer_.out.height)),
        columns_(runs_of(conv, layer_.output_step, layer_.in.width, layer_.out.width)) {}

  int64_t scratchpad_bytes() const override { return 0; }
  int64_t packed_filter_bytes() const override { return filter_bytes_; }

  void reorder_filter(std::byte* plain, std::byte* packed) const override {
    direct::pack_filter(layer_, floats(plain), /*transposed=*/!forward_, floats(packed));
  }

  void run(std::byte* x, std::byte* packed, std::byte* y, std::byte* /*scratchpad*/) const override {
    for (const Run& rows : rows_) {
      for (const Run& columns : columns_) {
        direct::convolve(layer_, rows, columns, floats(forward_ ? x : y), floats(packed),
                         floats(forward_ ? y : x));
      }
    }
  }

 private:
  static float* floats(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }

  bool forward_;
  int64_t filter_bytes_;
  direct::Layer layer_;
  std::vector<Run> rows_;
  std::vector<Run> columns_;
};

}  // namespace

std::shared_ptr<ConvolutionPrimitive> make_direct_convolution(const Convolution& conv, int64_t images) {
  // These loops have 8 lanes, and oneDNN has code for 16.
  if (conv.pass == Pass::weight_grad || !conv.is_plain() || has_avx512()) return nullptr;
  if (conv.pass == Pass::forward && conv.w.shape[1] == 1) return nullptr;  // a plain matrix product
  const direct::Layer layer = layer_of(conv, images);
  if (layer.out.channels % direct::filters_at_once != 0 || layer.in.channels < 16) return nullptr;
  return std::make_shared<DirectConvolution>(conv, images);
}

}  // namespace dpdemo::cpu
