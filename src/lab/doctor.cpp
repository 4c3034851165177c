#include "lab/doctor.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "report/progress.h"
#include "runtime/cuda_module.h"
#include "runtime/host.h"

namespace dpdemo {
namespace {

// The two devices that `--gpus 2 --backend cpu` would use.
std::vector<DeviceOptions> two_cpu_devices(const Host& host) {
  std::vector<DeviceOptions> devices(2);
  size_t taken = 0;
  for (DeviceOptions& device : devices) {
    for (int i = 0; i < std::max(1, host.cores / 2); ++i)
      device.cores.push_back(host.cpus[taken++ % host.cpus.size()]);
  }
  return devices;
}

Inventory list_cpu_devices(const Host& host) {
  Inventory inventory;
  for (const DeviceOptions& device : two_cpu_devices(host)) {
    const size_t cores = device.cores.size();
    inventory.devices.push_back(
        {.index = static_cast<int>(inventory.devices.size()),
         .name = fmt::format("CPU ({} core{}, {})", cores, cores == 1 ? "" : "s", cpu_instruction_set()),
         .free_bytes = host.available_bytes / 2});
  }
  return inventory;
}

// Runs the checks, and prints each result as it comes.
class Doctor {
 public:
  Doctor(Inventory inventory, double seconds, std::FILE* out)
      : diagnosis_{std::move(inventory)}, seconds_(seconds), out_(out) {
    print(out_, to_text(describe(diagnosis_.inventory)));
  }

  const Diagnosis& diagnosis() const { return diagnosis_; }

  void check_cpu_link(const Host& host) {
    const std::vector<DeviceOptions> devices = two_cpu_devices(host);
    add("host link between two CPU devices",
        check_link([&](int rank) { return open_cpu_device(devices[rank]); }, seconds_));
  }

  // Returns whether any card could be checked.
  bool check_gpus() {
    const Inventory& inventory = diagnosis_.inventory;
    add("driver and libraries", inventory.problem.empty() ? Finding{Verdict::passed, "CUDA starts"}
                                                          : Finding{Verdict::failed, inventory.problem});
    std::vector<int> usable;
    for (const Inventory::Device& card : inventory.devices) {
      if (card.problem.empty()) {
        usable.push_back(card.index);
        check_card(card);
      } else {
        add(fmt::format("card {}", card.index), {Verdict::failed, card.problem});
      }
    }
    if (!usable.empty()) check_links(usable);
    return !usable.empty();
  }

 private:
  // Rank i opens cards[i].
  OpenDevice opener(std::vector<int> cards, DeviceOptions options) const {
    options.timeout_seconds = seconds_;
    return [cards = std::move(cards), options = std::move(options)](int rank) {
      DeviceOptions own = options;
      own.index = cards[rank];
      return load_cuda_backend().open(own);
    };
  }

  void check_card(const Inventory::Device& card) {
    for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
      const std::string name = fmt::format("operators in {} on card {}", name_of(precision), card.index);
      const bool tf32 = precision == Precision::tf32;
      if ((tf32 || precision == Precision::bf16) && card.compute_capability < 80) {
        add(name, {Verdict::skipped, "that precision needs compute capability 8.0"});
      } else {
        add(name, check_operators(opener({card.index}, {.allow_tf32 = tf32}), precision, seconds_));
      }
    }
  }

  void check_links(const std::vector<int>& cards) {
    add("shared memory", check_shared_memory("/dev/shm", static_cast<int>(cards.size())));
    if (cards.size() == 1) {
      add("NCCL", {Verdict::skipped, "it needs two cards"});
      add(fmt::format("host link between two ranks on card {}", cards[0]),
          check_link(opener({cards[0], cards[0]}, {.route = Route::host}), seconds_));
    }
    for (const int first : cards) {
      for (const int second : cards) {
        if (second <= first) continue;
        const std::string between = fmt::format(" between cards {} and {}", first, second);
        add("NCCL" + between, check_nccl_link(opener({first, second}, {}), seconds_));
        add("host link" + between, check_link(opener({first, second}, {.route = Route::host}), seconds_));
      }
    }
  }

  void add(std::string name, Finding finding) {
    if (diagnosis_.inventory.emulated) finding.bytes_per_second.reset();
    diagnosis_.checks.push_back({std::move(name), std::move(finding)});
    print(out_, check_text(diagnosis_.checks.back()));
  }

  Diagnosis diagnosis_;
  double seconds_;
  std::FILE* out_;
};

Inventory take_inventory(const DoctorRequest& request, const Host& host) {
  if (request.backend ? request.backend == Backend::cpu : !nvidia_card_present()) {
    if (!request.cards.empty())
      fail(Failure::input, "--devices: it picks GPUs, and the devices here are CPU cores. Leave it out.");
    Inventory inventory = list_cpu_devices(host);
    if (!request.backend)
      inventory.notes.emplace_back("No NVIDIA GPU was found, so the devices are CPU cores.");
    return inventory;
  }

  Inventory inventory = list_cards(request.cards, request.seconds);
  for (const int index : request.cards) {
    if (inventory.problem.empty() &&
        std::ranges::count(inventory.devices, index, &Inventory::Device::index) == 0)
      fail(Failure::input, "--devices: there is no card {}. Leave the flag out to list them.", index);
  }
  if (inventory.devices.empty()) inventory.notes.emplace_back("No GPU can be used.");
  if (inventory.emulated)
    inventory.notes.emplace_back("The GPUs are emulated on the CPU, so no times are reported.");
  return inventory;
}

}  // namespace

Diagnosis diagnose(const DoctorRequest& request, std::FILE* out) {
  const Host host = survey_host();
  Doctor doctor(take_inventory(request, host), request.seconds, out);
  // Where no card works, the advice is to train on the CPU, so that is checked instead.
  if (!doctor.diagnosis().inventory.cuda || !doctor.check_gpus()) doctor.check_cpu_link(host);
  return doctor.diagnosis();
}

}  // namespace dpdemo
