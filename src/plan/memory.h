#pragma once

#include "plan/packing.h"
#include "plan/program.h"

namespace dpdemo {

// The moment at which the most bytes are in use.
struct Peak {
  int instruction = 0;
  BytesByUse live{};
};

// Lets each operator that can work in place do so, where its input is not needed again.
void work_in_place(Program& program);

// How many bytes are in use at each instruction.
std::vector<int64_t> live_bytes(const Program& program);
Peak find_peak(const Program& program);

// Gives every temporary buffer an offset, after the lasting ones. Buffers that are never alive together share
// bytes. The goal is for the whole arena.
void assign_offsets(Program& program, const PackingGoal& goal);

}  // namespace dpdemo
