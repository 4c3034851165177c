#include "links/cluster_watch.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "runtime/deadline.h"
#include "runtime/ranks.h"

namespace dpdemo {
namespace {

constexpr std::chrono::milliseconds tick{10};

Notice notice_of(Notice::Kind kind, const Error& error) {
  Notice notice{.kind = kind, .failure = error.kind()};
  std::string_view(error.what()).copy(notice.text.data(), notice.text.size() - 1);
  return notice;
}

// By the end of a failed run MPI may be broken too, and that error would only hide the first.
void try_to(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {
    return;
  }
}

// Open MPI's ranks share files in /dev/shm, and leave it to mpirun to remove them.
void remove_shared_segments() {
  std::ifstream maps("/proc/self/maps");
  for (std::string word; maps >> word;) {
    std::error_code ignored;  // every rank of the machine tries
    if (word.starts_with("/dev/shm/vader_segment.") || word.starts_with("/dev/shm/sm_segment."))
      std::filesystem::remove(word, ignored);
  }
}

}  // namespace

ClusterWatch::ClusterWatch(Mpi& mpi, std::vector<std::string> names, double timeout_seconds, Teller tell)
    : rank_(mpi.rank()),
      timeout_(timeout_seconds),
      tell_(std::move(tell)),
      notices_(mpi),
      stalls_(std::move(names), timeout_seconds),
      vitals_(mpi.size()),
      thread_([this] { watch(); }) {}

void ClusterWatch::report(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (!error_) error_ = error;
}

std::optional<Error> ClusterWatch::first_error() {
  const std::lock_guard lock(mutex_);
  return error_;
}

void ClusterWatch::finish() {
  finished_ = !first_error();
  thread_.join();
}

void ClusterWatch::watch() {
  Deadline deadline(
      timeout_ + 10,
      fmt::format("device {}: MPI no longer answers, or the ranks cannot take leave of each other.", rank_));
  WatchClock clock;
  double since_sent = timeout_;
  bool leaving = false;
  while (true) {
    try {
      signals_.fail_if_urgent();
      if (getppid() != launcher_) fail(Failure::device, "the launcher of device {} has ended", rank_);
      read_notices();
      if (leaving && goodbyes_ + 1 == vitals_.size() && notices_.all_sent()) return;
      if (!leaving) {
        deadline.renew();
        ++own_pulse->beats;
        const bool had_finished = vitals_[rank_].finished;
        vitals_[rank_] = read_vitals(*own_pulse);
        vitals_[rank_].finished = finished_;

        const double seconds = clock.seconds_since_last_turn();
        stalls_.look(vitals_, seconds);
        since_sent += seconds;
        leaving = std::ranges::all_of(vitals_, &Vitals::finished);
        if (leaving || vitals_[rank_].finished != had_finished || since_sent > std::min(timeout_ / 10, 0.5)) {
          notices_.broadcast({leaving ? Notice::Kind::goodbye : Notice::Kind::vitals, vitals_[rank_]});
          since_sent = 0;
        }
      }
    } catch (...) {
      report(current_error());
    }
    if (const std::optional<Error> error = first_error()) end(*error);
    std::this_thread::sleep_for(tick);
  }
}

void ClusterWatch::read_notices() {
  for (int peer = 0; peer < std::ssize(vitals_); ++peer) {
    while (const std::optional<Notice> notice = notices_.take_from(peer)) {
      switch (notice->kind) {
        case Notice::Kind::goodbye: ++goodbyes_; [[fallthrough]];
        case Notice::Kind::vitals: vitals_[peer] = notice->vitals; break;
        case Notice::Kind::told: told_ = notice->failure; [[fallthrough]];
        case Notice::Kind::failed: report({notice->failure, notice->text.data()}); break;
      }
    }
  }
}

// mpirun kills every rank as soon as one exits with an error. So none exits until the user has been told.
void ClusterWatch::end(const Error& error) {
  const auto wait = [&](double seconds, const std::function<bool()>& done) {
    WatchClock clock;
    while (seconds > 0 && !done()) {
      std::this_thread::sleep_for(tick);
      try_to([&] { read_notices(); });
      seconds -= clock.seconds_since_last_turn();
    }
  };
  own_pulse->abandoned = true;
  if (getppid() != launcher_) remove_shared_segments();
  try_to([&] { notices_.broadcast(notice_of(Notice::Kind::failed, error)); });

  // Rank 0 tells. If it is stuck or out of reach, the next rank's turn comes, and so on.
  if (rank_ > 0) wait(2 + 0.1 * rank_, [&] { return told_.has_value(); });
  if (!told_) {
    tell_(error);
    told_ = error.kind();
    try_to([&] { notices_.broadcast(notice_of(Notice::Kind::told, error)); });
  }
  wait(0.2, [] { return false; });  // for the notices to leave
  wait(2, [] { return !own_pulse->must_abort; });
  static_cast<void>(std::fflush(nullptr));
  _exit(static_cast<int>(told_.value_or(error.kind())));
}

}  // namespace dpdemo
