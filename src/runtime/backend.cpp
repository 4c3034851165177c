#include "runtime/backend.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "runtime/cuda_module.h"

namespace dpdemo {
namespace {

bool uses_nccl_on_a_shared_card(std::span<const DeviceOptions> devices) {
  return std::ranges::any_of(devices, [&](const DeviceOptions& device) {
    return device.route != Route::host &&
           std::ranges::count(devices, device.index, &DeviceOptions::index) > 1;
  });
}

// NCCL refuses two ranks on one card of one machine. So each rank claims to be a machine of its own, and they
// talk through loopback sockets. That is slow and NVIDIA does not support it, but it runs the real library.
void pose_as_separate_machine(int rank) {
  const auto set = [](const char* name, const std::string& value) {
    if (setenv(name, value.c_str(), /*overwrite=*/1) != 0) throw std::bad_alloc();
  };
  set("NCCL_HOSTID", fmt::format("dpdemo-rank-{}", rank));
  set("NCCL_NET", "Socket");
  set("NCCL_SOCKET_IFNAME", "=lo");
  set("NCCL_MNNVL_ENABLE", "0");  // NVLink between machines, which would see the same card twice
}

}  // namespace

std::unique_ptr<Device> open_device(DeviceOptions options, int rank,
                                    std::span<const DeviceOptions> siblings) {
  const bool cuda = options.kind == DeviceKind::cuda;
  if (cuda && uses_nccl_on_a_shared_card(siblings)) pose_as_separate_machine(rank);
  // A device cannot tell a peer that is slow from one that is stuck. The watch over all ranks can.
  options.timeout_seconds = std::numeric_limits<double>::infinity();
  return cuda ? load_cuda_backend().open(options) : open_cpu_device(options);
}

}  // namespace dpdemo
