// Cases for average pooling with any window, and for resizing.
#include "check/table.h"

namespace dpdemo::check {
namespace {

using op::Mixing;

Mixing resizing(Mixing::Kind kind, int inputs, int outputs, float centre) {
  return {.kind = kind,
          .inputs = inputs,
          .outputs = outputs,
          .step = static_cast<float>(inputs) / static_cast<float>(outputs),
          .centre = centre};
}

void add_blend(Table& table, const char* note, const Mixing& rows, const Mixing& columns, int64_t channels,
               bool nan = false) {
  const int64_t images = channels == 20 ? 1 : 2;
  const TensorType x = table.activations({images, rows.inputs, columns.inputs, channels});
  const TensorType y = table.activations({images, rows.outputs, columns.outputs, channels});
  const auto values = [&](const TensorType& type) {
    const int64_t inner_pixel = 2 * type.shape[2] + 2;
    return input(type, nan ? with(table.uniform(), inner_pixel * channels, not_a_number) : table.uniform());
  };
  // A place among the inputs is rounded, and a linear weight is off by as much.
  const double error = roundoff * (rows.kind == Mixing::Kind::linear ? 4 + rows.inputs + columns.inputs : 4);
  const auto readers = static_cast<double>(divide_up(y.elements(), x.elements()));
  const bool copies = rows.kind == Mixing::Kind::nearest;
  table.add({op::Blend{rows, columns}, note, {values(x)}, {output(y, {.absolute = copies ? 0 : error})}});
  table.add({op::BlendGrad{rows, columns}, note, {values(y)}, {output(x, {.absolute = error * readers})}});
}

// The numbers are inputs, outputs, size, stride and padding.
void add_windows(Table& table, Mixing::Kind kind, const char* note) {
  add_blend(table, note, {kind, 6, 3, 2, 2}, {kind, 7, 3, 2, 2}, 32);  // no window reads the last column
  add_blend(table, note, {kind, 5, 5, 3, 1, 1}, {kind, 6, 6, 3, 1, 1}, 20, /*nan=*/true);
  add_blend(table, note, {kind, 14, 4, 5, 3}, {kind, 9, 3, 2, 3}, 3);  // gaps between the windows
  add_blend(table, note, {kind, 1, 1, 3, 2, 1}, {kind, 19, 19, 7, 1, 3}, 1);
  // With ceil_mode, the last window reaches past the padding.
  add_blend(table, note, {kind, 6, 4, 3, 2, 1}, {kind, 7, 4, 2, 2}, 10);
  add_blend(table, note, {kind, 8, 4, 3, 2}, {kind, 4, 3, 3, 2, 1}, 72);
}

void add_resizings(Table& table, Mixing::Kind kind, float centre, const char* note) {
  const auto axis = [&](int inputs, int outputs) { return resizing(kind, inputs, outputs, centre); };
  add_blend(table, note, axis(4, 8), axis(5, 10), 32);
  add_blend(table, note, axis(5, 10), axis(6, 12), 3, /*nan=*/true);
  add_blend(table, note, axis(5, 13), axis(11, 4), 20);
  add_blend(table, note, axis(1, 6), axis(7, 1), 10);
  // In fp32, output 3 reaches input 5 only by rounding.
  add_blend(table, note, axis(3, 3), axis(10, 6), 1);
}

}  // namespace

void add_blend_cases(Table& table) {
  add_windows(table, Mixing::Kind::window, "mean");
  add_windows(table, Mixing::Kind::padded_window, "mean with the padding");
  add_resizings(table, Mixing::Kind::nearest, 0, "nearest");
  add_resizings(table, Mixing::Kind::nearest, 0.5F, "nearest centre");
  add_resizings(table, Mixing::Kind::linear, 0.5F, "bilinear");

  const auto corners = [](int inputs, int outputs) {
    Mixing axis = resizing(Mixing::Kind::linear, inputs, outputs, 0);
    axis.step = outputs == 1 ? 0 : static_cast<float>(inputs - 1) / static_cast<float>(outputs - 1);
    return axis;
  };
  add_blend(table, "bilinear, corners aligned", corners(4, 8), corners(9, 5), 72);
  add_blend(table, "bilinear, corners aligned", corners(3, 1), corners(1, 4), 3);
}

}  // namespace dpdemo::check
