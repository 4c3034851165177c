#pragma once

#include "links/world.h"

namespace dpdemo {

inline std::unique_ptr<Device> open_device(bool cuda, std::vector<DeviceOptions> devices, int rank) {
  if (cuda) devices[rank].kind = DeviceKind::cuda;
  return open_device(devices[rank], rank, world().forks_ranks() ? devices : std::vector<DeviceOptions>());
}

}  // namespace dpdemo
