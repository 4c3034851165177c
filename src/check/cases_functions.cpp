// Cases for the functions of one number, and for their slopes.
#include "check/table.h"

namespace dpdemo::check {
namespace {

using op::Function;

struct FunctionCase {
  const char* name;
  op::Formula formula;
  // Where the function nears 0 but its argument does not, only an absolute bound holds.
  double absolute = 0;
  double lowest = -5;
  double highest = 5;
};

// The sum x + shift is rounded, and exp magnifies that by the size of its argument.
Tolerance function_tolerance(double absolute = 0) { return {0x1p-120 + absolute, 8 * roundoff}; }

void add_map(Table& table, const char* note, const op::Formula& formula, const Values& x,
             double absolute = 0) {
  const TensorType type = table.activations({3, 89});
  table.add(
      {op::Map{formula}, note, {input(type, x)}, {output(type, function_tolerance(absolute), op::Map::x)}});
}

void add_slopes(Table& table, const FunctionCase& which, const op::Formula& plain) {
  const TensorType type = table.activations({3, 89});
  const Tolerance tolerance = function_tolerance(8 * roundoff);  // several slopes cross 0
  table.add(
      {op::MapGrad{which.formula},
       which.name,
       {input(type, with_nans(table.uniform())), input(type, table.uniform(which.lowest, which.highest))},
       {output(type, tolerance, op::MapGrad::dy)}});
  table.add(
      {op::MapGrad{plain},
       std::string(which.name) + ", kinks and tails",
       {input(type, table.uniform()), input(type, repeating({0, -0.0, 1, 3, -3, 6, 30, -30, 200, -200}))},
       {output(type, tolerance)}});
}

void add_function(Table& table, const FunctionCase& which) {
  const op::Formula plain{
      .function = which.formula.function, .low = which.formula.low, .high = which.formula.high};
  // The first is also compared with finite differences.
  add_map(table, which.name, which.formula, table.uniform(which.lowest, which.highest), which.absolute);
  add_map(table, which.name, plain,
          repeating({0, -0.0, 1e-4, 30, -30, 200, -200, infinity, -infinity, not_a_number}));
  if (plain.has_slope()) add_slopes(table, which, plain);
}

}  // namespace

void add_function_cases(Table& table) {
  add_map(table, "inverse root", {Function::power, -0.5F, 2, 1e-8F},
          with_nans(with(table.uniform(0, 30), 0, 0)));
  add_map(table, "square", {Function::power, 2, -0.5F, 1}, table.uniform(0, 3));

  const auto moved = [](Function function, float low = 0, float high = 0) {
    return op::Formula{function, 1, 1.5F, 0.25F, low, high};
  };
  const std::vector<FunctionCase> functions{
      {"tanh", moved(Function::tanh)},
      {"softplus", moved(Function::softplus)},
      {"sigmoid", moved(Function::sigmoid)},
      {"step", moved(Function::step)},
      {"silu", moved(Function::silu)},
      {"gelu", moved(Function::gelu), 2 * roundoff},
      {"gelu by tanh", moved(Function::gelu_tanh), 2 * roundoff},
      {"hard swish", moved(Function::hard_swish), 4 * roundoff},
      {"clamp", moved(Function::clamp, -3, 1)},
      {"hard sigmoid", {.function = Function::clamp, .scale = 1 / 6.0F, .shift = 3, .high = 6}},
      // Its slope follows from its result, to which the shift must not be added again.
      {"shifted relu6", {.function = Function::clamp, .shift = 2, .high = 6}},
      {"elu", moved(Function::elu, -0.7F)},
      {"exp", moved(Function::exp), 0, -3, 3},
      {"log", moved(Function::log), 4 * roundoff, 0, 5},
      {"abs", moved(Function::abs)},
  };
  for (const FunctionCase& which : functions) add_function(table, which);

  // Long enough for several blocks or threads.
  const TensorType wide = floats({5000});
  table.add({op::Map{{Function::tanh}},
             "",
             {input(wide, table.uniform(-3, 3))},
             {output(wide, function_tolerance())}});
  for (const TensorType& type : {wide, table.activations({20003}), table.activations({3})}) {
    const Operand x = input(type, with_nans(table.uniform(-3, 3)));
    const Operand y = output(type, function_tolerance(4 * roundoff));
    table.add({op::Map{{Function::gelu}}, "gelu, NaN", {x}, {y}});
    table.add({op::MapGrad{{Function::gelu}}, "gelu, NaN", {input(type, table.uniform()), x}, {y}});
  }
}

}  // namespace dpdemo::check
