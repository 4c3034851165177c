#pragma once

#include "plan/plan.h"

namespace dpdemo {

// Lets operators work in place where their input is not needed again, and finds the device's peak. No tensor
// has an offset yet, so the bytes are a lower bound.
void count_memory(DevicePlan& device, const Plan& plan, const BackendNeeds& backend);

// Gives every temporary buffer an offset, after the lasting ones. Buffers that are never alive together share
// bytes. It tries for 3% above the peak, and stops sooner if the device fits in `capacity`.
void pack_arena(DevicePlan& device, int64_t capacity);

// Packs just enough to tell whether the plan fits.
void pack_to_fit(Plan& plan, const std::vector<int64_t>& capacities);

// How many bytes are in use at each instruction.
std::vector<int64_t> live_bytes(const Program& program);

}  // namespace dpdemo
