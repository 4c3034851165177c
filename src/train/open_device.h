#pragma once

#include <memory>
#include <vector>

#include "runtime/backend.h"

namespace dpdemo {

// Opens a rank's device, from within that rank. `devices` are those of all ranks.
std::unique_ptr<Device> open_device(bool cuda, const std::vector<DeviceOptions>& devices, int rank);

}  // namespace dpdemo
