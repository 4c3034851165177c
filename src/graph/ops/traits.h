#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/tensor_type.h"

// The words that an operator is defined in. graph/ops.h explains the notation of the comments.
namespace dpdemo::op {

// ---- Operands ----

// The place of an operand. Graph nodes, instructions and back ends all hold an operator's tensors in two
// lists, `in` and `out`, and find them by name: node[BatchNorm::gamma].
struct Slot {
  bool is_output = false;
  int index = 0;

  template <class Lists>
  auto& of(Lists& lists) const {
    return (is_output ? lists.out : lists.in)[index];
  }
  bool operator==(const Slot&) const = default;
};

struct In : Slot {
  constexpr explicit In(int place) : Slot{false, place} {}
};

struct Out : Slot {
  constexpr explicit Out(int place) : Slot{true, place} {}
};

// Every operator's first output. It is the one that has a gradient.
inline constexpr Out result{0};

// A few of an operator's operands.
struct Slots {
  std::array<Slot, 4> slots;
  int count = 0;

  const Slot* begin() const { return slots.data(); }
  const Slot* end() const { return slots.data() + count; }
};

constexpr Slots list_of(auto... slots) { return {{slots...}, sizeof...(slots)}; }

// The types of an operator's operands. An absent one is null.
struct Types {
  std::vector<const TensorType*> in;
  std::vector<const TensorType*> out;

  const TensorType& operator[](Slot slot) const { return *slot.of(*this); }
};

// ---- FLOPs ----

// Two for each multiply-add of a convolution or a matrix product, counted the direct way whatever the
// algorithm.
using Flops = double (&)(const Types&);

// The other operators do too little for each byte for their arithmetic to matter.
inline double no_flops(const Types& /*types*/) { return 0; }

// ---- What may be in place ----

struct InPlace {
  Slot output;
  Slots over;     // the inputs whose bytes `output` may take, if they have its type and shape
  Slots updated;  // the outputs that are read before they are written, which is a second pass over them
};

inline constexpr InPlace not_in_place{};
constexpr InPlace in_place(Out output, auto... inputs) { return {output, list_of(inputs...), {}}; }
// A counter or two that an operator only adjusts is too little traffic to be listed.
constexpr InPlace updates(auto... outputs) { return {{}, {}, list_of(outputs...)}; }

// ---- What the gradient needs ----

// graph/gradient.cpp has a rule for each operator that has a gradient. The operands that the rule may read
// stay in memory until the backward pass, and they are most of what training takes.
struct Gradient {
  bool exists = false;
  Slots needs;
};

inline constexpr Gradient no_gradient{};
constexpr Gradient gradient_needs(auto... operands) { return {true, list_of(operands...)}; }
inline constexpr Gradient gradient_needs_nothing = gradient_needs();

// ---- Whether it can be recomputed ----

// When the backward pass runs an operator again, so that its results need not be kept.
enum class Rerun {
  always,              // its input is far smaller than its result
  if_inputs_are_kept,  // it takes one pass over memory, so it is worth it if that keeps nothing more
  with_segment,        // with the rest of its segment, under activation checkpointing
  not_worth_it,        // its results are tiny
  impossible,          // it changes a value that lasts from step to step
};

// What the planner must know of an operator. The constructor takes all of it, so that none has a default.
struct Traits {
  constexpr Traits(Flops its_flops, const InPlace& its_in_place, const Gradient& its_gradient,
                   Rerun its_rerun)
      : flops(its_flops), in_place(its_in_place), gradient(its_gradient), rerun(its_rerun) {}

  Flops flops;
  InPlace in_place;
  Gradient gradient;
  Rerun rerun;
};

}  // namespace dpdemo::op
