// Cases for filtered resampling and for the discriminator's augmentation.
#include <fmt/core.h>

#include "check/table.h"

namespace dpdemo::check {
namespace {

// The output's side is the input's, resampled, plus `extra`.
void add_resample(Table& table, const op::Resample& op, const Shape& x, int extra, bool nan = false) {
  const Shape y{x[0], x[1] * op.up / op.down + extra, x[2] * op.up / op.down + extra, x[3]};
  table.add({op,
             fmt::format("up {}, down {}, padding {}{}", op.up, op.down, op.padding, nan ? ", NaN" : ""),
             {input(table.activations(x), nan ? with(table.uniform(), 77, not_a_number) : table.uniform())},
             {output(table.activations(y), {.absolute = 4 * roundoff * op.gain})}});
}

void add_resamples(Table& table) {
  for (int64_t channels : {1, 3, 20, 32}) {
    add_resample(table, {.padding = 1, .gain = 4}, {2, 11, 9, channels}, -1);
    add_resample(table, {.padding = 2}, {2, 8, 10, channels}, 1);
    add_resample(table, {.up = 2, .padding = 2, .gain = 4}, {2, 5, 4, channels}, 0);
    add_resample(table, {.down = 2, .padding = 1}, {2, 18, 6, channels}, 0);
  }
  for (int padding = 0; padding <= 3; ++padding) {
    add_resample(table, {.padding = padding}, {2, 4, 5, 8}, 0, /*nan=*/padding == 1);
    add_resample(table, {.up = 2, .padding = padding}, {2, 3, 2, 10}, padding - 1, /*nan=*/padding == 2);
    add_resample(table, {.down = 2, .padding = padding, .gain = 0.3F}, {1, 7, 5, 8}, padding);
  }
  add_resample(table, {.up = 2, .padding = 2, .gain = 4}, {3, 1, 1, 512}, 0);
  add_resample(table, {.padding = 2}, {3, 20, 22, 24}, 1);
}

void add_draws(Table& table) {
  constexpr int64_t samples = 70;
  constexpr int side = 28;
  for (const int64_t channels : {1, 3}) {
    for (const double probability : {0.0, 0.6, 1.0}) {
      // A dozen roundings, of numbers that reach the image's side and several times a colour.
      const double error = probability == 0 ? 0 : 16 * roundoff;
      table.add({op::DrawAugmentation{0x123456789abcdefULL, side},
                 fmt::format("probability {}", probability),
                 {input({DType::u64, {samples}}, table.integers(0x1p53)),
                  input(floats({1}), constant(probability))},
                 {output(floats({samples, 6}), {.absolute = error * side}),
                  output(floats({samples, channels * channels}), {.absolute = error * 4}),
                  output(floats({samples, channels}), {.absolute = error})}});
    }
  }
}

void add_warps(Table& table) {
  const Values geometry = repeating({
      1,    0,     0,     0,     1,    0,      // the identity
      0,    -1,    2,     1,     0,    -3,     // a quarter turn and a shift
      0.83, 0.41,  -1.37, -0.52, 1.13, 0.61,   // a turn and a stretch
      -2.3, 1.9,   20.2,  1.7,   2.1,  -31.4,  // far away and shrunk: many mirror copies
      0.31, -0.12, 0.4,   0.09,  0.35, -2.2,   // magnified: many outputs to an input
      0.5,  1,     0.3,   0.25,  0.5,  0.2,    // flattened to a line, which has no inverse
  });
  for (const Shape& shape : {Shape{6, 8, 8, 1}, {6, 9, 12, 3}, {6, 5, 1, 4}, {4, 17, 16, 2}}) {
    const TensorType type = table.activations(shape);
    const std::vector<Operand> in{input(type, table.uniform()), input(floats({shape[0], 6}), geometry),
                                  input(floats({shape[0], shape[3] * shape[3]}), table.uniform())};
    // A position of up to 64 is rounded a few times, and a weight is off by as much.
    const Operand out = output(type, {.absolute = 160 * roundoff * static_cast<double>(shape[3])});
    table.add({op::Warp{}, "", in, {out}});
    table.add({op::WarpGrad{}, "", in, {out}});
  }

  // Whole pixels move exactly, and a NaN spoils no neighbour.
  const TensorType type = table.activations({2, 8, 8, 1});
  const std::vector<Operand> in{input(type, with_nans(table.uniform())), input(floats({2, 6}), geometry),
                                input(floats({2, 1}), constant(1))};
  table.add({op::Warp{}, "blitting, NaN", in, {output(type)}});
  table.add({op::WarpGrad{}, "blitting, NaN", in, {output(type, {.absolute = 8 * roundoff})}});
}

void add_adapt_probability(Table& table) {
  const auto add = [&](const char* note, double measured, double probability, float overflow = 0) {
    table.add({op::AdaptProbability{.target = 0.5F, .step = 0.01F},
               note,
               {input(floats({1}), constant(measured)), step_state({.overflow = overflow})},
               {updated(floats({1}), constant(probability))}});
  };
  add("up", 0.7, 0.3);
  add("down", -0.7, 0.3);
  add("on target", 0.5, 0.3);
  add("up to 1", 0.7, 0.995);
  add("down to 0", 0.2, 0.005);
  add("NaN", not_a_number, 0.3);
  add("overflow", 0.7, 0.3, 1);
}

}  // namespace

void add_image_cases(Table& table) {
  add_resamples(table);
  add_draws(table);
  add_warps(table);
  add_adapt_probability(table);
}

}  // namespace dpdemo::check
