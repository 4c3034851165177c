#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

namespace dpdemo {

// Writes text and flushes it, so that it is in order with other processes' output.
void print(std::FILE* out, const std::string& text);

// On a terminal, a bar that redraws itself. Anywhere else, a plain line now and then.
class Progress {
 public:
  // With `timed` false it shows no speed and no time left.
  Progress(std::FILE* out, int64_t steps, int64_t batch, bool timed);

  void update(int64_t step, double loss);
  // Prints a line of its own, below the bar.
  void note(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;

  std::string pace(int64_t step, Clock::time_point now) const;

  std::FILE* out_;
  int64_t steps_;
  int64_t batch_;
  bool timed_;
  bool terminal_;
  bool bar_open_ = false;
  int64_t first_step_ = 0;  // not 1 in a resumed run
  Clock::time_point first_step_at_;
  Clock::time_point shown_;
};

}  // namespace dpdemo
