#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "plan/plan.h"
#include "runtime/device.h"

namespace dpdemo {

// Where the compute stream's time went, in seconds.
struct StreamTimes {
  double compute = 0;
  double link = 0;   // waiting for the link stream
  double input = 0;  // waiting for the input stream
  // Parts of `compute`, if the executor times them: by program of the plan's step, then by instruction.
  std::vector<std::vector<double>> operators;
};

// One run of one instruction, in seconds from the start of its trace.
struct TimedSpan {
  int repeat = 0;       // index into DevicePlan::step
  int instruction = 0;  // into that program
  double start = 0;
  double end = 0;
};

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
  // A point where the compute stream may have to wait for another.
  struct Stall {
    Stream cause;
    std::unique_ptr<Event> begin;
    std::unique_ptr<Event> end;
  };

  struct TimedOperator {
    size_t instruction;
    std::unique_ptr<Event> begin;
    std::unique_ptr<Event> end;
  };

  // What one run of a program needs to itself.
  struct Turn {
    std::byte* page = nullptr;
    std::unique_ptr<Event> start;
    std::unique_ptr<Event> finish;
    std::vector<Stall> stalls;
    std::vector<TimedOperator> timed;
    Task launch;
  };

  struct Loaded {
    const Program* program = nullptr;
    size_t part = 0;                             // of the step, if its operators are timed
    std::vector<Task> operators;                 // by instruction
    std::vector<std::unique_ptr<Event>> events;  // by instruction, for those that others wait for
    std::vector<const Instruction*> transfers;
    std::array<Turn, 2> turns;
  };

  struct Pending {
    const Loaded* loaded;
    const Turn* turn;
    PortHandler collect;
    std::vector<std::unique_ptr<Event>> trace;  // two for each instruction, if the run is traced
  };

  void load(const Program& program);
  Turn make_turn(const Program& program, std::byte* page);
  void time_operators(size_t part);
  Operands operands_of(const Program& program, const Instruction& instruction) const;
  void enqueue(const Loaded& loaded, const Turn& turn, std::span<const std::unique_ptr<Event>> trace = {});
  void call_link(const Program& program, const Instruction& instruction);
  void collect_oldest();
  void add_times(const Loaded& loaded, const Turn& turn);
  void add_spans(const Pending& run);

  Device& device_;
  const DevicePlan& plan_;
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
