#include "backends/cpu/loops/int8.h"
#include "backends/cpu/loops/int8_lanes.h"
#include "backends/cpu/scratch.h"

// A thread takes a few dozen output pixels, or Winograd tiles, at a time. It gathers their inputs as rows of
// bytes, multiplies those by the weights of 16 outputs after another, and finishes each result while it is in
// the cache.
namespace dpdemo::cpu {
namespace {

namespace block = op::int8_block;

constexpr int64_t most_rows = 48;
constexpr int winograd_taps = 16;
constexpr int64_t slack = 64;  // copies may run over, and it keeps the taps out of each other's cache sets

// The sizes of an NHWC tensor. A linear layer sees one pixel with many channels.
struct Extent {
  Extent(const Array& array, bool linear)
      : height(linear ? 1 : array.shape[1]),
        width(linear ? 1 : array.shape[2]),
        channels(array.elements() / (array.shape[0] * height * width)) {}

  int64_t at(int64_t image, int64_t row, int64_t column) const {
    return ((image * height + row) * width + column) * channels;
  }
  bool contains(int64_t row, int64_t column) const {
    return row >= 0 && row < height && column >= 0 && column < width;
  }

  int64_t height, width, channels;
};

// An output pixel, or the first of a tile.
struct Position {
  int64_t image, row, column;
};

// Winograd's B' and A' along one axis.
template <class Vector>
void transform_input(Vector& a, Vector& b, Vector& c, Vector& d) {
  const Vector sum = b + c;
  a -= c;
  d = b - d;
  c -= b;
  b = sum;
}

void transform_output(Floats& a, Floats& b, Floats c, Floats d) {
  a += b + c;
  b -= c + d;
}

class Convolver {
 public:
  Convolver(const op::QuantizedConv& op, const Operands& operands)
      : op_(op),
        in_(operands[op.x], operands[op.y].shape.size() == 2),
        out_(operands[op.y], operands[op.y].shape.size() == 2),
        side_(op.winograd ? 2 : 1),
        taps_(op.winograd ? winograd_taps : 1),
        depth_(round_up((op.winograd ? 1 : op.size * op.size) * in_.channels, block::inputs)),
        rows_(operands[op.x].shape[0] * divide_up(out_.height, side_) * divide_up(out_.width, side_)),
        x_(operands[op.x].as<uint8_t>()),
        x_end_(x_ + operands[op.x].elements()),
        weights_(operands[op.w].as<int8_t>()),
        scales_(operands[op.scales].as<float>()),
        bias_(operands[op.bias].as<float>()),
        residual_(operands[op.residual].as<uint8_t>()),
        residual_scales_(operands[op.residual_scales].as<float>()),
        y_(operands[op.y].data),
        y_is_bytes_(operands[op.y].dtype == DType::u8) {}

  int64_t rows() const { return rows_; }
  int64_t scratch_bytes(int64_t rows) const {
    return Scratch::room_for(sum_bytes(rows) + taps_ * (rows * depth_ + slack) + depth_);
  }

  // Rows from `begin` to `end`, so many at once.
  void run(int64_t begin, int64_t end, int64_t at_once, std::byte* scratch) const {
    auto* sums = reinterpret_cast<int32_t*>(scratch);
    auto* blank =
        reinterpret_cast<uint8_t*>(scratch + sum_bytes(at_once));  // stands for a pixel of the padding
    uint8_t* gathered = blank + depth_;
    if (op_.winograd) std::memset(blank, op_.zero, depth_);

    Position positions[most_rows];
    Position next = position_of(begin);
    for (int64_t first = begin; first < end; first += at_once) {
      const int64_t count = std::min(at_once, end - first);
      for (int64_t i = 0; i < count; ++i, advance(next)) positions[i] = next;
      if (op_.winograd) {
        run_tiles(positions, count, at_once, blank, gathered, sums);
      } else {
        run_pixels(positions, count, gathered, sums);
      }
    }
  }

 private:
  int64_t sum_bytes(int64_t rows) const { return taps_ * rows * block::outputs * int64_t{sizeof(int32_t)}; }

  Position position_of(int64_t index) const {
    const int64_t across = divide_up(out_.width, side_);
    const int64_t down = divide_up(out_.height, side_);
    return {index / across / down, index / across % down * side_, index % across * side_};
  }

  void advance(Position& at) const {
    at.column += side_;
    if (at.column >= out_.width) at = {at.image, at.row + side_, 0};
    if (at.row >= out_.height) at = {at.image + 1, 0, 0};
  }

