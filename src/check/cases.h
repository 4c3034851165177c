#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "check/host_tensor.h"
#include "graph/ops.h"

// The table of operator cases. The tests run it on each back end against an fp64 reference, and
// `dpdemo doctor` runs it on a GPU against the CPU.
namespace dpdemo::check {

// The value at each index. It is a pure function, so a case is the same wherever it runs.
using Values = std::function<double(int64_t index)>;

// The error that fp32 arithmetic may leave in a result before it is rounded to the output's type.
// The default asks for the correctly rounded result. Each is a few times the largest error that the CPU and
// the emulated GPU make.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  double on_a_card = 0;  // more absolute error, for methods that only NVIDIA's real libraries may choose
};

struct Operand {
  std::optional<TensorType> type;  // none for an absent operand
  Values values;                   // for inputs, and for outputs that are read too
  Tolerance tolerance;             // for outputs
  std::optional<op::In> over;      // for an output in place: the input whose bytes it shares
};

struct Case {
  Op op;
  std::string note;  // what the operands' types do not show
  std::vector<Operand> in;
  std::vector<Operand> out;
  bool smooth = true;  // false where inputs lie on a kink, so that the operator has no derivative there

  Operand& operator[](op::Slot operand) { return operand.of(*this); }
  const Operand& operator[](op::Slot operand) const { return operand.of(*this); }
};

std::vector<Case> operator_cases(Precision precision);

// "bias_act (relu) bf16[7,10], none -> bf16[7,10] over input 0, u8[7,2]"
std::string to_string(const Case& which);

// What the operands hold before the operator runs: zeros for those with no values of their own.
HostTensors initial_values(const std::vector<Operand>& operands);

}  // namespace dpdemo::check
