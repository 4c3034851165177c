#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "check/cases.h"

namespace dpdemo::check {

// Runs one operator, given its inputs and its outputs' types: on a device, or by the reference.
using Evaluate = std::function<HostTensors(const Op& op, const HostTensors& in, const HostTensors& out)>;

// What the check saw of one forward operator.
struct GradientFindings {
  // The largest difference between a gradient and a slope, as a fraction of the gradient's typical size. A
  // NaN counts as infinite.
  double error = 0;
  std::string worst_case;
  std::vector<op::Slot> needed;  // the operands that its gradient's nodes read
};

// The error that a back end's fp32 may leave. Batch norm is the least accurate, where the mean is 1000
// deviations from 0.
inline double gradient_tolerance(std::string_view name) { return name == "batch_norm" ? 6e-5 : 2e-5; }

// Makes each fp32 case of the table that has a derivative into a graph, and has graph/gradient.cpp
// differentiate it. Runs those nodes through `evaluate`, and compares the gradients with central differences
// of the fp64 reference. `only` narrows it to the operator of that name.
std::map<std::string_view, GradientFindings> check_gradients(const Evaluate& evaluate,
                                                             std::string_view only = {});

}  // namespace dpdemo::check
