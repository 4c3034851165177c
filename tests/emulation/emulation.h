#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What a test can ask of the emulated machine that is linked into it. See tests/emulation/README.md.
namespace dpdemo::emulation {

enum class Wiring { nvlink, pcie, none };
enum class Throttle { none, heat, power };

struct Settings {
  std::vector<std::string> gpus = {"rtx3090", "rtx3090"};  // an empty list means no driver
  int64_t memory = 0;                                      // bytes on each card; 0 is the real card's
  uint64_t seed = 0;
  Wiring link = Wiring::nvlink;
  Throttle throttle = Throttle::none;
  std::string fail;               // "cudaMalloc:2", "*:17" or "kernel:3"
  double patience_seconds = 120;  // a wait for a stream that sees no progress for this long is a deadlock
  int nccl_version = 0;           // as ncclGetVersion gives it; 0 is the header's
  int nvlinks = 0;                // of each card that has any; 0 is the real card's
  // If set, the process may open only this one of `gpus`, as under Slurm's --gpus-per-task=1.
  std::optional<int> confined_to;
  bool fastest_first = false;  // CUDA's own order of the cards, unless CUDA_DEVICE_ORDER is PCI_BUS_ID
};

// The defaults, changed by the DPDEMO_EMULATED_* variables.
Settings settings_from_environment();

// Throws the machine away, with all its memory, handles and queued work, and starts another.
void reset(const Settings& settings = settings_from_environment());

// Like Settings::fail, counting from now.
void fail_call(const std::string& which);
// Whether the chosen call has been reached. A sweep over "*:N" ends when it has not.
bool failure_injected();

// One line for each allocation and handle that has not been released.
std::vector<std::string> leaks();
// How many calls have been refused for breaking a rule, also if the caller ignored the status.
int refusals();

}  // namespace dpdemo::emulation

// Present wherever the emulation is linked. A program that finds it must not report times.
extern "C" __attribute__((visibility("default"))) void dpdemo_emulated();
