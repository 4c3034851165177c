#pragma once

#include "check/cases.h"

namespace dpdemo::check {

// An operator's tensors, by name.
struct Tensors {
  const HostTensors& in;
  HostTensors& out;

  const HostTensor& operator[](op::In input) const { return in[input.index]; }
  HostTensor& operator[](op::Out output) const { return out[output.index]; }
};

// Every operator in fp64, as graph/ops/ words it, with no regard for speed and nothing rounded. It shares no
// code with the back ends but the hash.
// `out` brings the outputs' types, and holds zeros or, for outputs that are read too, their values.
HostTensors reference(const Op& op, const HostTensors& in, HostTensors out);

// The same, in a form that can be passed as a function.
inline HostTensors exactly(const Op& op, const HostTensors& in, const HostTensors& out) {
  return reference(op, in, out);
}

inline HostTensors reference(const Case& which) {
  return reference(which.op, initial_values(which.in), initial_values(which.out));
}

}  // namespace dpdemo::check
