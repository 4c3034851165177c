#pragma once

#include <functional>
#include <vector>

#include "graph/build.h"

// A PyTorch tensor, seen as a view of one of ours.
//
// PyTorch's images are [N,C,H,W] and ours [N,H,W,C], and its networks permute and reshape freely. So a Value
// only says where each of its elements lies. Views change that description, and add nothing to the graph.
// Elements are moved only when an operator needs an order that they are not in.
//
// A Value describes one image's part of the tensor. Our tensors have the images outermost, however many there
// are, and no operator but batch norm may mix them. That is what lets any batch size and any split work.
//
// These functions fail with Failure::input, and half a sentence that the translator completes.
namespace dpdemo::pt2 {

// One of the nested loops that walk along an axis. A flattened axis has several.
struct Loop {
  int64_t size = 1;
  int64_t stride = 0;  // in elements; 0 repeats one
  bool batch = false;  // it goes through the example's images, and has no stride
  bool same = false;   // it comes from a repetition, so every step along it meets the same numbers
};

using Axis = std::vector<Loop>;
using Axes = std::vector<Axis>;
// The numbers of the axes, outermost first.
using Order = std::vector<int>;

int64_t length(const Axis& axis);
// Without the loop through the batch.
int64_t per_image(const Axis& axis);
// Whether walking along the axis goes from one image to another.
bool crosses_images(const Axis& axis);
inline Axis axis_of(int64_t size) { return size == 1 ? Axis{} : Axis{{size}}; }
inline Axis repeats(int64_t times) { return times == 1 ? Axis{} : Axis{{.size = times, .same = true}}; }
Axes axes_of(const Shape& shape);
Order row_major(size_t rank);

struct Value {
  Tensor base;
  bool batched = false;  // otherwise it is the same for all images, like a parameter
  int64_t offset = 0;
  Axes axes;

  int rank() const { return static_cast<int>(axes.size()); }
  int64_t size(int axis) const { return length(axes.at(axis)); }
  Shape shape() const;
  int64_t images() const { return batched ? base.graph->workload.images : 1; }
};

void require(bool condition, const char* otherwise);
inline constexpr const char* mixes_images =
    "it works across the images of a batch, which only batch norm may do, as batches are split";
inline constexpr const char* shapes_differ = "its operands' shapes do not go together";
inline void require_one_image(const Axis& axis) { require(!crosses_images(axis), mixes_images); }

// ---- Between values and tensors ----

// A tensor whose elements lie in `order`. Only the sizes of `axes` matter.
Value laid_out(Tensor tensor, bool batched, Axes axes, const Order& order);
// The order in which the elements lie already, as far as the axes of `last` can be innermost.
Order natural_order(const Value& x, const Order& last = {});
// The shape of the tensor that dense() gives.
Shape dense_shape(const Value& x, const Order& order);
// The elements in that order. It costs nothing if they lie so.
Tensor dense(const Value& x, const Order& order);
// Repeats a tensor of the sizes `from` along those that are 1.
Tensor spread(Tensor x, Shape from, const Shape& to);
// For a function of each element by itself. A random one must see each copy of a repeated element.
Value each_element(Value x, const std::function<Tensor(Tensor)>& function, bool random = false);

// ---- Views ----

Value permuted(Value x, const Order& order);
Value transposed(Value x, int first, int second);
// With an axis of size 1 in this place.
Value unsqueezed(Value x, int axis);
Value reshaped(const Value& x, const Shape& shape);
// Repeats axes of size 1, and may add leading ones.
Value expanded(Value x, const Shape& shape);
Value sliced(Value x, int axis, int64_t first, int64_t count, int64_t step = 1);
Value flipped(Value x, int axis);
Value filled(Graph& graph, float number, const Shape& shape = {});

}  // namespace dpdemo::pt2
