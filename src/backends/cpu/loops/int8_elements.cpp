#include "backends/cpu/loops/int8.h"
#include "backends/cpu/loops/int8_lanes.h"

namespace dpdemo::cpu {

// Images have few channels. So a vector runs over several pixels, and eight pixels are a whole number of
// vectors.
void run(const op::Quantize& op, const Operands& operands) {
  const float* x = operands[op.x].as<float>();
  auto* y = operands[op.y].as<uint8_t>();
  const int64_t channels = operands[op.x].channels();
  const int64_t size = operands[op.x].elements();
  const int64_t period = lanes * channels;
  auto* factors = reinterpret_cast<float*>(operands.workspace.data());
  for (int64_t i = 0; i < period; ++i) factors[i] = operands[op.factors].as<float>()[i % channels];

  const auto zero = static_cast<float>(op.zero);
  parallel_for(divide_up(size, period), period, [=](int64_t index) {
    const int64_t first = index * period;
    for_each_vector(std::min(period, size - first), [&](int64_t i, int n) {
      store_rounded(y + first + i, load(x + first + i, n) * load(factors + i) + zero, n);
    });
  });
}

[[gnu::flatten]] void max_pool_bytes(const op::MaxPool& op, const Operands& operands) {
  const Shape& in = operands[op.x].shape;
  const Shape& out = operands[op.y].shape;
  const int64_t height = in[1], width = in[2], channels = in[3], rows = out[1], columns = out[2];
  const uint8_t* x = operands[op.x].as<uint8_t>();
  auto* y = operands[op.y].as<uint8_t>();
  parallel_for(out[0] * rows, columns * channels, [=](int64_t line) {
    const uint8_t* image = x + line / rows * height * width * channels;
    const int64_t top = line % rows * op.stride.h - op.padding.h;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t left = column * op.stride.w - op.padding.w;
      const auto pool = [&](int64_t c, int n) {
        Bytes32 best{};
        for (int64_t h = std::max<int64_t>(top, 0); h < std::min(top + op.size.h, height); ++h) {
          for (int64_t w = std::max<int64_t>(left, 0); w < std::min(left + op.size.w, width); ++w) {
            const auto value = load_raw<Bytes32>(image + (h * width + w) * channels + c, n);
            best = value > best ? value : best;
          }
        }
        store_raw(y + (line * columns + column) * channels + c, best, n);
      };
      int64_t c = 0;
      for (; c + 32 <= channels; c += 32) pool(c, 32);
      if (c < channels) pool(c, static_cast<int>(channels - c));
    }
  });
}

}  // namespace dpdemo::cpu
