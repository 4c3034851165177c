// The rules for the operators that rearrange a tensor, or make one from nothing.
#include <algorithm>

#include "models/pt2/algebra.h"
#include "models/pt2/translator.h"

namespace dpdemo::pt2 {
namespace {

void unchanged(Translator& t) { t.give(t.tensor()); }

void reshaping(Translator& t) {
  t.numbers("dim");  // like `other`, it only decides the shape
  if (t.has("other")) t.shape_of("other");
  require(!t.call().target.ends_with(".dtype"), "it reads a tensor's bytes as another type");
  t.give(reshaped(t.tensor(), t.result_shape()));
}

void expanding(Translator& t) {
  if (t.has("other")) t.shape_of("other");
  t.give(expanded(t.tensor(), t.result_shape()));
}

void add_axis(Translator& t) {
  const Value x = t.tensor();
  t.give(unsqueezed(x, t.axis("dim", x.rank() + 1)));
}

void permuting(Translator& t) {
  const Value x = t.tensor();
  t.give(permuted(x, t.axes("dims", x.rank())));
}

// Without axes it is of a matrix, or of each of a stack of them.
void transposing(Translator& t) {
  const Value x = t.tensor();
  require(t.call().name != "numpy_T" || x.rank() == 2, "its input is not a matrix. Use permute");
  const std::string word = t.has("axis0") ? "axis" : "dim";
  t.give(transposed(x, t.axis(word + "0", x.rank(), -2), t.axis(word + "1", x.rank(), -1)));
}

int64_t place_along(Translator& t, const std::string& argument, int64_t size) {
  const int64_t place = t.integer(argument, 0);
  return place < 0 ? std::max<int64_t>(place + size, 0) : place;
}

void slicing(Translator& t) {
  const Value x = t.tensor();
  const int axis = t.axis("dim", x.rank());
  require(std::ssize(t.result_shape()) == x.rank(), shapes_differ);
  t.give(
      sliced(x, axis, place_along(t, "start", x.size(axis)), t.result_shape()[axis], t.integer("step", 1)));
}

Value picked(const Value& x, int axis, int64_t index) {
  require_one_image(x.axes[axis]);
  Value one = sliced(x, axis, index, 1);
  one.axes.erase(one.axes.begin() + axis);
  return one;
}

void selecting(Translator& t) {
  const Value x = t.tensor();
  const int axis = t.axis("dim", x.rank());
  t.give(picked(x, axis, place_along(t, "index", x.size(axis))));
}

void unbinding(Translator& t) {
  const Value x = t.tensor();
  const int axis = t.axis("dim", x.rank());
  for (size_t i = 0; i < t.result_count(); ++i) t.give(picked(x, axis, static_cast<int64_t>(i)));
}

void splitting(Translator& t) {
  const Value x = t.tensor();
  const int axis = t.axis("dim", x.rank());
  int64_t first = 0;
  for (size_t i = 0; i < t.result_count(); ++i) {
    require(std::ssize(t.result_shape(i)) == x.rank(), shapes_differ);
    t.give(sliced(x, axis, first, t.result_shape(i)[axis]));
    first += t.result_shape(i)[axis];
  }
  require(first == x.size(axis), "its parts overlap");
}

// The trainer sets the precision, so a cast between floating-point types changes nothing.
void converting(Translator& t) {
  if (t.has("other")) t.shape_of("other");
  unchanged(t);
}

void detaching(Translator& t) {
  require(t.call().in_place, "it stops a gradient");  // the one in place follows torch.tensor(...)
  const Value x = t.tensor();
  require(!x.batched, "it stops a gradient");
  t.give(x);
}

template <bool stacks>
void joining(Translator& t) {
  std::vector<Value> parts = t.tensors("tensors");
  const int rank = parts[0].rank();
  const int axis = t.axis("dim", stacks ? rank + 1 : rank);
  for (Value& part : parts) {
    require(part.rank() == rank, shapes_differ);
    if (stacks) part = unsqueezed(part, axis);
  }
  t.give(joined(std::move(parts), axis));
}

// What lies `count` elements beyond one end of an axis.
Value border(Translator& t, const Value& x, int axis, int64_t count, bool before) {
  const std::string mode = t.text("mode", "constant");
  const int64_t size = x.size(axis);
  Shape shape = x.shape();
  shape[axis] = count;
  if (mode == "reflect") return flipped(sliced(x, axis, before ? 1 : size - 1 - count, count), axis);
  if (mode == "circular") return sliced(x, axis, before ? size - count : 0, count);
  if (mode == "replicate") return expanded(sliced(x, axis, before ? 0 : size - 1, 1), shape);
  require(mode == "constant", "its mode is unknown");
  return filled(t.graph(), t.real("value", 0), shape);
}

// The amounts come in pairs, from the last axis backwards. A negative one crops.
void padding(Translator& t) {
  Value x = t.tensor();
  const std::vector<int64_t> amounts = t.integers("pad");
  require(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x.rank() &&
              std::ssize(t.result_shape()) == x.rank(),
          shapes_differ);
  t.text("mode", "");
  t.numbers("value");
  for (int pair = 0; 2 * pair < std::ssize(amounts); ++pair) {
    const int axis = x.rank() - 1 - pair;
    const int64_t before = amounts[2 * pair];
    const int64_t after = amounts[2 * pair + 1];
    require(x.size(axis) + before + after == t.result_shape()[axis], shapes_differ);
    const int64_t first = std::max<int64_t>(-before, 0);
    x = sliced(x, axis, first, x.size(axis) - first + std::min<int64_t>(after, 0));
    std::vector<Value> parts{x};
    if (before > 0) parts.insert(parts.begin(), border(t, x, axis, before, true));
    if (after > 0) parts.push_back(border(t, x, axis, after, false));
    x = joined(std::move(parts), axis);
  }
  t.give(x);
}

void flipping(Translator& t) {
  Value x = t.tensor();
  for (const int axis : t.axes("dims", x.rank())) x = flipped(x, axis);
  t.give(x);
}

void rolling(Translator& t) {
  Value x = t.tensor();
  const Order axes = t.axes("dims", x.rank());
  const std::vector<int64_t> shifts = t.integers("shifts");
  require(axes.size() == shifts.size(), "it names no axes");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t moved = (shifts[i] % size + size) % size;
    if (moved > 0)
      x = joined({sliced(x, axes[i], size - moved, moved), sliced(x, axes[i], 0, size - moved)}, axes[i]);
  }
  t.give(x);
}

void repeating(Translator& t) {
  Value x = t.tensor();
  const Shape& shape = t.result_shape();
  t.numbers("repeats");  // they show in the shape
  require(std::ssize(shape) >= x.rank(), shapes_differ);
  x.axes.insert(x.axes.begin(), shape.size() - x.rank(), Axis{});
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const int64_t times = shape[axis] / x.size(axis); times > 1) {
      if (x.size(axis) == 1) x.axes[axis].clear();
      x.axes[axis].insert(x.axes[axis].begin(), repeats(times)[0]);
    }
  }
  t.give(x);
}

