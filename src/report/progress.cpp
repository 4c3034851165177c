#include "report/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "core/disk.h"
#include "core/error.h"
#include "core/units.h"

namespace dpdemo {
namespace {

// Open MPI hands every rank a terminal, wherever its own output goes.
bool is_terminal(std::FILE* out) {
  return isatty(fileno(out)) != 0 && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr;
}

}  // namespace

void print(std::FILE* out, const std::string& text) {
  if (std::fputs(text.c_str(), out) == EOF || std::fflush(out) != 0) {
    fail(Failure::input, "cannot write the output: {}", disk_trouble(errno));
  }
}

Progress::Progress(std::FILE* out, int64_t steps, int64_t batch, bool timed)
    : out_(out), steps_(steps), batch_(batch), timed_(timed), terminal_(is_terminal(out)) {}

void Progress::update(int64_t step, double loss) {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  if (first_step_ == 0) {
    first_step_ = step;
    first_step_at_ = now;
  }
  const bool new_tenth = 10 * step / steps_ > 10 * (step - 1) / steps_;
  if (!new_tenth && now - shown_ < (terminal_ ? 100ms : 30s)) return;
  shown_ = now;

  const std::string line = fmt::format("{}/{}  loss {:.4f}{}", step, steps_, loss, pace(step, now));
  if (!terminal_) return print(out_, fmt::format("step {}\n", line));
  constexpr int width = 16;
  bar_open_ = step < steps_;
  print(out_, fmt::format("\r[{:<{}}] {}\x1b[K{}", std::string(width * step / steps_, '#'), width, line,
                          bar_open_ ? "" : "\n"));
}

void Progress::note(const std::string& line) {
  print(out_, fmt::format("{}{}\n", bar_open_ ? "\n" : "", line));
  bar_open_ = false;
}

std::string Progress::pace(int64_t step, Clock::time_point now) const {
  if (!timed_ || step == first_step_) return "";
  const double seconds_per_step =
      std::chrono::duration<double>(now - first_step_at_).count() / static_cast<double>(step - first_step_);
  const double rate = static_cast<double>(batch_) / seconds_per_step;
  std::string speed = fmt::format("  {:.{}f} images/s", rate, rate < 100 ? 1 : 0);
  if (step == steps_) return speed;
  return fmt::format("{}  {} left", speed,
                     format_duration(seconds_per_step * static_cast<double>(steps_ - step)));
}

}  // namespace dpdemo
