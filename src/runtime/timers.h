#pragma once

#include <map>
#include <memory>
#include <vector>

#include "plan/program.h"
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

// The timing events of one run of a program. The host's clock could not do their job, because the host only
// launches the work and is usually far ahead of it.
class Timers {
 public:
  // The whole run and the compute stream's waits are always timed. More events slow a step down a little.
  enum class Detail { waits, operators, instructions };

  Timers(Device& device, const Program& program, Detail detail);

  // Each of these calls `launch`, between two events if that part is timed.
  void around_run(const Task& launch) const { run_.around(Stream::compute, launch); }
  void around_wait(size_t index, int earlier, const Task& launch) const;
  void around_instruction(size_t index, const Task& launch) const;

  // Blocks until the run has finished. The others may be called after that.
  void wait() const { run_.end->wait(); }
  void add_waits(StreamTimes& times) const;
  void add_operators(std::vector<double>& seconds) const;  // by instruction
  void add_spans(std::vector<TimedSpan>& spans, int repeat, const Event& zero) const;

 private:
  struct Interval {
    explicit Interval(Device& device);
    void around(Stream stream, const Task& launch) const;
    double seconds() const { return end->seconds_since(*begin); }

    std::unique_ptr<Event> begin;
    std::unique_ptr<Event> end;
  };

  const Program& program_;
  Interval run_;
  std::map<std::pair<size_t, int>, Interval> waits_;  // by the instruction that waits, and the one awaited
  std::map<size_t, Interval> instructions_;
};

}  // namespace dpdemo
