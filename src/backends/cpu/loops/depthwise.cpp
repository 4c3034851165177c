#include "backends/cpu/loops/depthwise.h"

#include <numeric>

#include "backends/cpu/loops/lanes.h"
#include "backends/cpu/scratch.h"

namespace dpdemo::cpu {
namespace {

// Along one axis, the pairs of places that a sum runs over: `count` of them, from these two on.
struct Terms {
  int64_t first = 0;
  int64_t other = 0;
  int64_t count = 0;
};

// Along one axis, tap t joins y's pixel p with x's pixel p * stride - padding + t * dilation. Each pass fixes
// one of the three, and sums over the pairs of the other two.
struct Joins {
  Joins(const Convolution& conv, int axis)
      : xs(conv.x.shape[axis]),
        taps(conv.w.shape[axis]),
        ys(conv.y.shape[axis]),
        stride(conv.slide.stride.along(axis)),
        padding(conv.slide.padding.along(axis)),
        dilation(conv.slide.dilation.along(axis)) {}

  // The i below `size` for which x has a pixel start + i * step, with that pixel.
  Terms inside_x(int64_t start, int64_t step, int64_t size) const {
    const int64_t first = divide_up(std::max<int64_t>(-start, 0), step);
    const int64_t end = std::min(size, divide_up(std::max<int64_t>(xs - start, 0), step));
    return {first, start + first * step, std::max<int64_t>(end - first, 0)};
  }
  // Taps with x's pixels, and y's pixels with x's.
  Terms of_y(int64_t p) const { return inside_x(p * stride - padding, dilation, taps); }
  Terms of_tap(int64_t tap) const { return inside_x(tap * dilation - padding, stride, ys); }
  // Taps with y's pixels.
  Terms of_x(int64_t pixel) const {
    Terms terms;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t start = pixel + padding - tap * dilation;
      if (start < 0 || start % stride != 0 || start / stride >= ys) continue;
      if (terms.count++ == 0) terms = {tap, start / stride, 1};
    }
    return terms;
  }

  int64_t xs, taps, ys, stride, padding, dilation;
};

// Several vectors of channels are summed at once, as each multiply-add must wait for the one before it.
// Calls body(sums, channel, count) with zeros in `sums`, an array of vectors of `count` lanes each.
template <class Body>
[[gnu::flatten]] void for_each_channel_block(int64_t channels, const Body& body) {
  int64_t c = 0;
  for (; c + 4 * lanes <= channels; c += 4 * lanes) body(std::array<Floats, 4>{}, c, lanes);
  for_each_vector(channels - c, [&](int64_t i, int n) { body(std::array<Floats, 1>{}, c + i, n); });
}

template <size_t N, class A, class B>
void add_channel_products(std::array<Floats, N>& sums, const A* a, int64_t a_step, const B* b, int64_t b_step,
                          int64_t terms, int count) {
  for (int64_t i = 0; i < terms; ++i, a += a_step, b += b_step) {
#pragma GCC unroll 4
    for (size_t v = 0; v < N; ++v) sums[v] += load(a + v * lanes, count) * load(b + v * lanes, count);
  }
}

// The loops hop between rows, which the processor's own prefetching follows too slowly. So while they work on
// one line, they ask for a later line's share of an array, a little at each of their `steps`.
class Lookahead {
 public:
  Lookahead(const Array& array, int64_t line, int64_t lines, int64_t steps)
      : data_(array.data),
        next_(std::min(line, lines) * (array.bytes() / lines)),
        end_(std::min(line + 1, lines) * (array.bytes() / lines)),
        each_(divide_up(end_ - next_, steps)) {}

  void step() {
    for (const int64_t end = std::min(next_ + each_, end_); next_ < end; next_ += 64)
      __builtin_prefetch(data_ + next_, /*write*/ 0, /*locality*/ 2);
  }

