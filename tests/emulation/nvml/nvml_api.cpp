// Some toolkits lack nvml.h, so the few types and numbers that are needed are repeated here.

#include <unistd.h>

#include "tests/emulation/machine/call.h"

namespace dpdemo::emulation::nvml {

enum Status {
  success = 0,
  uninitialized = 1,
  invalid_argument = 2,
  not_supported = 3,
  not_found = 6,
  insufficient_size = 7,
  driver_not_loaded = 9,
  unknown = 999,
};

struct ProcessInfo {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

using Device = void*;

namespace {

constexpr int p2p_nvlink = 2, p2p_kinds = 5;
constexpr int p2p_ok = 0, p2p_not_supported = 5;
constexpr int remote_gpu = 0, remote_switch = 2;
constexpr unsigned most_nvlinks = 36;
constexpr unsigned long long idle = 0x1, software_power_cap = 0x4, software_thermal_slowdown = 0x20;

template <class Body>
Status nvml_call(const char* name, const Body& body) {
  return api_call(name, unknown, [&] {
    require(machine().nvml_users > 0, uninitialized, "NVML is not initialized");
    return body();
  });
}

// NVML's handles are never released, so they are just the device's number plus one.
int number_of(Device device) {
  const auto number = reinterpret_cast<intptr_t>(device) - 1;
  require(number >= 0 && number < std::ssize(machine().gpus), invalid_argument, "{} is not a device", device);
  return static_cast<int>(number);
}

const CardModel& model_of(Device device) { return *gpu(number_of(device)).model; }

unsigned nvlinks_of(Device device) { return gpu(number_of(device)).nvlinks; }

bool has_nvlink(Device device) {
  return nvlinks_of(device) > 0 && machine().settings.link == Wiring::nvlink && machine().gpus.size() > 1;
}

// A bridge has at most four links. Cards with more are wired to switches.
bool leads_to_switch(Device device) { return nvlinks_of(device) > 4; }

bool is_active(Device device, unsigned link) { return has_nvlink(device) && link < nvlinks_of(device); }

Status pcie_lanes(const char* name, Device device, unsigned* lanes) {
  return nvml_call(name, [&] {
    number_of(device);
    result(lanes) = 16;
  });
}

Status throttle_reasons(const char* name, Device device, unsigned long long* reasons) {
  return nvml_call(name, [&] {
    number_of(device);
    result(reasons) = idle;  // a reason that is no throttling, which a caller must tell from the others
    if (machine().settings.throttle == Throttle::heat) *reasons = software_thermal_slowdown;
    if (machine().settings.throttle == Throttle::power) *reasons = software_power_cap;
  });
}

}  // namespace

// Visible, because programs look these up by name.
#pragma GCC visibility push(default)
extern "C" {

Status nvmlInit_v2() {
  return api_call(__func__, unknown, [] {
    if (machine().gpus.empty()) return driver_not_loaded;
    ++machine().nvml_users;
    return success;
  });
}

Status nvmlShutdown() {
  return nvml_call(__func__, [] { --machine().nvml_users; });
}

const char* nvmlErrorString(Status status) {
  switch (status) {
    case success: return "Success";
    case uninitialized: return "Uninitialized";
    case invalid_argument: return "Invalid Argument";
    case not_supported: return "Not Supported";
    case not_found: return "Not Found";
    case insufficient_size: return "Insufficient Size";
    case driver_not_loaded: return "Driver Not Loaded";
    default: return "Unknown Error";
  }
}

Status nvmlSystemGetDriverVersion(char* text, unsigned length) {
  return nvml_call(__func__, [&] {
    constexpr std::string_view version = "580.00";
    require(text != nullptr && length > version.size(), insufficient_size, "the buffer is too short");
    text[version.copy(text, version.size())] = '\0';
  });
}

Status nvmlDeviceGetHandleByPciBusId_v2(const char* id, Device* device) {
  return nvml_call(__func__, [&] {
    const size_t colon = id != nullptr ? std::string_view(id).find(':') : std::string_view::npos;
    require(colon != std::string_view::npos, invalid_argument,
            "the bus id is not domain:bus:device.function");
    for (int number = 0; number < std::ssize(machine().gpus); ++number) {
      if (gpu(number).bus != std::strtol(id + colon + 1, nullptr, 16)) continue;
      result(device) = reinterpret_cast<Device>(intptr_t{number} + 1);
      return success;
    }
    return not_found;
  });
}

// Another program is always listed first, so a caller has to look for its own process.
Status nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned* count, ProcessInfo* processes) {
  return nvml_call(__func__, [&] {
    const int number = number_of(device);
    const unsigned needed = gpu(number).has_context ? 2 : 1;
    if (std::exchange(result(count), needed) < needed) return insufficient_size;
    result(processes) = {0x7fffffff, 123 << 20, ~0U, ~0U};
    const auto used = static_cast<unsigned long long>(machine().memory.used(number));
    if (needed == 2) processes[1] = {static_cast<unsigned>(getpid()), used, ~0U, ~0U};
    return success;
  });
}

Status nvmlDeviceGetMaxPcieLinkGeneration(Device device, unsigned* generation) {
  return nvml_call(__func__, [&] { result(generation) = model_of(device).pcie_generation; });
}

Status nvmlDeviceGetMaxPcieLinkWidth(Device device, unsigned* lanes) {
  return pcie_lanes(__func__, device, lanes);
}
Status nvmlDeviceGetCurrPcieLinkWidth(Device device, unsigned* lanes) {
  return pcie_lanes(__func__, device, lanes);
}

Status nvmlDeviceGetNvLinkState(Device device, unsigned link, int* active) {
  return nvml_call(__func__, [&] {
    if (link >= most_nvlinks) return invalid_argument;
    if (link >= nvlinks_of(device)) return not_supported;
    result(active) = has_nvlink(device) ? 1 : 0;
    return success;
  });
}

Status nvmlDeviceGetNvLinkRemoteDeviceType(Device device, unsigned link, int* type) {
  return nvml_call(__func__, [&] {
    if (!is_active(device, link)) return not_supported;
    result(type) = leads_to_switch(device) ? remote_switch : remote_gpu;
    return success;
  });
}

// A bridged card's links are dealt out among the other cards. A switch is on a bus that no card has.
Status nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, unsigned link, PciInfo* remote) {
  return nvml_call(__func__, [&] {
    if (!is_active(device, link)) return not_supported;
    const auto cards = static_cast<int>(machine().gpus.size());
    const int peer = (number_of(device) + 1 + static_cast<int>(link) % (cards - 1)) % cards;
    result(remote) = {.bus = leads_to_switch(device) ? 0xffU : static_cast<unsigned>(gpu(peer).bus)};
    fmt::format_to(remote->legacy_bus_id, "0000:{:02X}:00.0", remote->bus);
    fmt::format_to(remote->bus_id, "00000000:{:02X}:00.0", remote->bus);
    return success;
  });
}

Status nvmlDeviceGetP2PStatus(Device first, Device second, int kind, int* status) {
  return nvml_call(__func__, [&] {
    require(kind >= 0 && kind < p2p_kinds, invalid_argument, "there is no capability {}", kind);
    const bool joined = number_of(first) != number_of(second) && machine().settings.link != Wiring::none;
    const bool works = joined && (kind != p2p_nvlink || (has_nvlink(first) && has_nvlink(second)));
    result(status) = works ? p2p_ok : p2p_not_supported;
  });
}

Status nvmlDeviceGetCurrentClocksThrottleReasons(Device device, unsigned long long* reasons) {
  return throttle_reasons(__func__, device, reasons);
}

Status nvmlDeviceGetCurrentClocksEventReasons(Device device, unsigned long long* reasons) {
  return throttle_reasons(__func__, device, reasons);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace dpdemo::emulation::nvml
