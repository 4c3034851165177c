#include "models/pt2/algebra.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/arithmetic.h"
#include "graph/layers.h"

namespace dpdemo::pt2 {
namespace {

// How many elements lie outside the loop through the batch, or 0 if the axis has none that matters.
int64_t batch_place(const Axis& axis) {
  const auto batch = std::ranges::find_if(axis, &Loop::batch);
  return batch == axis.end() || batch->size == 1 ? 0 : length({axis.begin(), batch});
}

// A tensor that was only repeated to the size of the example's batch, as a class token is, suits any batch.
// This keeps one of its copies, where `other` goes through the images.
void undo_repeats(Value& x, int axis, const Axis& other) {
  require(!x.batched, mixes_images);
  const int64_t images = length(other) / per_image(other);
  int64_t outside = 1;
  for (Loop& loop : x.axes[axis]) {
    if (outside == batch_place(other) && loop.same && loop.size % images == 0) {
      loop.size /= images;
      return;
    }
    outside *= loop.size;
  }
  require(false, "it reads a tensor that fits only the size of the example's batch, and batches are split");
}

// Lines the values' axes up from the right, and returns those of the result. The axes of `own` may differ.
Axes line_up(std::vector<Value>& values, const Order& own = {}) {
  const int rank = std::ranges::max(values, {}, &Value::rank).rank();
  for (Value& value : values) value.axes.insert(value.axes.begin(), rank - value.rank(), Axis{});
  Axes result(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const auto claim = [&](const Value& value) {
      return std::pair(value.size(axis), crosses_images(value.axes[axis]));
    };
    result[axis] = std::ranges::max(values, {}, claim).axes[axis];
    for (Value& value : values) {
      Axis& loops = value.axes[axis];
      if (std::ranges::count(own, axis) > 0) {
        require_one_image(loops);
      } else if (length(loops) > 1) {
        require(length(loops) == length(result[axis]), shapes_differ);
        if (batch_place(loops) != batch_place(result[axis])) undo_repeats(value, axis, result[axis]);
        if (!std::ranges::equal(loops, result[axis], [](const Loop& a, const Loop& b) {
              return a.size == b.size && a.same == b.same;
            })) {
          for (Loop& loop : result[axis]) loop.same = false;
        }
      }
    }
  }
  require(std::ranges::count_if(result, [](const Axis& axis) { return batch_place(axis) > 0; }) <= 1,
          mixes_images);
  return result;
}

// Repeats a value that line_up() has seen to the result's size, and for every image if that is `batched`.
Value stretched(Value x, const Axes& result, bool batched, const Order& own) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(own, axis) == 0 && per_image(x.axes[axis]) != per_image(result[axis]))
      x.axes[axis] = axis_of(per_image(result[axis]));
  }
  if (batched && !x.batched) {
    const int64_t elements = x.base.type().elements();
    x.batched = true;
    x.base = spread(x.base, {1, elements}, {x.images(), elements});
  }
  return x;
}

const Value& widest(const std::vector<Value>& values) {
  return *std::ranges::max_element(values, {}, [](const Value& value) {
    return std::pair(value.batched, TensorType{DType::f32, value.shape()}.elements());
  });
}

// 16 bits if any operand has them.
DType common_type(const std::vector<Value>& values) {
  for (const Value& value : values) {
    if (value.base.dtype() != DType::f32) return value.base.dtype();
  }
  return DType::f32;
}

// The number of images, and then each axis's size.
Shape sizes_in(const Value& x, const Order& order) {
  Shape sizes{x.images()};
  for (const int axis : order) sizes.push_back(per_image(x.axes[axis]));
  return sizes;
}

// The sizes of two operands and of their result.
using Sizes = std::array<Shape, 3>;

