#pragma once

#include "tests/operators/reference_elements.h"

// The part of `reference` for graph/ops/rearranging.h.
namespace dpdemo::check {

// The places of the selected elements, in order.
inline std::vector<int64_t> selected(const op::Selection& selection) {
  std::vector<int64_t> places{selection.offset};
  for (const op::Run& loop : selection.runs) {
    std::vector<int64_t> finer;
    for (const int64_t place : places) {
      for (int64_t i = 0; i < loop.size; ++i) finer.push_back(place + i * loop.stride);
    }
    places = std::move(finer);
  }
  return places;
}

inline void run(const op::Gather& op, const Tensors& at) {
  const std::vector<int64_t> places = selected(op);
  for (int64_t i = 0; i < size(at[op.y]); ++i) at[op.y][i] = at[op.x].values.at(places.at(i));
}

inline void run(const op::Scatter& op, const Tensors& at) {
  const std::vector<int64_t> places = selected(op);
  if (at[op.base]) at[op.y].values = at[op.base].values;
  for (int64_t i = 0; i < size(at[op.x]); ++i) at[op.y].values.at(places.at(i)) += at[op.x][i];
}

inline void run(const op::Concat& op, const Tensors& at) {
  int64_t turns = 1;
  for (int axis = 0; axis < op.axis; ++axis) turns *= at[op.y].shape[axis];
  int64_t to = 0;
  for (int64_t turn = 0; turn < turns; ++turn) {
    for (const HostTensor& part : at.in) {
      const int64_t count = size(part) / turns;
      for (int64_t i = 0; i < count; ++i) at[op.y][to++] = part[turn * count + i];
    }
  }
}

}  // namespace dpdemo::check
