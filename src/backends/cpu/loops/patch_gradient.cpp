#include "backends/cpu/loops/patch_gradient.h"

#include "backends/cpu/loops/lanes.h"
#include "backends/cpu/loops/panels.h"
#include "backends/cpu/scratch.h"

namespace dpdemo::cpu {
namespace {

// The pixels that are copied and multiplied at a time. An odd number keeps a row's panels in different sets
// of the cache.
constexpr int64_t block_pixels = 127;

// The sizes of dw as a matrix. Each of the filter's taps starts a new panel.
struct Sizes {
  explicit Sizes(const Convolution& conv)
      : rows(round_up(conv.y.channels(), panel_width)),
        taps(conv.w.shape[1] * conv.w.shape[2]),
        tap_columns(round_up(conv.x.channels(), panel_width)),
        columns(round_up(taps * tap_columns, column_group)) {}

  int64_t rows;
  int64_t taps;
  int64_t tap_columns;
  int64_t columns;
};

// Copies `count` numbers to a row of `to`, or zeros if there are none.
template <class T>
[[gnu::always_inline]] inline void copy_to_row(const T* from, int64_t count, Panels to, int64_t row) {
  int64_t done = 0;
  if (from != nullptr) {
    for (float* panel = to.at(row, 0); done + panel_width <= count;
         done += panel_width, panel += to.height * panel_width) {
      store(panel, load(from + done));
      store(panel + lanes, load(from + done + lanes));
    }
  }
  if (done == count) return;
  for_each_vector(count - done, [=](int64_t c, int n) {
    store(to.at(row, done + c), from != nullptr ? load(from + done + c, n) : Floats{});
  });
}

template <class T>
void copy_patch(const Convolution& conv, int64_t pixel, Panels to, int64_t row) {
  const Shape& x = conv.x.shape;
  const Shape& y = conv.y.shape;
  const int64_t image = pixel / y[2] / y[1];
  const int64_t top = pixel / y[2] % y[1] * conv.slide.stride.h - conv.slide.padding.h;
  const int64_t left = pixel % y[2] * conv.slide.stride.w - conv.slide.padding.w;
  for (int64_t h = top; h < top + conv.w.shape[1]; ++h) {
    for (int64_t w = left; w < left + conv.w.shape[2];
         ++w, to = to.from_column(round_up(x[3], panel_width))) {
      const bool inside = h >= 0 && h < x[1] && w >= 0 && w < x[2];
      copy_to_row(inside ? conv.x.as<T>() + ((image * x[1] + h) * x[2] + w) * x[3] : nullptr, x[3], to, row);
    }
  }
}

// sums += transpose(dy) patches, in pieces whose part of dy stays in the second-level cache.
void add_products(Panels dy, Panels patches, Panels sums, int64_t columns, int64_t pixels, bool add) {
  constexpr int64_t piece_rows = 256;
  const int64_t across = columns / column_group;
  const int64_t pieces = divide_up(sums.height, piece_rows) * across;
  parallel_for(pieces, piece_rows * column_group, [=](int64_t piece) {
    const int64_t row = piece / across * piece_rows;
    const int64_t column = piece % across * column_group;
    multiply_transposed(dy.from_column(row), patches.from_column(column), {sums.at(row, column), sums.height},
                        std::min(piece_rows, sums.height - row), column_group, pixels, add);
  });
}

}  // namespace

bool suits_patch_gradient(const Convolution& conv) {
  const auto little_padding = [](int64_t channels) { return channels % panel_width == 0 || channels > 64; };
  return conv.pass == Pass::weight_grad && conv.is_plain() && little_padding(conv.x.channels()) &&
         little_padding(conv.y.channels());
}

int64_t patch_gradient_workspace(const Convolution& conv) {
  const Sizes sizes(conv);
  return (sizes.rows * sizes.columns + block_pixels * (sizes.rows + sizes.columns)) * size_of(DType::f32);
}

void run_patch_gradient(const Convolution& conv, std::span<std::byte> workspace) {
  const Sizes sizes(conv);
  const int64_t channels = conv.x.channels();
  const int64_t filters = conv.y.channels();
  const int64_t pixels = conv.y.rows();
  // Padding in dy and in the patches reaches only padding in the sums, so it can hold anything.
  Scratch scratch(workspace);
  const Panels sums{scratch.take<float>(sizes.rows * sizes.columns), sizes.rows};
  const Panels dy{scratch.take<float>(block_pixels * sizes.rows), block_pixels};
  const Panels patches{scratch.take<float>(block_pixels * sizes.columns), block_pixels};

  with_type(conv.x.dtype, [&]<class T>(T) {
    for (int64_t first = 0; first < pixels; first += block_pixels) {
      const int64_t count = std::min(block_pixels, pixels - first);
      parallel_for(count, sizes.rows + sizes.columns, [&](int64_t row) {
        copy_to_row(conv.y.as<T>() + (first + row) * filters, filters, dy, row);
        copy_patch<T>(conv, first + row, patches, row);
      });
      add_products(dy, patches, sums, sizes.columns, count, first > 0);
    }
    T* dw = conv.w.as<T>();
    parallel_for(filters, sizes.columns, [=](int64_t k) {
      for (int64_t tap = 0; tap < sizes.taps; ++tap) {
        for_each_vector(channels, [&](int64_t c, int n) {
          store(dw + (k * sizes.taps + tap) * channels + c, load(sums.at(k, tap * sizes.tap_columns + c)), n);
        });
      }
    });
  });
}

}  // namespace dpdemo::cpu
