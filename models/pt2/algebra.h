#pragma once

#include "models/pt2/value.h"

// PyTorch's arithmetic on values, with its rules for broadcasting. Each function works in the order in which
// its largest operand lies. `type` is that of the activations, which matrix products and some others need.
namespace dpdemo::pt2 {

// scale * x + offset
Value affine(const Value& x, float scale, float offset = 0);
Value mapped(const Value& x, const op::Formula& formula);
Value operator+(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);

// These leave the axes in place, with size 1.
Value summed(const Value& x, const Order& axes, float scale = 1);
Value summed_squares(const Value& x, const Order& axes, float scale = 1);
Value largest(const Value& x, const Order& axes, DType type);

Value joined(std::vector<Value> parts, int axis);
// scale * a b, over the last two axes.
Value matrix_product(const Value& a, const Value& b, DType type, float scale = 1);
Value softmax_along(const Value& x, int axis, DType type);

}  // namespace dpdemo::pt2
