#pragma once

#include "runtime/device.h"

// The loops of int8 inference. See graph/ops/int8.h.
namespace dpdemo::cpu {

void run(const op::Quantize& op, const Operands& operands);
void run(const op::QuantizedConv& op, const Operands& operands);
void max_pool_bytes(const op::MaxPool& op, const Operands& operands);

// The least workspace for a QuantizedConv. With more, it works on more pixels at a time, and with more
// threads.
int64_t least_scratch_bytes(const op::QuantizedConv& op, const Operands& operands);

// A matrix of bytes, whose rows come in pieces of int8_block::inputs.
struct ByteRows {
  const uint8_t* data;
  int64_t row_stride;
  int64_t piece_stride;
};

inline constexpr int int8_rows_at_once = 6;

// sums[rows, 16] = (x - 128) times a row of `pieces` blocks of weights. `rows` is rounded up to a multiple of
// int8_rows_at_once, and there must be room for that.
void multiply_bytes(ByteRows x, const int8_t* weights, int64_t rows, int64_t pieces, int32_t* sums);

}  // namespace dpdemo::cpu
