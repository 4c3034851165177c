#include "train/pauses.h"

#include <algorithm>

namespace dpdemo {
namespace {

static_assert(Pauses::Board::is_always_lock_free, "a lock would be one process's own");

// mpirun gives its ranks one second between SIGTERM and SIGKILL, and the checkpoint needs most of that.
constexpr std::chrono::duration<double> cluster_interval{0.25};

struct Wish {
  bool save = false;
  bool stop = false;
  int64_t next_pause = 0;
};

}  // namespace

Pauses::Pauses(const Job& job, Link& host, Board* board)
    : job_(job), host_(host), board_(board), last_pause_(job.steps_done), next_pause_(job.steps_done + 1) {}

bool Pauses::due_after(int64_t step, bool stop) {
  if (step == job_.steps) return true;
  if (job_.folder.empty()) return false;
  const bool asked = board_ != nullptr ? on_the_board(step, stop || time_to_save()) : step == next_pause_;
  return asked || scheduled_save(step);
}

// In one atomic change, a rank either finds a pause here or claims the next step. So no pause is ever put
// before a step that some rank has begun.
bool Pauses::on_the_board(int64_t step, bool wanted) {
  const auto here = static_cast<int32_t>(step);
  Marks seen = board_->load();
  Marks marks;
  do {
    marks = seen;
    if (wanted && marks.pause_after < here) marks.pause_after = std::max(marks.launched, here);
    if (marks.pause_after != here) marks.launched = std::max(marks.launched, here + 1);
  } while (!board_->compare_exchange_weak(seen, marks));
  return marks.pause_after == here;
}

Pauses::Decision Pauses::decide(int64_t step, bool healthy, bool stop) {
  if (job_.folder.empty()) return {};
  const double steps_per_interval =
      static_cast<double>(step - last_pause_) * (cluster_interval / (Clock::now() - paused_at_));
  const std::vector<Wish> wishes = host_.collect(
      Wish{.save = healthy && (scheduled_save(step) || time_to_save()),
           .stop = stop,
           .next_pause = step + static_cast<int64_t>(std::clamp(steps_per_interval, 1.0, 1e6))});

  const Wish& lead = wishes[lead_rank(job_.plan)];
  next_pause_ = lead.next_pause;
  last_pause_ = step;
  paused_at_ = Clock::now();
  const bool stopping = std::ranges::any_of(wishes, &Wish::stop);
  return {.save = lead.save || stopping || step == job_.steps, .stop = stopping};
}

bool Pauses::scheduled_save(int64_t step) const {
  return job_.checkpoint_every > 0 && step % job_.checkpoint_every == 0;
}

// The lead's clock speaks for all.
bool Pauses::time_to_save() const {
  return host_.rank() == lead_rank(job_.plan) && job_.checkpoint_seconds > 0 &&
         Clock::now() - saved_at_ >= std::chrono::duration<double>(job_.checkpoint_seconds);
}

}  // namespace dpdemo