 private:
  const std::byte* data_;
  int64_t next_, end_, each_;  // in bytes
};

// The forward pass or the input gradient.
template <class T>
void filter_channels(const Convolution& conv, Scratch& scratch) {
  const bool forward = conv.pass == Pass::forward;
  const Array& in = forward ? conv.x : conv.y;
  const Array& out = forward ? conv.y : conv.x;
  const int64_t channels = in.channels();
  const int64_t taps = conv.w.shape[1] * conv.w.shape[2];
  auto* filter = scratch.take<float>(taps * channels);  // [R,S,C]
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t tap = 0; tap < taps; ++tap)
      filter[tap * channels + c] = load_one(conv.w.as<T>() + c * taps + tap);
  }

  // Each output's terms, and the distances between two terms' weights and inputs, all counted in elements.
  struct Walk {
    const Terms* terms;
    int64_t tap_step, input_step;
  };
  const auto walk_along = [&](int axis, int64_t tap_size, int64_t pixel_size) -> Walk {
    const Joins joins(conv, axis);
    auto* terms = scratch.take<Terms>(out.shape[axis]);
    for (int64_t i = 0; i < out.shape[axis]; ++i) {
      const Terms own = forward ? joins.of_y(i) : joins.of_x(i);
      terms[i] = {own.first * tap_size, own.other * pixel_size, own.count};
    }
    if (forward) return {terms, tap_size, joins.dilation * pixel_size};
    const int64_t common = std::gcd(joins.stride, joins.dilation);
    return {terms, joins.stride / common * tap_size, -joins.dilation / common * pixel_size};
  };
  const Walk down = walk_along(1, conv.w.shape[2] * channels, in.shape[2] * channels);
  const Walk across = walk_along(2, channels, channels);

  const int64_t height = out.shape[1];
  const int64_t width = out.shape[2];
  const int64_t image_size = in.elements() / conv.images();
  const int64_t lines = conv.images() * height;
  const int64_t lead = conv.w.shape[1] / 2 + 1;
  const int64_t steps = width * divide_up(channels, 4 * lanes);
  parallel_for(lines, width * channels, [=, &in, &out](int64_t line) {
    const Terms rows = down.terms[line % height];
    const T* image = in.as<T>() + line / height * image_size;
    T* to = out.as<T>() + line * width * channels;
    Lookahead inputs(in, line + lead, lines, steps);
    Lookahead outputs(out, line + 1, lines, steps);
    for (int64_t column = 0; column < width; ++column, to += channels) {
      const Terms columns = across.terms[column];
      for_each_channel_block(channels, [&](auto sums, int64_t c, int n) {
        inputs.step();
        outputs.step();
        const float* weights = filter + rows.first + columns.first + c;
        const T* from = image + rows.other + columns.other + c;
        for (int64_t r = 0; r < rows.count; ++r, weights += down.tap_step, from += down.input_step)
          add_channel_products(sums, weights, across.tap_step, from, across.input_step, columns.count, n);
#pragma GCC unroll 4
        for (size_t v = 0; v < sums.size(); ++v) store(to + c + v * lanes, sums[v], n);
      });
    }
  });
}

using Doubles = double __attribute__((vector_size(64), aligned(64)));

// A thread's sums: [R,S,C], with whole vectors for each tap.
int64_t total_vectors(const Convolution& conv) {
  return conv.w.shape[1] * conv.w.shape[2] * divide_up(conv.x.channels(), lanes);
}

// The weight gradient. Each row of dy is summed in fp32, and the rows in fp64.
template <class T>
void correlate_channels(const Convolution& conv, Scratch& scratch) {
  const Joins down(conv, 1);
  const Joins across(conv, 2);
  const int64_t channels = conv.x.channels();
  const int64_t vectors = divide_up(channels, lanes);
  const int64_t size = total_vectors(conv);
  const int64_t lines = conv.images() * down.ys;
  const auto parts = static_cast<int>(std::min<int64_t>(useful_parts(lines, across.ys * channels),
                                                        scratch.bytes_left() / (size * sizeof(Doubles))));
  auto* const all_totals = reinterpret_cast<Doubles*>(scratch.take_bytes(parts * size * sizeof(Doubles)));

  for_each_part(parts, lines, [=, &conv](int part, int64_t begin, int64_t end) {
    std::memset(all_totals + part * size, 0, size * sizeof(Doubles));
    for (int64_t line = begin; line < end; ++line) {
      const Terms rows = down.of_y(line % down.ys);
      Lookahead later_x(conv.x, line + down.taps / 2 + 1, lines, divide_up(size, 4));
      Lookahead later_dy(conv.y, line + 1, lines, divide_up(size, 4));
      for (int64_t s = 0; s < across.taps; ++s) {
        const Terms columns = across.of_tap(s);
        const T* dy = conv.y.as<T>() + (line * across.ys + columns.first) * channels;
        for (int64_t r = 0; r < rows.count; ++r) {
          const int64_t row = line / down.ys * down.xs + rows.other + r * down.dilation;
          const T* x = conv.x.as<T>() + (row * across.xs + columns.other) * channels;
          Doubles* totals = all_totals + part * size + ((rows.first + r) * across.taps + s) * vectors;
          for_each_channel_block(channels, [&](auto sums, int64_t c, int n) {
            later_x.step();
            later_dy.step();
            add_channel_products(sums, dy + c, channels, x + c, across.stride * channels, columns.count, n);
#pragma GCC unroll 4
            for (size_t v = 0; v < sums.size(); ++v) *totals++ += __builtin_convertvector(sums[v], Doubles);
          });
        }
      }
    }
  });

  for (int64_t i = size; i < parts * size; ++i) all_totals[i % size] += all_totals[i];
  T* dw = conv.w.as<T>();
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = c / lanes; i < size; i += vectors)
      store_one(dw++, static_cast<float>(all_totals[i][c % lanes]));
  }
}

}  // namespace

int64_t depthwise_workspace(const Convolution& conv) {
  if (conv.pass == Pass::weight_grad) return total_vectors(conv) * int64_t{sizeof(Doubles)};
  const Shape& out = (conv.pass == Pass::forward ? conv.y : conv.x).shape;
  return Scratch::room_for(conv.w.elements() * size_of(DType::f32)) +
         Scratch::room_for(out[1] * int64_t{sizeof(Terms)}) +
         Scratch::room_for(out[2] * int64_t{sizeof(Terms)});
}

void run_depthwise(const Convolution& conv, std::span<std::byte> workspace) {
  Scratch scratch(workspace);
  with_type(conv.x.dtype, [&]<class T>(T) {
    if (conv.pass == Pass::weight_grad) return correlate_channels<T>(conv, scratch);
    filter_channels<T>(conv, scratch);
  });
}

}  // namespace dpdemo::cpu