  // Adds the bias and the residual to `n` channels of a result, and stores them at `index`.
  void finish(Floats y, int64_t index, int64_t channel, int n) const {
    y += load(bias_ + channel, n);
    if (residual_ != nullptr)
      y += to_floats(load(residual_ + index, n)) * load(residual_scales_ + channel, n);
    if (y_is_bytes_)
      return store_rounded(reinterpret_cast<uint8_t*>(y_) + index, y, n);  // which is a ReLU too
    store(reinterpret_cast<float*>(y_) + index, op_.relu ? where(y > 0, y) : y, n);
  }

  // ---- One tap: a row is the window under an output pixel ----

  void gather_window(const Position& at, uint8_t* to) const {
    const int64_t top = at.row * op_.stride - op_.padding;
    const int64_t left = at.column * op_.stride - op_.padding;
    const int64_t line_bytes = op_.size * in_.channels;
    const int64_t last = op_.size - 1;
    const bool inside = in_.contains(top, left) && in_.contains(top + last, left + last);
    if (inside && x_end_ - (x_ + in_.at(at.image, top + last, left)) >= line_bytes + 32) {
      // Whole vectors are quicker to copy. What runs over is overwritten, or meets weights of 0.
      const uint8_t* from = x_ + in_.at(at.image, top, left);
      for (int line = 0; line < op_.size; ++line, from += in_.width * in_.channels, to += line_bytes) {
        for (int64_t i = 0; i < line_bytes; i += 32) store_raw(to + i, load_raw<Bytes32>(from + i, 32), 32);
      }
      return;
    }
    std::memset(to, op_.zero, op_.size * line_bytes);
    const int64_t begin = std::max<int64_t>(left, 0);
    const int64_t end = std::min(left + op_.size, in_.width);
    for (int64_t row = top; row <= top + last; ++row, to += line_bytes) {
      if (begin >= end || !in_.contains(row, begin)) continue;
      std::memcpy(to + (begin - left) * in_.channels, x_ + in_.at(at.image, row, begin),
                  (end - begin) * in_.channels);
    }
  }

  [[gnu::flatten]] void run_pixels(const Position* positions, int64_t count, uint8_t* gathered,
                                   int32_t* sums) const {
    const Convolver self = *this;  // a local copy stays in registers, whatever bytes are stored
    for (int64_t i = 0; i < count; ++i) self.gather_window(positions[i], gathered + i * self.depth_);
    const int64_t first = out_.at(positions[0].image, positions[0].row, positions[0].column);
    for (int64_t k = 0; k < out_.channels; k += block::outputs) {
      multiply_bytes({gathered, depth_, block::inputs}, weights_ + k * depth_, count, depth_ / block::inputs,
                     sums);
      for_each_vector(std::min<int64_t>(block::outputs, out_.channels - k), [&](int64_t j, int n) {
        const Floats scale = load(scales_ + k + j, n);
        for (int64_t i = 0; i < count; ++i) {
          self.finish(to_floats(load_raw<Ints>(sums + i * block::outputs + j, lanes)) * scale,
                      first + i * self.out_.channels + k + j, k + j, n);
        }
      });
    }
  }

  // ---- Winograd: a row is one tap of the 4x4 patch under a 2x2 tile ----

  // For 32 channels. The even and the odd ones are widened to 16 bits in turn, which takes no shuffles.
  static void transform_patch(const uint8_t* const* pixels, int64_t channel, uint8_t* to,
                              int64_t tap_stride) {
#pragma GCC unroll 2
    for (const int shift : {0, 8}) {
      Shorts16 v[winograd_taps];
#pragma GCC unroll 16
      for (int i = 0; i < winograd_taps; ++i)
        v[i] = load_raw<Shorts16>(pixels[i] + channel, 32) >> shift & 0xff;
#pragma GCC unroll 4
      for (int i = 0; i < 16; i += 4) transform_input(v[i], v[i + 1], v[i + 2], v[i + 3]);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) transform_input(v[i], v[i + 4], v[i + 8], v[i + 12]);
#pragma GCC unroll 16
      for (int tap = 0; tap < winograd_taps; ++tap) {
        // Tap 5 is a sum of four pixels, and the others are differences, which are moved up by 128. Ties
        // round to odd: that has no bias, and 255.5 still fits.
        const Shorts16 rounded = ((tap == 5 ? v[tap] : v[tap] + 4 * 128) + 2 - (v[tap] >> 2 & 1)) >> 2;
        uint8_t* place = to + tap * tap_stride;
        store_raw(place, shift == 0 ? rounded : rounded << 8 | load_raw<Shorts16>(place, 32), 32);
      }
    }
  }

