#include "backends/cpu/loops/panels.h"

#include <cstring>

#include "backends/cpu/process.h"

namespace dpdemo::cpu {
namespace {

struct Product {
  Panels a, b, c;
  int64_t rows, columns, depth;
  bool transposed;
  bool add_to_c;
};

// A block of c, `Rows` by `Width` vectors, that stays in registers for the whole depth. Six rows of two
// vectors take 8 loads for 12 multiply-adds, which keeps the multipliers busy.
template <class Vector, int Width, int Rows>
class Block {
 public:
  // Adds a column of a times a row of b.
  void add(const float* a, int64_t a_stride, Panels b) {
    Vector row[Width];
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) std::memcpy(&row[j], b.at(0, j * lanes), sizeof(Vector));
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Width; ++j) sums_[i][j] += a[i * a_stride] * row[j];
    }
  }

  void write(Panels c, bool add_to_c) const {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Width; ++j) {
        Vector value{};
        if (add_to_c) std::memcpy(&value, c.at(i, j * lanes), sizeof(Vector));
        value += sums_[i][j];
        std::memcpy(c.at(i, j * lanes), &value, sizeof(Vector));
      }
    }
  }

 private:
  static constexpr int lanes = sizeof(Vector) / sizeof(float);
  Vector sums_[Rows][Width] = {};
};

template <class Vector, int Width>
struct Kernel {
  template <int Rows>
  static void plain_block(const Product& p, int64_t row, int64_t column) {
    Block<Vector, Width, Rows> block;
    Panels b = p.b.from_column(column);
    for (int64_t first = 0; first < p.depth; first += panel_width) {
      const float* a = p.a.at(row, first);
      // The processor does not foresee the jumps from panel to panel, so ask for the next block's rows.
#pragma GCC unroll 6
      for (int i = Rows; i < 2 * Rows; ++i)
        __builtin_prefetch(a + i * panel_width, /*write*/ 0, /*locality*/ 2);
#pragma GCC unroll 4
      for (int k = 0; k < panel_width; ++k, b.data += panel_width) block.add(a + k, panel_width, b);
    }
    block.write({p.c.at(row, column), p.c.height}, p.add_to_c);
  }

  template <int Rows>
  static void transposed_block(const Product& p, int64_t row, int64_t column) {
    Block<Vector, Width, Rows> block;
    Panels b = p.b.from_column(column);
    const float* a = p.a.at(0, row);
#pragma GCC unroll 2
    for (int64_t k = 0; k < p.depth; ++k, a += panel_width, b.data += panel_width) block.add(a, 1, b);
    block.write({p.c.at(row, column), p.c.height}, p.add_to_c);
  }

  static void run(const Product& p) {
    for (int64_t column = 0; column < p.columns; column += Width * sizeof(Vector) / sizeof(float)) {
      int64_t row = 0;
      if (p.transposed) {
        for (; row < p.rows; row += panel_width) {
          transposed_block<6>(p, row, column);
          transposed_block<5>(p, row + 6, column);
          transposed_block<5>(p, row + 11, column);
        }
      } else {
        // Two blocks of 4 rows are faster than 6 and 2.
        for (; p.rows - row >= 6 && p.rows - row != 8; row += 6) plain_block<6>(p, row, column);
        for (; p.rows - row >= 4; row += 4) plain_block<4>(p, row, column);
        if (p.rows - row == 3) plain_block<3>(p, row, column);
        if (p.rows - row == 2) plain_block<2>(p, row, column);
        if (p.rows - row == 1) plain_block<1>(p, row, column);
      }
    }
  }
};

#ifdef __x86_64__

using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// `flatten` inlines everything that a function calls, which compiles it all for that function's target.
[[gnu::flatten, gnu::target("avx512f")]] void run_avx512(const Product& p) { Kernel<Floats16, 2>::run(p); }
[[gnu::flatten]] void run_avx2(const Product& p) { Kernel<Floats8, 2>::run(p); }

void run(const Product& p) { has_avx512() ? run_avx512(p) : run_avx2(p); }

#else

using Floats4 = float __attribute__((vector_size(16)));

[[gnu::flatten]] void run(const Product& p) { Kernel<Floats4, 4>::run(p); }

#endif

}  // namespace

void multiply(Panels a, Panels b, Panels c, int64_t rows, int64_t columns, int64_t depth, bool add_to_c) {
  run({a, b, c, rows, columns, depth, false, add_to_c});
}

void multiply_transposed(Panels a, Panels b, Panels c, int64_t rows, int64_t columns, int64_t depth,
                         bool add_to_c) {
  run({a, b, c, rows, columns, depth, true, add_to_c});
}

}  // namespace dpdemo::cpu
