#pragma once

#include <nlohmann/json.hpp>

#include "runtime/cuda_module.h"

// A survey of the cards, as it goes from one process to another.
namespace dpdemo {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Card, name, compute_capability, total_bytes, free_bytes, problem, bus_id,
                                   nvlinks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CardPair, first, second, nvlink, peer_access, description)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CudaMachine, problem, versions, cards, pairs, emulated)

}  // namespace dpdemo