// Each of these splits axes, puts them in another order, and joins them again.
void shuffling(Translator& t) {
  const Value x = t.tensor();
  const Shape in = x.shape();
  const int64_t by = t.integer("groups", t.integer("upscale_factor", t.integer("downscale_factor", 0)));
  require(in.size() == 4 && by >= 1 && by <= 4096, "its input is not a batch of images");
  Value moved;
  if (t.call().name == "channel_shuffle") {
    moved = transposed(reshaped(x, {in[0], by, in[1] / by, in[2], in[3]}), 1, 2);
  } else if (t.call().name == "pixel_shuffle") {
    moved = permuted(reshaped(x, {in[0], in[1] / by / by, by, by, in[2], in[3]}), {0, 1, 4, 2, 5, 3});
  } else {
    moved = permuted(reshaped(x, {in[0], in[1], in[2] / by, by, in[3] / by, by}), {0, 1, 3, 5, 2, 4});
  }
  t.give(reshaped(moved, t.result_shape()));
}

template <int number>
void filling(Translator& t) {
  if (t.has("self")) t.shape_of("self");
  t.give(filled(t.graph(), t.real("fill_value", number), t.result_shape()));
}

}  // namespace

const Rules& view_rules() {
  static const Rules rules{{"view", reshaping},
                           {"view_as", reshaping},
                           {"reshape", reshaping},
                           {"reshape_as", reshaping},
                           {"flatten", reshaping},
                           {"unflatten", reshaping},
                           {"squeeze", reshaping},
                           {"unsqueeze", add_axis},
                           {"expand", expanding},
                           {"expand_as", expanding},
                           {"permute", permuting},
                           {"transpose", transposing},
                           {"t", transposing},
                           {"swapaxes", transposing},
                           {"numpy_T", transposing},
                           {"mT", transposing},
                           {"slice", slicing},
                           {"narrow", slicing},
                           {"select", selecting},
                           {"unbind", unbinding},
                           {"chunk", splitting},
                           {"split", splitting},
                           {"split_with_sizes", splitting},
                           {"tensor_split", splitting},
                           {"contiguous", unchanged},
                           {"alias", unchanged},
                           {"to", converting},
                           {"type_as", converting},
                           {"detach", detaching}};
  return rules;
}

const Rules& copying_rules() {
  static const Rules rules{{"clone", unchanged},
                           {"lift_fresh_copy", unchanged},
                           {"cat", joining<false>},
                           {"concat", joining<false>},
                           {"concatenate", joining<false>},
                           {"stack", joining<true>},
                           {"pad", padding},
                           {"flip", flipping},
                           {"roll", rolling},
                           {"repeat", repeating},
                           {"channel_shuffle", shuffling},
                           {"pixel_shuffle", shuffling},
                           {"pixel_unshuffle", shuffling},
                           {"empty", filling<0>},
                           {"empty_like", filling<0>},
                           {"new_empty", filling<0>},
                           {"zeros", filling<0>},
                           {"zeros_like", filling<0>},
                           {"new_zeros", filling<0>},
                           {"ones", filling<1>},
                           {"ones_like", filling<1>},
                           {"new_ones", filling<1>},
                           {"full", filling<0>},
                           {"full_like", filling<0>}};
  return rules;
}

}  // namespace dpdemo::pt2
