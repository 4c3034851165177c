// Cases for the operators that only move numbers. All are exact.
#include "check/table.h"

namespace dpdemo::check {
namespace {

void add_selection(Table& table, const char* note, const TensorType& whole, const op::Selection& selection) {
  TensorType part{whole.dtype, {}};
  for (const op::Run& run : selection.runs) part.shape.push_back(run.size);
  const Operand base = input(whole, table.uniform());
  const Operand x = input(part, table.uniform());
  table.add({op::Gather{selection}, note, {base}, {output(part)}});
  table.add({op::Scatter{selection}, note, {x, absent()}, {output(whole)}});
  table.add({op::Scatter{selection}, note, {x, base}, {output(whole)}});
  table.add({op::Scatter{selection},
             std::string(note) + ", NaN",
             {input(part, with_nans(table.uniform())), input(whole, with_nans(table.uniform()))},
             {output(whole, {}, op::Scatter::base)}});
}

void add_selections(Table& table) {
  const auto add = [&](const char* note, const Shape& whole, const op::Selection& selection) {
    add_selection(table, note, table.activations(whole), selection);
  };
  // Vectors fit the first, and each of the next three spoils that in one way.
  add("channels", {2, 3, 5, 48}, {16, {{30, 48}, {24, 1}}});
  add("channels from an odd one", {2, 3, 5, 48}, {3, {{30, 48}, {24, 1}}});
  add("an odd count of channels", {2, 3, 5, 48}, {16, {{30, 48}, {5, 1}}});
  add("channels of an odd count", {2, 3, 5, 35}, {0, {{30, 35}, {16, 1}}});
  add("the pixels inside the padding", {2, 6, 7, 3}, {24, {{2, 126}, {4, 21}, {15, 1}}});
  add("every other pixel", {2, 5, 6, 8}, {0, {{2, 240}, {3, 96}, {3, 16}, {8, 1}}});
  add("one element", {7}, {5, {{1, 1}}});
  add("all in order", {1027}, {0, {{1027, 1}}});
  add("every third", {100}, {1, {{33, 3}}});
  add("transposed", {2, 37, 35}, {0, {{2, 1295}, {35, 1}, {37, 35}}});
  add("shuffled channels", {9, 2, 10}, {0, {{9, 20}, {10, 1}, {2, 10}}});
  // From [image, token, 3, head, channel] to [image, head, token, channel].
  add("attention's keys", {3, 50, 3, 3, 16}, {48, {{3, 7200}, {3, 16}, {50, 144}, {16, 1}}});
  add("columns backwards", {3, 5, 8}, {32, {{3, 40}, {5, -8}, {8, 1}}});
  add("all backwards", {4, 16}, {63, {{4, -16}, {16, -1}}});
  add("loops of one turn", {3, 10}, {2, {{1, 0}, {3, 10}, {1, 7}, {4, 2}, {1, 1}}});
  add("the most loops", {3, 128},
      {32, {{2, 1}, {3, 128}, {2, 4}, {2, -32}, {2, 2}, {2, 64}, {2, 16}, {2, 8}}});
  add_selection(table, "channels", floats({7, 20}), {4, {{7, 20}, {12, 1}}});
}

// The parts have `shape`, but for their sizes along the axis.
void add_concat(Table& table, TensorType type, int axis, const std::vector<int64_t>& sizes,
                bool nan = false) {
  Case which{op::Concat{axis}, nan ? "NaN" : ""};
  int64_t total = 0;
  for (const int64_t size : sizes) {
    total += type.shape[axis] = size;
    which.in.push_back(input(type, nan ? with_nans(table.uniform()) : table.uniform()));
  }
  type.shape[axis] = total;
  which.out = {output(type)};
  table.add(which);
}

void add_concats(Table& table) {
  add_concat(table, table.activations({2, 3, 5, 0}), 3, {32, 16, 8});
  add_concat(table, table.activations({2, 3, 5, 0}), 3, {3, 16, 1, 20}, /*nan=*/true);
  add_concat(table, table.activations({3, 19, 21, 0}), 3, {24, 10});
  add_concat(table, table.activations({2, 3, 0, 3}), 2, {1, 4});
  add_concat(table, table.activations({3, 0, 24}), 1, {1, 49});  // a class token
  add_concat(table, table.activations({0, 7}), 0, {2, 1, 3});
  add_concat(table, table.activations({5, 0}), 1, {9});
  add_concat(table, table.activations({2, 2, 2, 0}), 3, std::vector<int64_t>(49, 8));  // DenseNet's longest
  add_concat(table, floats({5, 0}), 1, {4, 7});
}

}  // namespace

void add_rearranging_cases(Table& table) {
  add_selections(table);
  add_concats(table);
}

}  // namespace dpdemo::check
