#include "infer/int8_weights.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/tensor_type.h"
#include "data/parallel.h"

namespace dpdemo {
namespace {

namespace block = op::int8_block;

// How far a row, padded to whole blocks, is over the limits. It keeps to them if that is at most 1.
float overload(std::span<const float> row) {
  float pair_most = 0;
  float lane_most = 0;
  for (size_t first = 0; first < row.size(); first += block::inputs) {
    std::array<float, 2> lanes{};
    for (size_t pair = 0; pair < block::inputs / 2; ++pair) {
      const float sum = std::abs(row[first + 2 * pair]) + std::abs(row[first + 2 * pair + 1]);
      pair_most = std::max(pair_most, sum);
      lanes[pair % 2] += sum;
    }
    lane_most = std::max({lane_most, lanes[0], lanes[1]});
  }
  return std::max(pair_most / block::pair_limit, lane_most / block::lane_limit);
}

// Rounds the first `size` weights of a padded row to the finest step that the limits allow, and returns the
// step.
//
// Neighbouring pixels are alike, so an error in the sum of a channel's weights matters most: an edge detector
// would begin to see brightness. Each weight's error is therefore carried over to the same channel of the
// next pixel.
float round_row(std::vector<float>& row, int64_t size, int64_t channels) {
  std::vector<float> rounded(row.size());
  float step = overload(row);
  while (step > 1e-30F) {
    std::vector<float> carried(channels);
    for (int64_t first = 0; first < size; first += channels) {
      for (int64_t c = 0; c < channels; ++c) {
        const float wanted = row[first + c] / step + carried[c];
        rounded[first + c] = std::rint(wanted);
        carried[c] = wanted - rounded[first + c];
      }
    }
    if (overload(rounded) <= 1) break;
    step *= 1.02F;
  }
  row = rounded;
  return step;
}

// Tap number `tap` of G g G', times the 4 that the transformed inputs are divided by.
void winograd_tap(std::span<const float> filter, int tap, std::vector<float>& row) {
  constexpr std::array<std::array<float, 3>, 4> twice_g{{{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}};
  const size_t channels = filter.size() / 9;
  for (size_t pixel = 0; pixel < 9; ++pixel) {
    const float factor = twice_g[tap / 4][pixel / 3] * twice_g[tap % 4][pixel % 3];
    for (size_t c = 0; c < channels && factor != 0; ++c) row[c] += factor * filter[pixel * channels + c];
  }
}

}  // namespace

Int8Weights round_weights(std::span<const float> weights, int64_t outputs, int64_t channels, bool winograd) {
  const int64_t filter_size = std::ssize(weights) / outputs;
  const int taps = winograd ? 16 : 1;
  const int summing_tap = winograd ? 5 : 0;  // the only one that sees more than differences of pixels
  const int64_t size = winograd ? channels : filter_size;
  const int64_t padded = round_up(size, block::inputs);
  const int64_t tap_size = round_up(outputs, block::outputs) * padded;
  Int8Weights result{std::vector<float>(taps * tap_size), std::vector<float>(taps * outputs),
                     std::vector<float>(outputs * channels)};

  parallel_for(taps * outputs, usable_cores(), [&](int64_t index) {
    const auto tap = static_cast<int>(index / outputs);
    const int64_t output = index % outputs;
    const std::span filter = weights.subspan(output * filter_size, filter_size);
    std::vector<float> row(padded);
    if (winograd) {
      winograd_tap(filter, tap, row);
    } else {
      std::ranges::copy(filter, row.begin());
    }
    const float step = result.scales[index] = round_row(row, size, channels);
    for (int64_t i = 0; i < size; ++i) {
      result.packed[tap * tap_size + block::place(output, i, padded / block::inputs)] = row[i];
      if (tap == summing_tap) result.gains[output * channels + i % channels] += row[i] * step;
    }
  });
  return result;
}

}  // namespace dpdemo
