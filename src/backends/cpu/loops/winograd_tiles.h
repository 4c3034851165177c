#pragma once

#include <cstdint>

#include "backends/cpu/loops/panels.h"
#include "backends/cpu/winograd_phases.h"
#include "runtime/device.h"

// Moves tiles of images, and filters, to and from Winograd's 36 points.
namespace dpdemo::cpu::winograd {

inline constexpr int tile_side = 4;
inline constexpr int point_count = 36;

// One matrix per point. A row is a tile, or one channel of the filter, and a column is a channel.
class Points {
 public:
  static constexpr int64_t size(int64_t rows, int64_t columns) { return point_count * stride(rows, columns); }

  Points(float* data, int64_t rows, int64_t columns) : first_{data, rows}, stride_(stride(rows, columns)) {}

  Panels operator[](int64_t point) const { return {first_.data + point * stride_, first_.height}; }

 private:
  // A transform touches the same place in all 36 matrices. With one spare cache line between them, those
  // places do not compete for one set of the cache.
  static constexpr int64_t stride(int64_t rows, int64_t columns) { return rows * columns + panel_width; }

  Panels first_;
  int64_t stride_;
};

// The 4x4 tiles that cover a convolution's output, or a phase of it, numbered through all the images.
struct Tiling {
  Tiling(const Array& output, int64_t stride)
      : down(divide_up(output.shape[1], stride * tile_side)),
        across(divide_up(output.shape[2], stride * tile_side)),
        count(output.shape[0] * down * across) {}

  int64_t down;
  int64_t across;
  int64_t count;
};

struct Range {
  int64_t first;
  int64_t count;
};

// Some tiles of a tensor, and some of their channels. They match a Points' rows and columns from 0 on.
struct Tiles {
  const Array& images;
  Tiling tiling;
  Range tiles;
  Range channels;
  Grid pixels{};
};

// Reads the 6x6 pixels that each tile depends on.
void read_inputs(const Tiles& from, int padding, Points to);
void read_outputs(const Tiles& from, Points to);
void write_outputs(Points from, const Tiles& to);

// These work on the whole team. w is [K,R,S,C], of which they take one phase's taps.

// A row for each C, and a column for each K in the slice.
void read_filter(const Array& w, const Phase& phase, Range slice, Points to);
// For the input gradient, which convolves dy with the filter turned by 180 degrees: a row for each K, and a
// column for each C in the slice.
void read_turned_filter(const Array& w, const Phase& phase, Range slice, Points to);
// From a row for each K in the slice, and a column for each C.
void write_filter(Points from, const Array& w, const Phase& phase, Range slice);

}  // namespace dpdemo::cpu::winograd
