#pragma once

#include "cli/hardware.h"
#include "links/cluster.h"

// The three ways in which choose_hardware comes by GPUs.
namespace dpdemo {

// Those that --card names, which need not be here.
Hardware listed_cards(const Settings& settings);
// This machine's.
Hardware present_cards(const Settings& settings, Machine& machine, Purpose purpose);
// One for each process of a cluster.
Hardware cluster_cards(const Settings& settings, Machine& machine, const Cluster& cluster);

}  // namespace dpdemo
