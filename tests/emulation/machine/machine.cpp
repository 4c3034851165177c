#include "tests/emulation/machine/machine.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace dpdemo::emulation {
namespace {

using namespace std::chrono_literals;

// Never destroyed: static destructors may still call CUDA, and the background thread still runs.
struct Process {
  std::mutex mutex;
  std::unique_ptr<Machine> machine;
  bool has_thread = false;
  Process* parent = nullptr;  // what a fork left behind, with its mutex perhaps locked for ever
};

Process*& process() {
  static Process* current = [] {
    pthread_atfork(nullptr, nullptr, [] { process() = new Process{.parent = process()}; });
    return new Process;
  }();
  return current;
}

void run_in_background() {
  for (bool busy = false;;) {
    std::this_thread::sleep_for(busy ? 1ms : 50ms);
    const std::lock_guard lock(machine_mutex());
    busy = machine().scheduler.advance_unasked();
  }
}

struct sigaction earlier_fault_handler;

// Says what a segmentation fault means, then lets it happen again under the earlier handler.
void explain_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const Machine* current = process()->machine.get();
  if (const Allocation* allocation = current != nullptr ? current->memory.find(info->si_addr) : nullptr) {
    const std::string_view message =
        allocation->holds({info->si_addr, 1})
            ? "emulation: device memory was touched by the host or another device\n"
            : "emulation: an access ran outside its allocation\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  }
  sigaction(SIGSEGV, &earlier_fault_handler, nullptr);
}

void watch_for_faults() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action = {};
    action.sa_sigaction = explain_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier_fault_handler);
  });
}

}  // namespace

Saboteur::Saboteur(const std::string& which) {
  if (which.empty()) return;
  const size_t colon = which.find(':');
  name_ = which.substr(0, colon);
  countdown_ = colon == std::string::npos ? 1 : std::strtoll(which.c_str() + colon + 1, nullptr, 10);
  insist(!name_.empty() && countdown_ > 0, "the call to fail is written as in cudaMalloc:2, not '{}'", which);
}

bool Saboteur::strikes(std::string_view name) {
  return (name == name_ || (name_ == "*" && name != "kernel" && name != "wire")) && --countdown_ == 0;
}

Machine::Machine(const Settings& chosen)
    : settings(chosen), scheduler(memory, chosen.seed), saboteur(chosen.fail) {
  for (int slot = 0; slot < std::ssize(settings.gpus); ++slot) {
    if (settings.confined_to.value_or(slot) != slot) continue;
    const CardModel& model = card_model(settings.gpus[slot]);
    gpus.push_back({.model = &model,
                    .capacity = settings.memory > 0 ? settings.memory : model.large_figure("totalGlobalMem"),
                    .bus = 0x0a + 0x10 * slot,
                    .nvlinks = model.nvlinks > 0 && settings.nvlinks > 0 ? settings.nvlinks : model.nvlinks});
  }
  if (settings.fastest_first) std::ranges::stable_sort(gpus, std::greater(), &Gpu::model);
}

std::mutex& machine_mutex() { return process()->mutex; }

Machine& machine() {
  Process& here = *process();
  if (!here.machine) {
    here.machine = std::make_unique<Machine>(settings_from_environment());
    for (const Process* above = here.parent; above != nullptr; above = above->parent) {
      if (above->machine && above->machine->driver_started) here.machine->forked_from_driver = true;
    }
  }
  return *here.machine;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void require_driver() {
  Machine& here = machine();
  if (here.gpus.empty()) throw Refusal{cudaErrorInsufficientDriver, true, ""};
  require(!here.forked_from_driver, cudaErrorInitializationError,
          "this process was forked from one that had already started CUDA");
  if (std::exchange(here.driver_started, true)) return;
  watch_for_faults();
  if (!std::exchange(process()->has_thread, true)) std::thread(run_in_background).detach();
}

Gpu& gpu(int device) {
  require(device >= 0 && device < std::ssize(machine().gpus), cudaErrorInvalidDevice, "there is no device {}",
          device);
  return machine().gpus[device];
}

int64_t free_bytes(int device) {
  return gpu(device).capacity - gpu(device).nccl_bytes - machine().memory.used(device);
}

int current_device() {
  require_driver();
  gpu(this_thread().device).has_context = true;
  return this_thread().device;
}

void block_until(const std::function<bool()>& done, std::string_view what, double patience_seconds) {
  int64_t ticks = -1;
  Clock::time_point last_progress;
  while (!done()) {
    const int64_t ticks_now = machine().scheduler.ticks();
    if (std::exchange(ticks, ticks_now) != ticks_now) last_progress = Clock::now();
    const std::chrono::duration<double> stalled = Clock::now() - last_progress;
    insist(stalled.count() < patience_seconds, "deadlock: the host is stuck waiting for {}", what);
    machine_mutex().unlock();
    std::this_thread::sleep_for(100us);
    machine_mutex().lock();
  }
}

void wait_for(Ticket ticket) {
  block_until([ticket] { return machine().scheduler.advance(ticket); }, "a stream",
              machine().settings.patience_seconds);
}

void reset(const Settings& settings) {
  const std::lock_guard lock(machine_mutex());
  process()->machine = std::make_unique<Machine>(settings);
  this_thread() = {};
}

void fail_call(const std::string& which) {
  const std::lock_guard lock(machine_mutex());
  machine().saboteur = Saboteur(which);
}

bool failure_injected() {
  const std::lock_guard lock(machine_mutex());
  return machine().saboteur.has_struck();
}

std::vector<std::string> leaks() {
  const std::lock_guard lock(machine_mutex());
  std::vector<std::string> lines = machine().memory.describe();
  for (std::string& line : machine().handles.describe()) lines.push_back(std::move(line));
  if (machine().nvml_users > 0) lines.emplace_back("NVML initialisation");
  return lines;
}

int refusals() {
  const std::lock_guard lock(machine_mutex());
  return machine().refusals;
}

}  // namespace dpdemo::emulation

void dpdemo_emulated() {}
