#include "backends/cuda/nvml.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

namespace dpdemo::cuda {
namespace {

// The few parts of NVIDIA's nvml.h that we use; many toolkits lack that header. A function's version suffix
// fixes the layout of its structures.
constexpr int success = 0;
constexpr unsigned most_nvlinks = 36;
constexpr int link_is_active = 1;
constexpr int remote_is_switch = 2;
constexpr uint64_t unknown_memory = UINT64_MAX;
constexpr uint64_t power_reasons = 0x04 | 0x80;  // the software cap, the hardware brake
constexpr uint64_t heat_reasons = 0x20 | 0x40;   // slowed by software, by hardware

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

struct ProcessInfo {
  unsigned pid;
  uint64_t used_bytes;
  unsigned gpu_instance, compute_instance;
};

// "domain:bus:device.function" in hexadecimal. CUDA and NVML pad the fields differently.
bool is_at(const PciInfo& info, const std::string& bus_id) {
  const char* field = bus_id.c_str();
  for (const unsigned expected : {info.domain, info.bus, info.device}) {
    char* end = nullptr;
    if (std::strtoul(field, &end, 16) != expected || *end == '\0') return false;
    field = end + 1;
  }
  return true;
}

}  // namespace

template <class... Arguments>
bool Nvml::call(const char* function, Arguments... arguments) const {
  void* address = dlsym(library_ != nullptr ? library_ : RTLD_DEFAULT, function);
  return address != nullptr && reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) == success;
}

Nvml::Nvml() {
  if (dlsym(RTLD_DEFAULT, "nvmlInit_v2") == nullptr) library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  started_ = call("nvmlInit_v2");
}

// NVML counts its users, so this does not disturb NCCL's use of it.
Nvml::~Nvml() {
  if (started_) call("nvmlShutdown");
  if (library_ != nullptr) dlclose(library_);
}

void* Nvml::find(const std::string& card) const {
  void* device = nullptr;
  return started_ && call("nvmlDeviceGetHandleByPciBusId_v2", card.c_str(), &device) ? device : nullptr;
}

std::string Nvml::driver_version() const {
  std::array<char, 80> version{};
  const bool known = started_ && call("nvmlSystemGetDriverVersion", version.data(), unsigned{version.size()});
  return known ? version.data() : "";
}

Nvml::Links Nvml::links_of(const std::string& card, const std::string& peer) const {
  Links links;
  void* device = find(card);
  for (unsigned link = 0; device != nullptr && link < most_nvlinks; ++link) {
    int state = 0;
    if (!call("nvmlDeviceGetNvLinkState", device, link, &state) || state != link_is_active) continue;
    ++links.active;
    int kind = 0;
    PciInfo remote{};
    if (call("nvmlDeviceGetNvLinkRemoteDeviceType", device, link, &kind) && kind == remote_is_switch) {
      ++links.to_switches;
    } else if (call("nvmlDeviceGetNvLinkRemotePciInfo_v2", device, link, &remote) && is_at(remote, peer)) {
      ++links.to_peer;
    }
  }
  return links;
}

int Nvml::nvlinks(const std::string& card) const { return links_of(card, "").active; }

int Nvml::nvlinks_between(const std::string& first, const std::string& second) const {
  const Links from_first = links_of(first, second);
  return from_first.to_peer + std::min(from_first.to_switches, links_of(second, first).to_switches);
}

Nvml::Pcie Nvml::pcie(const std::string& card) const {
  Pcie link;
  void* device = find(card);
  const bool known = device != nullptr &&
                     call("nvmlDeviceGetMaxPcieLinkGeneration", device, &link.generation) &&
                     call("nvmlDeviceGetMaxPcieLinkWidth", device, &link.lanes);
  return known ? link : Pcie{};
}

std::optional<int64_t> Nvml::process_bytes(const std::string& card) const {
  std::vector<ProcessInfo> processes(256);
  auto count = static_cast<unsigned>(processes.size());
  void* device = find(card);
  if (device == nullptr ||
      !call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data())) {
    return std::nullopt;
  }
  processes.resize(count);
  for (const ProcessInfo& process : processes) {
    if (process.pid == static_cast<unsigned>(getpid()) && process.used_bytes != unknown_memory) {
      return static_cast<int64_t>(process.used_bytes);
    }
  }
  return std::nullopt;
}

Nvml::Throttling Nvml::throttling(const std::string& card) const {
  uint64_t reasons = 0;
  void* device = find(card);
  // Older drivers have only the second name.
  const bool known =
      device != nullptr && (call("nvmlDeviceGetCurrentClocksEventReasons", device, &reasons) ||
                            call("nvmlDeviceGetCurrentClocksThrottleReasons", device, &reasons));
  return {known && (reasons & heat_reasons) != 0, known && (reasons & power_reasons) != 0};
}

}  // namespace dpdemo::cuda
