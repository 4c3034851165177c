// Cases for broadcasting arithmetic and for random draws.
#include <algorithm>

#include "check/table.h"

namespace dpdemo::check {
namespace {

// An empty shape stands for an absent operand.
Operand operand(Table& table, const Shape& shape) {
  return shape.empty() ? absent() : input(table.activations(shape), table.uniform());
}

void add_multiply_adds(Table& table) {
  const op::MultiplyAdd op{.scale = 1.3F, .offset = -0.7F};
  const Tolerance tolerance{.absolute = 12 * roundoff};  // four roundings of numbers up to 3
  const auto add = [&](const Shape& a, const Shape& b, const Shape& c, const Shape& y,
                       std::optional<op::In> over = {}) {
    table.add({op,
               "",
               {operand(table, a), operand(table, b), operand(table, c)},
               {output(table.activations(y), tolerance, over)}});
  };
  for (int64_t channels : {1, 3, 20, 32}) {
    const Shape full{3, 5, 7, channels};
    add(full, {3, channels}, {3, 5, 7, 1}, full);  // demodulation and noise
    add(full, full, full, full, op.c);
    add(full, {1}, {channels}, full, op.a);
    add({3, channels}, {}, {}, full);  // the gradients of sums
    add({3, 5, 7, 1}, full, {3, 1}, full);
    add({1, 5, 7, channels}, {3, 1}, {}, full);
  }
  // The CPU takes 1024 numbers at a time: several pieces to a sample, and several to a pixel.
  add({3, 19, 21, 24}, {3, 24}, {3, 19, 21, 1}, {3, 19, 21, 24}, op.a);
  add({2, 1, 3, 2056}, {2, 2056}, {2, 1, 3, 1}, {2, 1, 3, 2056});
  add({2, 45, 47, 1}, {1}, {2, 1}, {2, 45, 47, 1});
  add({2051}, {}, {}, {2051}, op.a);
  // Three axes, as in a transformer's position embedding and in group norm.
  add({3, 5, 20}, {}, {1, 5, 20}, {3, 5, 20}, op.a);
  add({3, 4, 1}, {}, {}, {3, 4, 5});
  add({3, 5, 7, 20}, {3, 1, 20}, {20}, {3, 5, 7, 20});
  add({1}, {1}, {1}, {1});
  add({}, {}, {16}, {5, 16});
  add({}, {}, {}, {5, 16});
  add({}, {}, {}, {1027});

  for (int64_t channels : {10, 16}) {
    const TensorType narrow = table.activations({5, channels});
    const TensorType wide = floats({5, channels});
    const Operand spoiled = input(narrow, with_nans(table.uniform()));
    const Operand each = input(floats({5, 1}), table.uniform());
    table.add({op, "NaN", {spoiled, input(wide, table.uniform()), each}, {output(narrow, tolerance)}});
    table.add({op, "NaN", {each, operand(table, {channels}), spoiled}, {output(wide, tolerance)}});
  }
}

void add_sums_of_products(Table& table) {
  const op::SumProducts op{.scale = 0.7F};
  const auto add_operands = [&](const Operand& a, const Operand& b, const TensorType& y) {
    const int64_t terms = a.type->elements() / y.elements();
    // No back end adds thousands of terms one after another, and none may.
    const double error = sum_error(std::min<int64_t>(terms, 500), 0.6);
    table.add({op, "", {a, b}, {output(y, {.absolute = error})}});
  };
  const auto add = [&](const Shape& a, const Shape& b, const Shape& y) {
    add_operands(operand(table, a), operand(table, b), table.activations(y));
  };
  for (int64_t channels : {1, 3, 20, 32}) {
    const Shape full{3, 5, 7, channels};
    add(full, full, {3, channels});
    add(full, {3, channels}, {3, 5, 7, 1});
    add(full, {}, {3, 1});
    add(full, {3, 5, 7, 1}, {1});
    add(full, {3, 1}, {channels});
    add(full, {}, {1, 5, 7, channels});
    add(full, {channels}, {1, 5, 7, 1});
    add(full, {1}, full);
  }
  // Long enough for several runs, threads and blocks, and for two stages.
  const Shape large{2, 43, 41, 24};
  for (const Shape& y : {Shape{2, 24}, {2, 43, 41, 1}, {2, 1}, {1}, {24}}) {
    add_operands(operand(table, large), operand(table, large), floats(y));
  }
  add({2, 150, 151, 1}, {}, {2, 1});
  add({2, 101, 103, 3}, {2, 101, 103, 1}, {3});
  for (const Shape& y : {Shape{2, 2056}, {2, 1, 3, 1}}) add({2, 1, 3, 2056}, {2056}, y);
  add({5, 1}, {}, {1});
  add({3, 5, 20}, {}, {1, 5, 20});
  add({3, 4, 5}, {}, {3, 4, 1});
  add({3, 5, 7, 20}, {3, 5, 7, 20}, {3, 1, 20});

  const Operand filters = input(floats({20, 3, 3, 16}), table.uniform());
  add_operands(filters, filters, table.activations({20, 16}));
  add_operands(input(table.activations({9, 16}), with_nans(table.uniform())),
               input(floats({9, 16}), table.uniform()), floats({9, 1}));
}

void add_randoms(Table& table) {
  for (const TensorType& type :
       {floats({3, 512}), table.activations({4, 33, 31, 1}), table.activations({5, 1})}) {
    // Keys have 53 bits, which a double holds exactly.
    const Operand keys = input({DType::u64, {5}}, table.integers(0x1p53));
    const uint64_t salt = 0xfedcba9876543210ULL + type.shape[0];
    table.add({op::Random{salt, false}, "uniform", {keys}, {output(type)}});
    // An angle of up to 2 pi is rounded, and the radius is up to 6.
    table.add({op::Random{salt, true}, "normal", {keys}, {output(type, {.absolute = 64 * roundoff})}});
  }
}

}  // namespace

void add_broadcast_cases(Table& table) {
  add_multiply_adds(table);
  add_sums_of_products(table);
  add_randoms(table);
}

}  // namespace dpdemo::check