// Joins neighbouring axes along which the same operands are repeated. op::MultiplyAdd takes up to three.
Sizes merged(const Sizes& sizes) {
  Sizes result;
  for (size_t axis = 0; axis < sizes[2].size(); ++axis) {
    if (sizes[2][axis] == 1) continue;
    const auto as_before = [&](int operand) {
      return (sizes[operand][axis] == 1) == (result[operand].back() == 1);
    };
    const bool joins = !result[2].empty() && as_before(0) && as_before(1);
    for (int i = 0; i < 3; ++i) {
      if (!joins) result[i].push_back(1);
      result[i].back() *= sizes[i][axis];
    }
  }
  return result;
}

Value combined(std::vector<Value> operands, bool multiplies) {
  const Axes axes = line_up(operands);
  const Order order = natural_order(widest(operands));
  const Value whole{operands[0].base, widest(operands).batched, 0, axes};
  const Shape shape = dense_shape(whole, order);
  Tensor a = dense(operands[0], order);
  Tensor b = dense(operands[1], order);

  const Sizes sizes{sizes_in(operands[0], order), sizes_in(operands[1], order), sizes_in(whole, order)};
  Sizes seen = merged(sizes);
  if (seen[2].size() > 3) {
    a = spread(a, sizes[0], sizes[2]);
    b = spread(b, sizes[1], sizes[2]);
  }
  if (seen[2].size() > 3 || seen[2].size() <= 1) {
    const auto shape_for = [&](Tensor x) {
      return x.type().elements() == 1 ? Shape(shape.size(), 1) : shape;
    };
    seen = {shape_for(a), shape_for(b), shape};
  } else if (seen[2].size() == 2) {
    for (Shape& two : seen) two.insert(two.begin(), 1);
  }
  a = reshape(a, seen[0]);
  b = reshape(b, seen[1]);

  if (!multiplies && a.type() == b.type()) return laid_out(a + b, whole.batched, axes, order);
  if (a.type().elements() < b.type().elements()) std::swap(a, b);
  const Tensor y =
      apply(*a.graph, op::MultiplyAdd{}, {a.id, multiplies ? b.id : no_tensor, multiplies ? no_tensor : b.id},
            {common_type(operands), seen[2]});
  return laid_out(y, whole.batched, axes, order);
}

// Hands `reduce` each stretch of neighbouring axes in turn, as the middle one of [outer, stretch, inner].
Value reduced(const Value& x, const Order& axes, const std::function<Tensor(Tensor, const Shape&)>& reduce) {
  const Order order = natural_order(x);
  Tensor tensor = dense(x, order);
  Axes left = x.axes;
  int64_t inner = 1;
  int64_t stretch = 1;
  const auto finish_stretch = [&] {
    if (stretch > 1) tensor = reduce(tensor, {tensor.type().elements() / stretch / inner, stretch, inner});
    stretch = 1;
  };
  for (size_t place = order.size(); place-- > 0;) {
    const int axis = order[place];
    if (std::ranges::count(axes, axis) > 0) {
      require_one_image(left[axis]);
      stretch *= length(std::exchange(left[axis], {}));
    } else if (per_image(left[axis]) > 1) {
      finish_stretch();
      inner *= per_image(left[axis]);
    }
  }
  finish_stretch();
  return laid_out(tensor, x.batched, left, order);
}

// `first` sums the first stretch, and plain sums do the rest.
Value sums_of(const Value& x, const Order& axes, float scale, Tensor (*first)(Tensor, Shape, float)) {
  Value sums = reduced(x, axes, [&](Tensor tensor, const Shape& sizes) {
    const Shape seen = sizes[2] == 1 ? Shape{sizes[0], 1, sizes[1]} : sizes;
    return std::exchange(first, sum)(reshape(tensor, seen), {sizes[0], 1, sizes[2]}, std::exchange(scale, 1));
  });
  return affine(first == sum ? sums : sums * sums,
                scale);  // which does nothing unless all the axes have size 1
}

}  // namespace

Value affine(const Value& x, float scale, float offset) {
  if (scale == 1 && offset == 0) return x;
  return each_element(x, [&](Tensor all) {
    return apply(*all.graph, op::MultiplyAdd{scale, offset}, {all.id, no_tensor, no_tensor}, all.type());
  });
}

