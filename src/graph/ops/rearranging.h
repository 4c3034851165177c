#pragma once

#include "graph/ops/traits.h"

// The operators that move numbers without changing them: permuting, slicing, padding and joining.
namespace dpdemo::op {

// One of the nested loops that walk through a tensor.
struct Run {
  int64_t size = 1;
  int64_t stride = 1;  // in elements; it may be negative

  bool operator==(const Run&) const = default;
};

inline constexpr int most_runs = 8;

// Some of a tensor's elements in some order, each at most once. Number i of them lies at `offset` plus each
// loop's counter times its stride, where the last loop is the innermost.
struct Selection {
  int64_t offset = 0;
  std::vector<Run> runs;  // from 1 to most_runs
};

// x F -> y, of x's type: the selected elements of x, one after another.
struct Gather : Selection {
  static constexpr std::string_view name = "gather";
  static constexpr In x{0};
  static constexpr Out y{0};
  static constexpr Traits traits{no_flops, not_in_place, gradient_needs_nothing, Rerun::with_segment};
};

// x F, base? -> y, all of one type. y is base, or else zeros, with x added to its selected elements. It is
// Gather's transpose, so each is the other's gradient.
struct Scatter : Selection {
  static constexpr std::string_view name = "scatter";
  static constexpr In x{0}, base{1};
  static constexpr Out y{0};
  static constexpr Traits traits{no_flops, in_place(y, base), gradient_needs_nothing, Rerun::with_segment};
};

// Any number of parts F -> y, all of one type. The parts' shapes are y's, except along `axis`.
struct Concat {
  static constexpr std::string_view name = "concat";
  static constexpr Out y{0};
  static constexpr Traits traits{no_flops, not_in_place, gradient_needs_nothing, Rerun::if_inputs_are_kept};

  int axis = 0;
};

// The elements of a tensor whose index along `axis` is one of `count` from `first` on.
inline Selection slice_of(const Shape& shape, int axis, int64_t first, int64_t count) {
  int64_t outer = 1;
  int64_t inner = 1;
  for (int i = 0; i < axis; ++i) outer *= shape[i];
  for (int i = axis + 1; i < std::ssize(shape); ++i) inner *= shape[i];
  return {first * inner, {{outer, shape[axis] * inner}, {count * inner, 1}}};
}

}  // namespace dpdemo::op
