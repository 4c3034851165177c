#pragma once

#include <string>

#include "backends/cuda/survey.h"

namespace dpdemo::cuda {

// How many pairs of ranks are joined in each way. The same on all ranks, so all choose the same route.
struct Wiring {
  int pairs = 0;
  int on_one_card = 0;
  int on_two_machines = 0;
  int with_nvlink = 0;
  int with_peer_access = 0;  // NVLink or not
  int hidden = 0;  // on one machine, but kept from each other's cards, as by Slurm's --gpus-per-task
};

// All ranks call this together.
Wiring find_wiring(Link& host, const CardFacts& card, const Nvml& nvml);

struct ChosenRoute {
  bool nccl = false;
  std::string description;
};

// Turns --link into a route. NCCL takes its orders from the environment and reads them once, so this sets
// them there, and must come before NCCL starts.
ChosenRoute choose_route(Route asked, const Wiring& wiring);

}  // namespace dpdemo::cuda
