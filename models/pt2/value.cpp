#include "models/pt2/value.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/error.h"
#include "graph/arithmetic.h"

namespace dpdemo::pt2 {
namespace {

// The fewest loops that walk the same way.
Axis simplified(const Axis& axis) {
  Axis loops;
  for (const Loop& loop : axis) {
    if (loop.size == 1 && !(loop.batch && length(axis) == 1)) continue;
    if (!loops.empty() && !loops.back().batch && !loop.batch && loops.back().same == loop.same &&
        loops.back().stride == loop.size * loop.stride) {
      loops.back() = {loops.back().size * loop.size, loop.stride, false, loop.same};
    } else {
      loops.push_back(loop);
    }
  }
  return loops;
}

Value compacted(const Value& x, const Order& order) {
  Axes axes = x.axes;
  for (Axis& axis : axes) {
    for (Loop& loop : axis) loop.same = false;  // so that the loops of an axis become one
  }
  return laid_out(dense(x, order), x.batched, axes, order);
}

int64_t base_per_image(const Value& x) { return x.base.type().elements() / x.images(); }

// Deals the loops out to new axes, splitting them where need be. That fails if the sizes do not divide.
std::optional<Axes> regrouped(const Axes& axes, const Shape& shape) {
  Axis loops;
  for (const Axis& axis : axes) loops.insert(loops.end(), axis.begin(), axis.end());
  std::erase_if(loops, [](const Loop& loop) { return loop.size == 1; });
  auto next = loops.begin();
  Axes result;
  for (int64_t wanted : shape) {
    Axis& axis = result.emplace_back();
    while (wanted > 1) {
      const auto after = next + 1;
      if (wanted % next->size == 0) {
        wanted /= next->size;
        axis.push_back(*next++);
      } else if (!next->batch && next->size % wanted == 0) {
        next->size /= wanted;
        axis.push_back({std::exchange(wanted, 1), next->stride * next->size, false, next->same});
      } else if (after != loops.end() && simplified({*next, *after}).size() == 1) {
        *after = simplified({*next, *after})[0];
        ++next;
      } else {
        return std::nullopt;
      }
    }
    axis = simplified(axis);
  }
  // A batch of one image could join any axis. It is followed only while it has the first to itself.
  if (!axes.empty() && !shape.empty() && length(axes[0]) == 1 && shape[0] == 1) result[0] = axes[0];
  return result;
}

}  // namespace

int64_t length(const Axis& axis) {
  int64_t size = 1;
  for (const Loop& loop : axis) size *= loop.size;
  return size;
}

int64_t per_image(const Axis& axis) {
  int64_t size = 1;
  for (const Loop& loop : axis) size *= loop.batch ? 1 : loop.size;
  return size;
}

bool crosses_images(const Axis& axis) { return std::ranges::any_of(axis, &Loop::batch); }

Axes axes_of(const Shape& shape) {
  Axes axes(shape.size());
  std::ranges::transform(shape, axes.begin(), axis_of);
  return axes;
}

Order row_major(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Shape Value::shape() const {
  Shape sizes(axes.size());
  std::ranges::transform(axes, sizes.begin(), length);
  return sizes;
}

void require(bool condition, const char* otherwise) {
  if (!condition) fail(Failure::input, "{}", otherwise);
}

Value laid_out(Tensor tensor, bool batched, Axes axes, const Order& order) {
  int64_t stride = 1;
  for (size_t place = order.size(); place-- > 0;) {
    Axis& axis = axes[order[place]];
    for (size_t i = axis.size(); i-- > 0;) {
      if (!axis[i].batch) axis[i].stride = std::exchange(stride, stride * axis[i].size);
    }
    axis = simplified(axis);
  }
  Value value{tensor, batched, 0, std::move(axes)};
  require(stride == base_per_image(value), shapes_differ);
  return value;
}

Order natural_order(const Value& x, const Order& last) {
  const auto reach = [&](int axis) {
    int64_t stride = x.axes[axis].empty() ? INT64_MAX - 1 : 0;
    for (const Loop& loop : x.axes[axis])
      stride = std::max(stride, loop.batch ? INT64_MAX : std::abs(loop.stride));
    return stride;
  };
  Order order = row_major(x.rank());
  std::erase_if(order, [&](int axis) { return std::ranges::count(last, axis) > 0; });
  std::ranges::stable_sort(order, std::greater(), reach);
  order.insert(order.end(), last.begin(), last.end());
  return order;
}

Shape dense_shape(const Value& x, const Order& order) {
  Shape shape;
  for (const int axis : order) shape.push_back(per_image(x.axes[axis]));
  if (shape.empty() || (x.batched && shape.size() == 1)) shape.insert(shape.begin(), 1);
  shape[0] *= x.images();
  return shape;
}

Tensor dense(const Value& x, const Order& order) {
  Axis loops;
  for (const int axis : order) {
    for (const Loop& loop : x.axes[axis]) {
      if (!loop.batch) loops.push_back({loop.size, loop.stride});
    }
  }
  Shape distinct{x.images()};
  Shape repeated{x.images()};
  for (const Loop& loop : simplified(loops)) {
    distinct.push_back(loop.stride == 0 ? 1 : loop.size);
    repeated.push_back(loop.size);
  }
  std::erase_if(loops, [](const Loop& loop) { return loop.stride == 0; });
  loops = simplified(loops);

  const Shape shape = dense_shape(x, order);
  Tensor tensor = x.base;
  if (length(loops) != base_per_image(x) || loops.size() > 1 || (!loops.empty() && loops[0].stride != 1)) {
    require(loops.size() < op::most_runs, "it rearranges a tensor along more than 7 axes at once");
    op::Selection selection{x.offset, {{x.images(), base_per_image(x)}}};
    for (const Loop& loop : loops) selection.runs.push_back({loop.size, loop.stride});
    tensor = gather(tensor, selection, distinct == repeated ? shape : Shape{x.images(), length(loops)});
  }
  return reshape(spread(tensor, distinct, repeated), shape);
}

Tensor spread(Tensor x, Shape from, const Shape& to) {
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == to[axis]) continue;
    const int64_t outer = std::accumulate(from.begin(), from.begin() + axis, int64_t{1}, std::multiplies());
    const int64_t inner = x.type().elements() / outer;
    from[axis] = to[axis];
    x = repeated(reshape(x, {outer, 1, inner}),
                 {x.dtype(), inner == 1 ? Shape{outer, 1, to[axis]} : Shape{outer, to[axis], inner}});
  }
  return x;
}

