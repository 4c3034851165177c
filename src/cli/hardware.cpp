#include "cli/hardware.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/gpu_hardware.h"
#include "core/error.h"
#include "core/units.h"
#include "estimate/cards.h"
#include "links/cluster.h"

namespace dpdemo {
namespace {

constexpr int most_ranks = 64;
// What a rank holds outside its arena: code, stacks and the link's queues.
constexpr int64_t cpu_process_bytes = 128 * MiB;

// The ranks of a machine divide its memory. They divide its cores too, unless mpirun or srun has bound each
// to cores of its own.
Hardware cpu_devices(const Settings& settings, Machine& machine, int64_t staging_bytes) {
  if (settings.device.route == Route::nvlink || settings.device.route == Route::pcie) {
    fail(Failure::input,
         "--link nvlink and pcie join GPUs, and these are CPU devices. Use --link host or auto.");
  }
  struct Pool {
    int ranks = 0;
    int taken = 0;
  };
  std::map<std::string, int> ranks_on;
  std::map<std::pair<std::string, std::vector<int>>, Pool> pools;  // of cores
  bool native_bf16 = true;
  const int count = settings.layout.devices();
  for (int rank = 0; rank < count; ++rank) {
    const DeviceSeat& seat = machine.seat(rank);
    ++ranks_on[seat.machine];
    ++pools[{seat.machine, seat.host.cpus}].ranks;
    native_bf16 = native_bf16 && seat.native_bf16;
  }

  Hardware hardware{.precision = settings.precision.value_or(native_bf16 ? Precision::bf16 : Precision::fp32),
                    .narrow_precisions = {Precision::bf16, Precision::fp16}};
  if (!settings.backend)
    hardware.notes.emplace_back("No NVIDIA GPU was found, so the devices are CPU cores.");
  if (hardware.precision == Precision::tf32)
    hardware.notes.emplace_back("A CPU has no tf32, and computes it as fp32.");

  for (int rank = 0; rank < count; ++rank) {
    const DeviceSeat& seat = machine.seat(rank);
    const Host& host = seat.host;
    Pool& pool = pools[{seat.machine, host.cpus}];
    const int64_t room = host.available_bytes / ranks_on[seat.machine] - cpu_process_bytes - staging_bytes;
    const int cores = settings.cores.empty() ? std::max(1, host.cores / pool.ranks) : settings.cores[rank];
    DeviceChoice device{
        fmt::format("CPU ({} core{}, {})", cores, cores == 1 ? "" : "s", seat.instruction_set),
        std::max<int64_t>(room, 1), "an equal share of the free RAM (measured), less what a process needs",
        static_cast<double>(cores), settings.device};
    for (int i = 0; i < cores; ++i)
      device.options.cores.push_back(host.cpus[pool.taken++ % host.cpus.size()]);
    if (Cluster::current() != nullptr) device.options.host_link = "MPI";
    hardware.devices.push_back(std::move(device));
    hardware.shared = hardware.shared || pool.taken > host.cores;
  }
  return hardware;
}

// --card and --memory lower a device's capacity. A study may also raise it.
void apply_caps(Hardware& hardware, const Settings& settings, Purpose purpose) {
  for (size_t rank = 0; rank < hardware.devices.size(); ++rank) {
    DeviceChoice& device = hardware.devices[rank];
    struct {
      int64_t bytes = INT64_MAX;
      std::string source;
    } cap;
    if (!settings.cards.empty()) {
      const CardSpec& card = settings.cards[rank];
      cap = {card.capacity_bytes(), fmt::format("the {}'s memory, less {} for the driver and libraries",
                                                card.name, format_bytes(card_allowance_bytes))};
    }
    if (!settings.memory.empty() && settings.memory[rank] < cap.bytes)
      cap = {settings.memory[rank], "set by --memory"};
    if (cap.source.empty()) continue;
    if (cap.bytes > device.capacity_bytes) {
      if (purpose == Purpose::run) continue;
      hardware.absent = "the cap is more than this machine has";
    }
    device.capacity_bytes = cap.bytes;
    device.capacity_source = cap.source;
  }
}

// `auto` never hides a GPU, on whichever machine it is.
bool uses_cuda(const Settings& settings, Machine& machine) {
  if (settings.backend) return settings.backend == Backend::cuda;
  for (int rank = 0; rank < settings.layout.devices(); ++rank) {
    if (machine.seat(rank).nvidia_card) return true;
  }
  return false;
}

// "node1 (devices 0, 1), node2 (devices 2, 3)"
std::string machines_text(const Cluster& cluster) {
  std::map<std::string, std::vector<int>> ranks_on;
  for (int rank = 0; rank < cluster.size(); ++rank) ranks_on[cluster.machines()[rank]].push_back(rank);
  std::string text;
  for (const auto& [name, ranks] : ranks_on) {
    text += fmt::format("{}{} (device{} {})", text.empty() ? "" : ", ", name, ranks.size() > 1 ? "s" : "",
                        fmt::join(ranks, ", "));
  }
  return text;
}

}  // namespace

Hardware choose_hardware(const Settings& settings, Machine& machine, Purpose purpose, int64_t staging_bytes) {
  const Cluster* cluster = Cluster::current();
  if (cluster != nullptr && cluster->size() != settings.layout.devices()) {
    fail(Failure::input,
         "--gpus is {0}, but {1} processes were started, and each is one device. Start {0}, or use --gpus "
         "{1}.",
         settings.layout.devices(), cluster->size());
  }

  Hardware hardware;
  if (purpose == Purpose::study && !settings.cards.empty() && settings.backend != Backend::cpu) {
    hardware = listed_cards(settings);
  } else if (settings.wiring.slot) {
    fail(Failure::input,
         "--link: a PCIe slot can only be chosen for an estimate, as in `dpdemo plan --card`. "
         "For a run, use auto, nvlink, pcie or host.");
  } else if (!uses_cuda(settings, machine)) {
    hardware = cpu_devices(settings, machine, staging_bytes);
  } else if (cluster != nullptr) {
    hardware = cluster_cards(settings, machine, *cluster);
  } else {
    hardware = present_cards(settings, machine, purpose);
  }
  if (hardware.emulated)
    hardware.notes.emplace_back("The GPUs are emulated on the CPU, so no times are reported.");
  if (cluster != nullptr && cluster->spans_machines())
    hardware.notes.push_back(fmt::format("The machines are {}.", machines_text(*cluster)));
  if (std::ssize(hardware.devices) > most_ranks) {
    hardware.absent = fmt::format("a run takes at most {} devices", most_ranks);
    if (purpose == Purpose::run)
      fail(Failure::input, "--gpus: {}. `dpdemo plan` takes more.", hardware.absent);
  }
  apply_caps(hardware, settings, purpose);
  for (DeviceChoice& device : hardware.devices)
    device.options.allow_tf32 = hardware.precision == Precision::tf32;
  return hardware;
}

}  // namespace dpdemo
