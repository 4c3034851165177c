#pragma once

#include "backends/cpu/convolution.h"
#include "backends/cpu/streams.h"
#include "runtime/device.h"

namespace dpdemo::cpu {

// Settles how an operator will run on the calling thread's team, and checks that its scratch fits.
Work prepare_operator(const Op& op, const Operands& operands);

Work prepare_convolution(const Convolution& conv, const Operands& operands);
Work prepare_matmul(const op::MatMul& op, const Operands& operands);
Work prepare_batched_matmul(const op::BatchedMatMul& op, const Operands& operands);

}  // namespace dpdemo::cpu
