#include "backends/cpu/loops/winograd_tiles.h"

#include "backends/cpu/loops/lanes.h"
#include "backends/cpu/loops/winograd_transforms.h"

namespace dpdemo::cpu::winograd {
namespace {

// One vector of channels of a square of pixels, some of which may lie outside the image.
template <class T>
struct Square {
  Floats read(size_t row, size_t column) const {
    return inside(row, column) ? load(at(row, column)) : Floats{};
  }
  void write(size_t row, size_t column, Floats value) const {
    if (inside(row, column)) store(at(row, column), value);
  }
  T* at(int64_t row, int64_t column) const {
    return data + (corner + row * row_stride + column * column_stride);
  }
  bool inside(size_t row, size_t column) const { return ((pixels_inside >> (row * 8 + column)) & 1) != 0; }

  T* data;
  int64_t corner;
  int64_t row_stride;
  int64_t column_stride;
  uint64_t pixels_inside;  // a byte per row, a bit per column
};

template <class T, int Side>
Square<T> square_of(const Tiles& part, int64_t tile, int padding) {
  const int64_t height = part.images.shape[1];
  const int64_t width = part.images.shape[2];
  const int64_t channels = part.images.shape[3];
  const int64_t image = tile / part.tiling.across / part.tiling.down;
  const int64_t stride = part.pixels.stride;
  const int64_t top =
      (tile / part.tiling.across % part.tiling.down * tile_side - padding) * stride + part.pixels.row;
  const int64_t left = (tile % part.tiling.across * tile_side - padding) * stride + part.pixels.column;
  uint64_t columns_inside = 0;
  uint64_t rows_inside = 0;
  for (int k = 0; k < Side; ++k) {
    columns_inside |= uint64_t{left + k * stride >= 0 && left + k * stride < width} << k;
    rows_inside |= uint64_t{top + k * stride >= 0 && top + k * stride < height} << (k * 8);
  }
  const int64_t corner = ((image * height + top) * width + left) * channels + part.channels.first;
  return {part.images.as<T>(), corner, stride * width * channels, stride * channels,
          rows_inside * columns_inside};
}

// Calls body(square, row, column) for each vector of channels of each tile, with its place in the Points.
template <class T, int Side, class Body>
[[gnu::flatten]] void for_each_square(const Tiles& part, int padding, Body body) {
  for (int64_t i = 0; i < part.tiles.count; ++i) {
    Square<T> square = square_of<T, Side>(part, part.tiles.first + i, padding);
    for (int64_t c = 0; c < part.channels.count; c += lanes, square.corner += lanes) {
      // The processor does not foresee these jumps, so ask for the pixels that the next tile will add.
      if (c % panel_width == 0) {
        for (int row = Side - tile_side; row < Side; ++row) {
          for (int column = Side; column < Side + tile_side; ++column)
            __builtin_prefetch(square.at(row, column));
        }
      }
      body(square, i, c);
    }
  }
}

// The reader and the writer of one place in all 36 matrices.
auto reader(Points points, int64_t row, int64_t column) {
  return [=](size_t i, size_t j) { return load(points[i * 6 + j].at(row, column)); };
}

auto writer(Points points, int64_t row, int64_t column) {
  return [=](size_t i, size_t j, Floats value) { store(points[i * 6 + j].at(row, column), value); };
}

int64_t taps_of(const Array& w) { return w.shape[1] * w.shape[2]; }

}  // namespace

void read_inputs(const Tiles& from, int padding, Points to) {
  with_type(from.images.dtype, [&]<class T>(T) {
    for_each_square<T, 6>(from, padding, [to](const Square<T>& square, int64_t tile, int64_t c) {
      const auto read = [&](size_t i, size_t j) { return square.read(i, j); };
      transform(from_input, read, writer(to, tile, c));
    });
  });
}

void read_outputs(const Tiles& from, Points to) {
  with_type(from.images.dtype, [&]<class T>(T) {
    for_each_square<T, tile_side>(from, 0, [to](const Square<T>& square, int64_t tile, int64_t c) {
      const auto read = [&](size_t i, size_t j) { return square.read(i, j); };
      transform(from_output, read, writer(to, tile, c));
    });
  });
}

void write_outputs(Points from, const Tiles& to) {
  with_type(to.images.dtype, [&]<class T>(T) {
    for_each_square<T, tile_side>(to, 0, [from](const Square<T>& square, int64_t tile, int64_t c) {
      const auto write = [&](size_t i, size_t j, Floats value) { square.write(i, j, value); };
      transform(to_output, reader(from, tile, c), write);
    });
  });
}

void read_filter(const Array& w, const Phase& phase, Range slice, Points to) {
  const int64_t taps = taps_of(w);
  const int64_t channels = w.channels();
  const int64_t vectors = channels / lanes;
  with_type(w.dtype, [&]<class T>(T) {
    const auto read_piece = [ =, filters = w.as<T>() ](int64_t piece) __attribute__((flatten)) {
      const int64_t first_k = piece / vectors * panel_width;
      const int64_t first_c = piece % vectors * lanes;
      // The vectors in w run along C, and ours along K.
      Rows columns[2][filter_taps];
      for (int64_t half = 0; half < 2; ++half) {
        const T* first = filters + (slice.first + first_k + half * lanes) * taps * channels + first_c;
        for (int place = 0; place < filter_taps; ++place) {
          const int tap = phase.taps[place];
          columns[half][place] =
              tap == no_tap ? Rows{} : load_transposed(first + tap * channels, taps * channels);
        }
      }
      for (int c = 0; c < lanes; ++c) {
        for (int64_t half = 0; half < 2; ++half) {
          transform(
              from_filter, [&](size_t r, size_t s) { return columns[half][r * 3 + s][c]; },
              writer(to, first_c + c, first_k + half * lanes));
        }
      }
    };
    parallel_for(slice.count / panel_width * vectors, point_count * panel_width * lanes, read_piece);
  });
}

void read_turned_filter(const Array& w, const Phase& phase, Range slice, Points to) {
  const int64_t taps = taps_of(w);
  const int64_t channels = w.channels();
  with_type(w.dtype, [&]<class T>(T) {
    const T* filters = w.as<T>() + slice.first;
    parallel_for(
        w.shape[0], filter_taps * slice.count, [=](int64_t k) __attribute__((flatten)) {
          for (int64_t c = 0; c < slice.count; c += lanes) {
            const auto read = [&](size_t r, size_t s) {
              const int tap = phase.taps[r * 3 + s];
              if (tap == no_tap) return Floats{};
              const T* from = filters + (k * taps + tap) * channels + c;
              // Each tap is a short piece of a long row, so ask for that of the filter after the next.
              __builtin_prefetch(from + 2 * taps * channels);
              return load(from);
            };
            transform(from_filter, read, writer(to, k, c));
          }
        });
  });
}

void write_filter(Points from, const Array& w, const Phase& phase, Range slice) {
  const int64_t taps = taps_of(w);
  const int64_t channels = w.channels();
  with_type(w.dtype, [&]<class T>(T) {
    T* filters = w.as<T>() + slice.first * taps * channels;
    parallel_for(
        slice.count, filter_taps * channels, [=](int64_t k) __attribute__((flatten)) {
          for (int64_t c = 0; c < channels; c += lanes) {
            transform(to_filter, reader(from, k, c), [&](size_t r, size_t s, Floats value) {
              const int tap = phase.taps[r * 3 + s];
              if (tap != no_tap) store(filters + (k * taps + tap) * channels + c, value);
            });
          }
        });
  });
}

}  // namespace dpdemo::cpu::winograd
