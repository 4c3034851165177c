#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "plan/plan.h"
#include "runtime/device.h"
#include "runtime/timers.h"

namespace dpdemo {

// A trace ends with the run that reaches this many.
inline constexpr size_t most_traced_spans = 50'000;

// Runs one device's programs. The host stays ahead of the device: while one run computes, it fills in and
// launches the next. So there are two pages of host memory, which take turns.
class Executor {
 public:
  // Is handed the host's end of each of a program's transfers, in order.
  using PortHandler = std::function<void(Port, std::span<std::byte>)>;

  // Allocates the arena and prepares every operator. The lasting state is then all zeros.
  // `times_operators` puts two events around each, which slows a step down a little.
  Executor(Device& device, const DevicePlan& plan, bool times_operators = false);
  // All ranks call this together, before their first run.
  void connect(Link& host, const std::vector<Group>& groups);

  // Launches one of the plan's programs. `fill` is called now for its uploads; `collect` is called for its
  // downloads once it has finished, from a later run() or drain().
  void run(const Program& program, const PortHandler& fill, PortHandler collect = {});
  // Waits until the next run() will not have to.
  void make_room();
  void drain();

  // Blocking access to lasting state.
  void write(const View& view, std::span<const std::byte> bytes);
  void read(const View& view, std::span<std::byte> bytes);

  // Over the runs collected since the last call.
  StreamTimes take_times();

  // Between these two, the step's programs are launched an instruction at a time, with timing events around
  // each. The captured launches stay free of those. All ranks trace the same runs, from an idle device.
  void begin_trace();
  std::vector<TimedSpan> end_trace();

 private:
  // What one run of a program needs to itself.
  struct Turn {
    std::byte* page = nullptr;
    std::unique_ptr<Timers> timers;
    Task launch;
  };

  struct Loaded {
    const Program* program = nullptr;
    int repeat = -1;                             // its index in the plan's step, if it is part of that
    std::vector<Task> operators;                 // by instruction
    std::vector<std::unique_ptr<Event>> events;  // by instruction, for those that others wait for
    std::vector<const Instruction*> transfers;
    std::array<Turn, 2> turns;
  };

  // A run that has been launched, and not collected yet.
  struct Pending {
    const Loaded* loaded;
    const Turn* turn;
    PortHandler collect;
    std::unique_ptr<Timers> trace;  // takes the place of the turn's timers, if the run is traced
  };

  void load(const Program& program);
  Operands operands_of(const Program& program, const Instruction& instruction) const;
  void enqueue(const Loaded& loaded, std::byte* page, const Timers& timers);
  void call_link(const Program& program, const Instruction& instruction);
  void transfer(const Program& program, const Instruction& instruction, std::byte* page);
  void collect_oldest();

  Device& device_;
  const DevicePlan& plan_;
  bool times_operators_;
  std::byte* arena_;
  std::array<std::byte*, 2> pages_;
  std::map<const Program*, Loaded> loaded_;
  std::deque<Pending> pending_;
  int64_t runs_ = 0;
  StreamTimes times_;
  std::unique_ptr<Event> trace_start_;  // while there is a trace
  size_t traced_ = 0;                   // instructions launched for it
  std::vector<TimedSpan> spans_;
};

}  // namespace dpdemo
