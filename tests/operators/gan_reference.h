#pragma once

#include "check/cases.h"

// The part of `reference` for graph/gan_ops.h. It shares no code with the back ends but the hash.
namespace dpdemo::check {

void run(const op::MultiplyAdd& op, const HostTensors& in, HostTensors& out);
void run(const op::SumProducts& op, const HostTensors& in, HostTensors& out);
void run(const op::Map& op, const HostTensors& in, HostTensors& out);
void run(const op::Random& op, const HostTensors& in, HostTensors& out);
void run(const op::Resample& op, const HostTensors& in, HostTensors& out);
void run(const op::DrawAugmentation& op, const HostTensors& in, HostTensors& out);
void run(const op::Warp& op, const HostTensors& in, HostTensors& out);
void run(const op::WarpGrad& op, const HostTensors& in, HostTensors& out);
void run(const op::AdaptProbability& op, const HostTensors& in, HostTensors& out);

}  // namespace dpdemo::check
