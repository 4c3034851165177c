#pragma once

#include <cstdint>

// Products of small fp32 matrices that are already in the cache. A library's product first copies its
// operands into an order that suits it. Here the caller writes them in that order to begin with.
namespace dpdemo::cpu {

inline constexpr int64_t panel_width = 16;  // one cache line

// A matrix cut into panels of 16 columns. Each panel is row-major, and they lie one after another.
struct Panels {
  float* data;
  int64_t height;  // the rows that there is room for

  float* at(int64_t row, uint64_t column) const {
    return data + (column / panel_width * height + row) * panel_width + column % panel_width;
  }
  Panels from_column(int64_t column) const { return {at(0, column), height}; }
};

// The columns of a product come in multiples of this.
inline constexpr int64_t column_group = 2 * panel_width;

// c[rows, columns] = a[rows, depth] b[depth, columns]. depth is a multiple of panel_width.
void multiply(Panels a, Panels b, Panels c, int64_t rows, int64_t columns, int64_t depth, bool add_to_c);

// c[rows, columns] = transpose(a[depth, rows]) b[depth, columns]. rows is a multiple of panel_width.
void multiply_transposed(Panels a, Panels b, Panels c, int64_t rows, int64_t columns, int64_t depth,
                         bool add_to_c);

}  // namespace dpdemo::cpu