Value mapped(const Value& x, const op::Formula& formula) {
  return each_element(x, [&](Tensor all) { return map(all, formula); });
}

Value operator+(const Value& a, const Value& b) { return combined({a, b}, /*multiplies=*/false); }

Value operator*(const Value& a, const Value& b) { return combined({a, b}, /*multiplies=*/true); }

Value summed(const Value& x, const Order& axes, float scale) { return sums_of(x, axes, scale, sum); }

Value summed_squares(const Value& x, const Order& axes, float scale) {
  return sums_of(x, axes, scale, sum_of_squares);
}

Value largest(const Value& x, const Order& axes, DType type) {
  return reduced(x, axes, [&](Tensor tensor, const Shape& sizes) {
    tensor = reshape(cast(tensor, type), {sizes[0], sizes[1], 1, sizes[2]});
    for (int64_t left = sizes[1]; left > 1;) {
      const op::Pair window{static_cast<int>(std::min<int64_t>(left, 256)), 1};
      left = divide_up(left, window.h);
      tensor = apply(*tensor.graph, op::MaxPool{{.stride = window}, window}, {tensor.id},
                     {type, {sizes[0], left, 1, sizes[2]}}, {no_tensor});
    }
    return tensor;
  });
}

Value joined(std::vector<Value> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  Axes axes = line_up(parts, {axis});
  const bool batched = widest(parts).batched;
  // An axis that is new, or of size 1, lies nowhere yet. It must not be first, where the images are.
  Order order = natural_order(widest(parts));
  if (order[0] == axis && batched && order.size() > 1) order = natural_order(widest(parts), {axis});
  const bool below_images = batched && order.size() == 1;
  const int place = static_cast<int>(std::ranges::find(order, axis) - order.begin()) + (below_images ? 1 : 0);

  std::vector<Tensor> tensors;
  int64_t size = 0;
  for (const Value& part : parts) {
    tensors.push_back(cast(dense(stretched(part, axes, batched, {axis}), order), common_type(parts)));
    size += part.size(axis);
  }
  axes[axis] = axis_of(size);
  return laid_out(concat(tensors, place), batched, axes, order);
}

Value matrix_product(const Value& a, const Value& b, DType type, float scale) {
  require(a.rank() >= 2 && b.rank() >= 2,
          "it multiplies by a vector. Give that a second axis with unsqueeze");
  require(a.size(a.rank() - 1) == b.size(b.rank() - 2), shapes_differ);
  std::vector<Value> operands{a, b};
  const int rank = std::max(a.rank(), b.rank());
  const int rows = rank - 2;
  const int columns = rank - 1;
  Axes axes = line_up(operands, {rows, columns});
  const bool batched = a.batched || b.batched;

  // A matrix that lies transposed is left so, and the product is told.
  const auto matrices = [&](const Value& operand, bool& lies_transposed) {
    const Value x = stretched(operand, axes, batched, {rows, columns});
    const Order natural = natural_order(x);
    lies_transposed = std::ranges::find(natural, columns) < std::ranges::find(natural, rows);
    const Value stored = lies_transposed ? transposed(x, rows, columns) : x;
    const Tensor tensor = cast(dense(stored, row_major(rank)), type);
    const int64_t each = stored.size(rows) * stored.size(columns);
    return reshape(tensor, {tensor.type().elements() / each, stored.size(rows), stored.size(columns)});
  };
  op::BatchedMatMul how{.scale = scale};
  const Tensor left = matrices(operands[0], how.transpose_a);
  const Tensor right = matrices(operands[1], how.transpose_b);
  axes[rows] = operands[0].axes[rows];
  axes[columns] = operands[1].axes[columns];
  return laid_out(batched_matmul(left, right, how), batched, axes, row_major(rank));
}

Value softmax_along(const Value& x, int axis, DType type) {
  require_one_image(x.axes[axis]);
  const Order order = natural_order(x, {axis});
  return laid_out(softmax(cast(dense(x, order), type)), x.batched, x.axes, order);
}

}  // namespace dpdemo::pt2
