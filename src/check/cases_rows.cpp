// Cases for layer norm and softmax.
#include <algorithm>
#include <cmath>

#include "check/table.h"

namespace dpdemo::check {
namespace {

// Rows shorter and longer than a vector, a warp and a block, and enough of them for sums in two stages.
std::vector<Shape> row_shapes() {
  return {{5, 1},      {7, 3},   {1, 10},   {2, 3, 2, 20}, {9, 32},   {5, 72},
          {2, 5, 192}, {3, 197}, {2, 1027}, {2, 4104},     {1100, 12}};
}

// Each row has a deviation of about 1, however short it is.
Values spread_around(Table& table, double mean) {
  return
      [mean, noise = table.uniform(-0.5, 0.5)](int64_t i) { return mean + noise(i) + (i % 2 == 0 ? 1 : -1); };
}

Case layer_norm(Table& table, const Shape& shape, const Values& x, const char* note = "", double mean = 0) {
  const TensorType type = table.activations(shape);
  const TensorType vector = floats({type.channels()});
  const double error = 4 * roundoff * (1 + mean);  // of the mean
  return {op::LayerNorm{1e-3F},
          note,
          {input(type, x), input(vector, table.uniform(0.5, 1.5)), input(vector, table.uniform())},
          {output(type, {3 * error, 8 * roundoff}), output(floats({type.rows(), 2}), {error, 8 * roundoff})}};
}

void add_layer_norm_grad(Table& table, const Shape& shape, const Values& dy, const char* note,
                         bool in_place) {
  const TensorType type = table.activations(shape);
  const TensorType vector = floats({type.channels()});
  const Values moments = two_rows(1, table.uniform(-0.5, 0.5), table.uniform(0.5, 1.5));
  const Tolerance sums{.absolute = sum_error(std::min<int64_t>(type.rows(), 500), 0.6)};
  Operand dx = output(type, {.absolute = 12 * roundoff, .relative = 4 * roundoff});
  if (in_place) dx.over = op::LayerNormGrad::dy;
  table.add({op::LayerNormGrad{},
             note,
             {input(type, dy), input(type, table.uniform()), input(floats({type.rows(), 2}), moments),
              input(vector, table.uniform(0.5, 1.5))},
             {dx, output(vector, sums), output(vector, sums)}});
}

void add_layer_norms(Table& table) {
  for (const Shape& shape : row_shapes()) {
    Case forward = layer_norm(table, shape, spread_around(table, 0));
    forward.smooth = shape.back() > 1;  // the gradient of a row of one is all cancellation
    table.add(forward);
    add_layer_norm_grad(table, shape, table.uniform(), "", /*in_place=*/shape[0] % 2 == 0);
  }
  for (const Shape& shape : {Shape{4, 10}, {4, 72}}) {
    table.add(layer_norm(table, shape, with(spread_around(table, 0), 13, not_a_number), "NaN"));
    add_layer_norm_grad(table, shape, with(table.uniform(), 13, not_a_number), "NaN", /*in_place=*/true);

    // The mean of the squares minus the square of the mean would lose four digits.
    Case far = layer_norm(table, shape, spread_around(table, 100), "far from 0", 100);
    far.smooth = false;  // the rounding of the mean would drown a gradient's own error
    table.add(far);

    Case evaluation = layer_norm(table, shape, spread_around(table, 0));
    evaluation[op::LayerNorm::moments] = absent();
    table.add(evaluation);
  }
  table.add(layer_norm(table, {3, 32}, constant(0.5), "no variance"));
}

void add_softmax(Table& table, const Shape& shape, const Values& x, const char* note = "") {
  const TensorType type = table.activations(shape);
  // The distance from the row's largest is rounded, and exp magnifies that.
  Operand y = output(type, {.absolute = 0x1p-120, .relative = 16 * roundoff});
  if (shape[0] % 2 == 0) y.over = op::Softmax::x;
  table.add({op::Softmax{}, note, {input(type, x)}, {y}});
}

void add_softmax_grad(Table& table, const Shape& shape, const Values& dy, const char* note = "") {
  const TensorType type = table.activations(shape);
  const double largest = 2 / static_cast<double>(type.channels());  // so that a row of y sums to about 1
  Operand dx = output(type, {.absolute = 4 * roundoff * largest, .relative = 4 * roundoff});
  if (shape[0] % 2 == 0) dx.over = op::SoftmaxGrad::dy;
  table.add({op::SoftmaxGrad{}, note, {input(type, dy), input(type, table.uniform(0, largest))}, {dx}});
}

void add_softmaxes(Table& table) {
  for (const Shape& shape : row_shapes()) {
    add_softmax(table, shape, table.uniform(-3, 3));
    add_softmax_grad(table, shape, table.uniform());
  }
  for (const Shape& shape : {Shape{4, 10}, {3, 72}}) {
    add_softmax(table, shape, table.uniform(300, 304), "past exp's range");
    add_softmax(table, shape, table.uniform(-304, -300), "below exp's range");
    const Values masked = [x = table.uniform()](int64_t i) { return i % 10 < 7 ? -infinity : x(i); };
    add_softmax(table, shape, masked, "minus infinity");
    add_softmax(table, shape, with(table.uniform(), 13, not_a_number), "NaN");
    add_softmax_grad(table, shape, with(table.uniform(), 13, not_a_number), "NaN");
  }
}

}  // namespace

void add_row_cases(Table& table) {
  add_layer_norms(table);
  add_softmaxes(table);
}

}  // namespace dpdemo::check
