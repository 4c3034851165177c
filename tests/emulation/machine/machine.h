#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string_view>

#include "tests/emulation/emulation.h"
#include "tests/emulation/machine/cards.h"
#include "tests/emulation/machine/handles.h"
#include "tests/emulation/machine/memory.h"
#include "tests/emulation/machine/scheduler.h"

namespace dpdemo::emulation {

struct Stream;

struct Gpu {
  const CardModel* model = nullptr;
  int64_t capacity = 0;
  int bus = 0;
  unsigned nvlinks = 0;
  int64_t nccl_bytes = 0;  // counted against the capacity, but never allocated
  bool has_context = false;
  std::shared_ptr<Stream> legacy_stream;
  std::set<const void*> loaded_kernels;
  std::set<int> peers;
};

// Picks the one call that is to fail.
class Saboteur {
 public:
  explicit Saboteur(const std::string& which);
  bool strikes(std::string_view name);
  bool has_struck() const { return !name_.empty() && countdown_ <= 0; }

 private:
  std::string name_;
  int64_t countdown_ = 0;
};

// All the state of one process's emulation. Use it only while holding machine_mutex().
struct Machine {
  explicit Machine(const Settings& chosen);

  Settings settings;
  std::vector<Gpu> gpus;
  Memory memory;
  Handles handles;
  Scheduler scheduler;
  Saboteur saboteur;
  bool failing = false;             // whether the saboteur has picked the call in progress
  cudaError_t fault = cudaSuccess;  // once a kernel has faulted, every call fails
  bool driver_started = false;
  bool forked_from_driver = false;
  bool host_function_running = false;
  int lanes = 0;
  int refusals = 0;
  int nvml_users = 0;
  std::string nccl_warning;  // the latest
};

struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  bool in_host_function = false;
};

std::mutex& machine_mutex();
Machine& machine();
ThreadState& this_thread();

// Refuses as the runtime does where it cannot start.
void require_driver();
Gpu& gpu(int device);
int64_t free_bytes(int device);
// The calling thread's device, which gets a context.
int current_device();

// Blocks, letting other threads in, until `done` returns true. Ends the process if that seems never to be.
void block_until(const std::function<bool()>& done, std::string_view what,
                 double patience_seconds = Settings().patience_seconds);
void wait_for(Ticket ticket);

}  // namespace dpdemo::emulation