Value each_element(Value x, const std::function<Tensor(Tensor)>& function, bool random) {
  int64_t distinct = 1;
  int64_t all = 1;
  for (const Axis& axis : x.axes) {
    for (const Loop& loop : axis) distinct *= loop.stride == 0 ? 1 : loop.size;
    all *= per_image(axis);
  }
  if (distinct != base_per_image(x) || (random && distinct != all)) x = compacted(x, natural_order(x));
  x.base = function(x.base);
  return x;
}

Value permuted(Value x, const Order& order) {
  require(std::ranges::is_permutation(order, row_major(x.rank())), "its axes are not its input's");
  const Axes before = x.axes;
  for (int axis = 0; axis < x.rank(); ++axis) x.axes[axis] = before[order[axis]];
  return x;
}

Value transposed(Value x, int first, int second) {
  require(std::min(first, second) >= 0 && std::max(first, second) < x.rank(), "its input has too few axes");
  std::swap(x.axes[first], x.axes[second]);
  return x;
}

Value unsqueezed(Value x, int axis) {
  x.axes.emplace(x.axes.begin() + axis);
  return x;
}

Value reshaped(const Value& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  require(TensorType{DType::f32, shape}.elements() == TensorType{DType::f32, x.shape()}.elements(),
          shapes_differ);
  Value result = x;
  std::optional<Axes> axes = regrouped(x.axes, shape);
  if (!axes) {
    result = compacted(x, row_major(x.rank()));
    axes = regrouped(result.axes, shape);
  }
  require(axes.has_value(), mixes_images);
  result.axes = std::move(*axes);
  return result;
}

Value expanded(Value x, const Shape& shape) {
  require(std::ssize(shape) >= x.rank(), shapes_differ);
  x.axes.insert(x.axes.begin(), shape.size() - x.rank(), Axis{});
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == shape[axis]) continue;
    require(x.size(axis) == 1, shapes_differ);
    x.axes[axis] = repeats(shape[axis]);
  }
  return x;
}

Value sliced(Value x, int axis, int64_t first, int64_t count, int64_t step) {
  require(first >= 0 && count >= 1 && step >= 1 && (count - 1) <= (x.size(axis) - 1 - first) / step &&
              first < x.size(axis),
          "it takes an empty slice, or one past the end");
  if (count == x.size(axis)) return x;
  require_one_image(x.axes[axis]);
  // Only the outermost loop can be shortened.
  int64_t inner = x.size(axis) / x.axes[axis][0].size;
  if (inner > 1 && (step > 1 || first % inner != 0 || count % inner != 0)) {
    x = compacted(x, natural_order(x));
    inner = 1;
  }
  Loop& loop = x.axes[axis][0];
  x.offset += first / inner * loop.stride;
  loop = {count / inner, loop.stride * (count > 1 ? step : 1)};
  x.axes[axis] = simplified(x.axes[axis]);
  return x;
}

Value flipped(Value x, int axis) {
  require_one_image(x.axes[axis]);
  for (Loop& loop : x.axes[axis]) {
    x.offset += (loop.size - 1) * loop.stride;
    loop.stride = -loop.stride;
  }
  return x;
}

Value filled(Graph& graph, float number, const Shape& shape) {
  return expanded({constant(graph, {DType::f32, {1}}, number)}, shape);
}

}  // namespace dpdemo::pt2
