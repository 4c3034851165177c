#include "train/trainer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/ranks.h"
#include "train/evaluation.h"
#include "train/snapshot.h"
#include "train/weights.h"

namespace dpdemo {
namespace {

// The first steps touch fresh memory and fill caches, so they are not timed.
int64_t warm_up_steps(const Job& job) {
  return std::min<int64_t>(job.time_limit > 0 ? 1 : 3, (job.steps - job.steps_done) / 2);
}

// Steps differ where some phases are not part of each. This many in a row have them in the right proportion.
int64_t cycle_length(const Plan& plan) { return std::ranges::max(plan.phases, {}, &Phase::every).every; }

template <class T>
void store(std::span<std::byte> bytes, const T& value) {
  std::memcpy(bytes.data(), &value, sizeof value);
}

template <class T>
void fetch(std::span<const std::byte> bytes, T& value) {
  std::memcpy(&value, bytes.data(), sizeof value);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Trainer::Trainer(const Job& job, Device& device, Link& host, Pauses::Board* board)
    : job_(job),
      plan_(job.plan.devices[host.rank()]),
      device_(device),
      host_(host),
      executor_(device, plan_, job.times_operators),
      feed_(job, plan_, job.steps_done),
      pauses_(job, host, board),
      divergence_(job) {}

RankResult Trainer::run() {
  start();
  int64_t step = job_.steps_done;
  const int64_t warm = step + warm_up_steps(job_);
  const int64_t traced = job_.traces ? std::max(warm, step + 1) : 0;
  if (step == job_.steps && evaluates_after(step)) evaluate(step);  // only the summary was missing

  while (step < job_.steps && !result_.stopped && !has_timed_enough(step)) {
    if (step >= warm && !timing_) start_clock(step);
    ++step;
    step == traced ? trace_step(step) : launch_step(step);
    executor_.make_room();  // the next launch would wait here anyway, and a signal may come meanwhile
    if (pauses_.due_after(step) || evaluates_after(step)) pause(step);
  }
  stop_clock(step);
  observer_.reset();

  result_.steps_done = step;
  result_.stopped = result_.stopped || stop_requested();
  result_.usage = device_.usage();
  barrier();  // no one closes their end of a link that another may still be using
  return result_;
}

void Trainer::start() {
  if (job_.steps_done > 0) {
    restore_snapshot(job_, executor_, host_);
    if (leads()) static_cast<History&>(result_) = job_.checkpoint->history;
  } else {
    load_weights(executor_, plan_.state, job_.init, job_.seed);
    const StepState state{.loss_scale = job_.loss_scale};
    for (const LearnerState& learner : plan_.state.learners)
      executor_.write(learner.step_state, std::as_bytes(std::span(&state, 1)));
  }

  executor_.connect(host_, job_.plan.groups);
  result_.route = device_.route();
  if (job_.observer) accept_stop_requests();
  if (job_.observer && leads()) {
    observer_ = job_.observer();
    observer_->started(result_.route);
  }
  executor_.run(plan_.prime, [&](Port /*port*/, std::span<std::byte> inbox) { feed_.fill(inbox); });
}

void Trainer::launch_step(int64_t step) {
  const std::vector<Phase>& phases = job_.plan.phases;
  const double rate = learning_rate(job_.schedule, job_.rate, step - 1, job_.steps);
  int last_phase = static_cast<int>(phases.size()) - 1;
  while (!phases[last_phase].due(step - 1)) --last_phase;

  for (const Repeat& repeat : plan_.step) {
    const Phase& phase = phases[repeat.phase];
    if (!phase.due(step - 1)) continue;
    const auto fill = [&](Port port, std::span<std::byte> bytes) {
      if (port == Port::samples) return feed_.fill(bytes);
      store(bytes, static_cast<float>(rate * job_.plan.learners[phase.learner].rate_factor));
    };
    // The state comes last.
    const auto collect = [this, step, last_phase, index = repeat.phase](Port port,
                                                                        std::span<std::byte> bytes) {
      if (port == Port::loss) return fetch(bytes, phase_loss_);
      if (port == Port::gauge) return fetch(bytes, record_.gauge.emplace());
      StepState state;
      fetch(bytes, state);
      record_.step = step;
      finish_update(index, state);
      if (index == last_phase) finish_step(std::exchange(record_, {}));
    };
    for (int64_t time = 0; time < repeat.times; ++time) executor_.run(repeat.program, fill, collect);
  }
}

// The ranks set off together, so their times have the same zero, even on different machines.
void Trainer::trace_step(int64_t step) {
  executor_.drain();
  barrier();
  executor_.begin_trace();
  launch_step(step);
  result_.trace = executor_.end_trace();
  result_.traced_step = step;
}

void Trainer::finish_update(int phase, const StepState& state) {
  const Phase& own = job_.plan.phases[phase];
  const float loss = phase_loss_ / static_cast<float>(own.every);  // a lazy penalty counts that many times
  if (phase == 0) {
    record_.loss = loss;
    record_.state = state;
  }
  record_.skipped = record_.skipped || state.overflow != 0;
  record_.losses.resize(job_.plan.phases.size());
  record_.losses[phase] = loss;
  if (!own.name.empty()) result_.phase_losses[own.name] = loss;
  if (leads()) divergence_.note(own.learner, loss, state);
}

void Trainer::finish_step(const StepRecord& record) {
  if (observer_) observer_->stepped(record);
  result_.skipped_steps += record.skipped ? 1 : 0;
  result_.loss = record.loss;
  result_.loss_scale = record.state.loss_scale;
  divergence_.fail_if_hopeless(record.step);

  // A card shows that it is throttled only while it is.
  if (seconds_since(usage_read_) > 2) {
    result_.usage = device_.usage();
    usage_read_ = Clock::now();
  }
}

// All that needs idle devices happens here, off the clock.
void Trainer::pause(int64_t step) {
  stop_clock(step);
  if (evaluates_after(step)) evaluate(step);
  const Pauses::Decision decision = pauses_.decide(step, divergence_.healthy());
  result_.stopped = decision.stop;
  if (!decision.save) return;
  if (observer_) observer_->saving();
  save_snapshot(job_, executor_, host_, step, result_);
  pauses_.saved();
}

// After the last step, and after each one that completes an epoch, unless epochs are very short.
bool Trainer::evaluates_after(int64_t step) const {
  if (plan_.evaluate.instructions.empty()) return false;
  if (job_.sample_every > 0) return step == job_.steps || step % job_.sample_every == 0;
  const int64_t batch = job_.plan.graph.workload.batch;
  const int64_t period = std::max(job_.data.train->size(), 100 * batch);
  return step == job_.steps || step * batch / period > (step - 1) * batch / period;
}

void Trainer::evaluate(int64_t step) {
  if (job_.sample_every > 0) {
    const Picture grid = sample_grid(job_, executor_, host_);
    if (observer_) observer_->sampled(step, grid);
    return;
  }
  std::erase_if(result_.evaluations, [&](const Evaluation& earlier) { return earlier.step == step; });
  Evaluation& evaluation = result_.evaluations.emplace_back(test_accuracy(job_, executor_, host_));
  evaluation.step = step;
  if (observer_) observer_->evaluated(evaluation);
}

// The clock runs between two moments at which the device is idle, so it counts whole steps exactly.
void Trainer::start_clock(int64_t step) {
  executor_.drain();
  executor_.take_times();
  barrier();
  timing_ = true;
  clock_start_ = Clock::now();
  clock_start_step_ = step;
}

void Trainer::stop_clock(int64_t step) {
  executor_.drain();
  if (!std::exchange(timing_, false)) return;
  const double seconds = seconds_since(clock_start_);
  const StreamTimes times = executor_.take_times();
  result_.timed_steps += step - clock_start_step_;
  result_.seconds += seconds;
  result_.times.compute += times.compute;
  result_.times.link += times.link;
  result_.times.operators = times.operators;  // a job that times them never pauses
  result_.times.input += std::max(0.0, seconds - times.compute - times.link);
}

bool Trainer::has_timed_enough(int64_t step) const {
  return job_.time_limit > 0 && timing_ && (step - clock_start_step_) % cycle_length(job_.plan) == 0 &&
         seconds_since(clock_start_) > job_.time_limit;
}

// Only while the device is idle: its link stream may be using the same host link.
void Trainer::barrier() {
  std::vector<std::byte> tokens(host_.size());
  host_.all_gather(tokens.data(), 1, host_.everyone());
}

}  // namespace dpdemo