  void finish_tile(const Position& at, const int32_t* sums, int64_t tap_stride, int64_t channel,
                   int n) const {
    Floats m[winograd_taps];
#pragma GCC unroll 4
    for (int i = 0; i < 16; i += 4) {
#pragma GCC unroll 4
      for (int tap = i; tap < i + 4; ++tap) {
        m[tap] = to_floats(load_raw<Ints>(sums + tap * tap_stride, lanes)) *
                 load(scales_ + tap * out_.channels + channel, n);
      }
      transform_output(m[i], m[i + 1], m[i + 2], m[i + 3]);
    }
#pragma GCC unroll 2
    for (int column = 0; column < 2; ++column) {
      if (at.column + column == out_.width) break;
      transform_output(m[column], m[column + 4], m[column + 8], m[column + 12]);
      const int64_t index = out_.at(at.image, at.row, at.column + column) + channel;
      finish(m[column], index, channel, n);
      if (at.row + 1 < out_.height) finish(m[column + 4], index + out_.width * out_.channels, channel, n);
    }
  }

  // `gathered` is [taps][pieces][at_once][32], so that the product reads it in order.
  [[gnu::flatten]] void run_tiles(const Position* positions, int64_t count, int64_t at_once,
                                  const uint8_t* blank, uint8_t* gathered, int32_t* sums) const {
    const Convolver self = *this;
    const int64_t tap_stride = at_once * depth_ + slack;
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t* pixels[winograd_taps];
#pragma GCC unroll 16
      for (int pixel = 0; pixel < winograd_taps; ++pixel) {
        const int64_t row = positions[i].row - op_.padding + pixel / 4;
        const int64_t column = positions[i].column - op_.padding + pixel % 4;
        pixels[pixel] = in_.contains(row, column) ? x_ + in_.at(positions[i].image, row, column) : blank;
      }
      for (int64_t c = 0; c < self.depth_; c += block::inputs)
        transform_patch(pixels, c, gathered + c * at_once + i * block::inputs, tap_stride);
    }

    const int64_t tap_weights = round_up(out_.channels, block::outputs) * depth_;
    const int64_t tap_sums = at_once * block::outputs;
    for (int64_t k = 0; k < out_.channels; k += block::outputs) {
      for (int tap = 0; tap < winograd_taps; ++tap) {
        multiply_bytes({gathered + tap * tap_stride, block::inputs, at_once * block::inputs},
                       weights_ + tap * tap_weights + k * depth_, count, depth_ / block::inputs,
                       sums + tap * tap_sums);
      }
      for (int64_t i = 0; i < count; ++i) {
        for_each_vector(std::min<int64_t>(block::outputs, out_.channels - k), [&](int64_t j, int n) {
          self.finish_tile(positions[i], sums + i * block::outputs + j, tap_sums, k + j, n);
        });
      }
    }
  }

  op::QuantizedConv op_;
  Extent in_, out_;
  int64_t side_;  // of a tile
  int64_t taps_;
  int64_t depth_;  // a row's bytes
  int64_t rows_;
  const uint8_t* x_;
  const uint8_t* x_end_;
  const int8_t* weights_;
  const float* scales_;
  const float* bias_;
  const uint8_t* residual_;
  const float* residual_scales_;
  std::byte* y_;
  bool y_is_bytes_;
};

}  // namespace

int64_t least_scratch_bytes(const op::QuantizedConv& op, const Operands& operands) {
  return Convolver(op, operands).scratch_bytes(int8_rows_at_once);
}

void run(const op::QuantizedConv& op, const Operands& operands) {
  const Convolver convolver(op, operands);
  const int64_t room = std::ssize(operands.workspace);
  const int64_t bundles = divide_up(convolver.rows(), int8_rows_at_once);
  const int64_t threads =
      std::min({int64_t{team_size()}, bundles, room / convolver.scratch_bytes(int8_rows_at_once)});
  int64_t at_once = most_rows;
  while (threads * convolver.scratch_bytes(at_once) > room) at_once -= int8_rows_at_once;

  std::byte* scratch = operands.workspace.data();
  for_each_part(static_cast<int>(threads), bundles, [=](int part, int64_t begin, int64_t end) {
    convolver.run(begin * int8_rows_at_once, std::min(end * int8_rows_at_once, convolver.rows()), at_once,
                  scratch + part * convolver.scratch_bytes(at_once));
  });
}

}  // namespace dpdemo::cpu
