#pragma once

#include "cli/setup.h"

namespace dpdemo {

// In a cluster every process reads the flags, the config file and the data for itself. All call this
// together, and it fails unless they have come to the same run. Outside a cluster it does nothing.
void require_agreement(const Setup& setup, const Plan& plan);

}  // namespace dpdemo
