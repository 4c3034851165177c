#pragma once

#include "lab/hardware.h"
#include "lab/machine.h"

// The three ways in which choose_hardware comes by GPUs.
namespace dpdemo {

// Those that --card names, which need not be here.
Hardware listed_cards(const RunConfig& config, const std::vector<CardSpec>& cards);
// One of the `ranks` that use such a card.
DeviceChoice listed_card(const RunConfig& config, const CardSpec& card, int64_t ranks);
// This machine's.
Hardware present_cards(const RunConfig& config, Machine& machine, Purpose purpose);
// One for each process of a cluster.
Hardware cluster_cards(const RunConfig& config, Machine& machine);

}  // namespace dpdemo
