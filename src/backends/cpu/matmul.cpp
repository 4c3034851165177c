#include <algorithm>
#include <exception>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/loops/loops.h"
#include "backends/cpu/onednn.h"
#include "backends/cpu/operators.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/team.h"
#include "core/units.h"

namespace dpdemo::cpu {
namespace {

using onednn::Product;

int64_t width_of(const Array& matrix) { return matrix.elements() / matrix.shape[0]; }

Product product_of(const op::MatMul& op, const Array& a, const Array& b) {
  return {.op = op,
          .rows = op.transpose_a ? width_of(a) : a.shape[0],
          .columns = op.transpose_b ? b.shape[0] : width_of(b),
          .depth = op.transpose_a ? a.shape[0] : width_of(a)};
}

// The room for one block each of a, b and c in fp32.
int64_t staging_bytes(const Product& block) {
  const auto room = [](int64_t floats) { return Scratch::room_for(floats * size_of(DType::f32)); };
  return room(block.rows * block.depth) + room(block.depth * block.columns) +
         room(block.rows * block.columns);
}

// Halves the longest side until the blocks fit both the workspace and the cache, or are too small to be of
// use.
Product fit_block(Product block, int64_t workspace_bytes) {
  constexpr int64_t shortest_side = 16;
  const int64_t budget = std::min(workspace_bytes, 2 * MiB * team_size());
  while (staging_bytes(block) > budget) {
    int64_t* longest = &block.rows;
    if (block.columns > *longest) longest = &block.columns;
    if (block.depth > *longest) longest = &block.depth;
    if (*longest <= shortest_side) break;
    *longest = divide_up(*longest, 2);
  }
  return block;
}

struct Extent {
  int64_t first;
  int64_t count;
};

Extent extent_from(int64_t first, int64_t step, int64_t total) {
  return {first, std::min(step, total - first)};
}

// Widens a block of a matrix of `height` by `width`, after its transpose. A transposed one stays transposed.
void widen(Values matrix, bool transposed, int64_t height, int64_t width, Extent rows, Extent columns,
           float* block) {
  if (transposed) std::swap(rows, columns);
  const int64_t stride = transposed ? height : width;
  convert_rows(matrix.from(rows.first * stride + columns.first), stride, values_of(block), columns.count,
               rows.count, columns.count);
}

struct Matrices {
  Values a, b, c;
};

// A product of 16-bit matrices in fp32, block by block. Each block of c is summed in fp32 and rounded once.
void multiply_staged(const Product& whole, const Product& block, const Matrices& matrices,
                     std::span<std::byte> workspace) {
  Scratch scratch(workspace);
  auto* a = scratch.take<float>(block.rows * block.depth);
  auto* b = scratch.take<float>(block.depth * block.columns);
  auto* c = scratch.take<float>(block.rows * block.columns);
  for (int64_t i = 0; i < whole.rows; i += block.rows) {
    const Extent rows = extent_from(i, block.rows, whole.rows);
    for (int64_t j = 0; j < whole.columns; j += block.columns) {
      const Extent columns = extent_from(j, block.columns, whole.columns);
      for (int64_t k = 0; k < whole.depth; k += block.depth) {
        const Extent depth = extent_from(k, block.depth, whole.depth);
        widen(matrices.a, whole.op.transpose_a, whole.rows, whole.depth, rows, depth, a);
        widen(matrices.b, whole.op.transpose_b, whole.depth, whole.columns, depth, columns, b);
        onednn::multiply({whole.op, rows.count, columns.count, depth.count, whole.scale}, a, b, c, k > 0);
      }
      convert_rows(values_of(c), columns.count, matrices.c.from(i * whole.columns + j), whole.columns,
                   rows.count, columns.count);
    }
  }
}

// Product number `index` of those that lie one after another in the operands.
void multiply_one(const Product& whole, const Product& block, const Operands& operands, int64_t index,
                  std::span<std::byte> workspace) {
  const Matrices own{values_of(operands[op::MatMul::a]).from(index * whole.rows * whole.depth),
                     values_of(operands[op::MatMul::b]).from(index * whole.depth * whole.columns),
                     values_of(operands[op::MatMul::c]).from(index * whole.rows * whole.columns)};
  if (own.a.dtype != DType::f32) return multiply_staged(whole, block, own, workspace);
  const auto floats = [](Values values) { return reinterpret_cast<float*>(values.data); };
  onednn::multiply(whole, floats(own.a), floats(own.b), floats(own.c), false);
}

// With enough products, each thread takes whole ones, and oneDNN then starts no others. Otherwise the team
// shares each.
Work prepare_products(std::string_view name, const Product& whole, int64_t count, const Operands& operands) {
  const auto available = static_cast<int64_t>(operands.workspace.size());
  int parts = count >= team_size() ? useful_parts(count, whole.rows * whole.columns) : 1;
  const Product block = fit_block(whole, available / parts);
  const int64_t room = operands[op::MatMul::a].dtype == DType::f32 ? 0 : staging_bytes(block);
  require_workspace(name, operands, room);
  if (parts * room > available) parts = 1;
  return [=] {
    std::vector<std::exception_ptr> errors(parts);  // none may leave a team's thread
    for_each_part(parts, count, [&](int part, int64_t begin, int64_t end) {
      try {
        for (int64_t index = begin; index < end; ++index)
          multiply_one(whole, block, operands, index, operands.workspace.subspan(part * room, room));
      } catch (...) {
        errors[part] = std::current_exception();
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  };
}

}  // namespace

Work prepare_matmul(const op::MatMul& op, const Operands& operands) {
  const Array& a = operands[op.a];
  const Array& b = operands[op.b];
  const Array& c = operands[op.c];
  const Product whole = product_of(op, a, b);
  const auto available = static_cast<int64_t>(operands.workspace.size());

  if (a.dtype == DType::bf16 && cpu_has_native_bf16()) {
    const auto native = onednn::make_bf16_product(whole);
    if (native && native->scratchpad_bytes() <= available) {
      return [=, scratchpad = operands.workspace.data()] { native->run(a.data, b.data, c.data, scratchpad); };
    }
  }
  return prepare_products(op.name, whole, 1, operands);
}

Work prepare_batched_matmul(const op::BatchedMatMul& op, const Operands& operands) {
  static_assert(op::BatchedMatMul::a == op::MatMul::a && op::BatchedMatMul::b == op::MatMul::b);
  const Shape& c = operands[op.c].shape;
  const int64_t depth = operands[op.a].shape[op.transpose_a ? 1 : 2];
  return prepare_products(op.name, {{op.transpose_a, op.transpose_b}, c[1], c[2], depth, op.scale}, c[0],
                          operands);
}

}  // namespace dpdemo::cpu
