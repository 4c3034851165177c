#include "estimate/replay.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/error.h"

namespace dpdemo {
namespace {

using Kind = Collective::Kind;
using Due = std::vector<bool>;                    // by phase: whether a step has it
using Prices = std::vector<std::vector<double>>;  // seconds, by repeat and instruction

// A program that repeats has found its rhythm by its second run. The others are taken to be like that one.
constexpr int64_t runs_played = 2;

// Everyone who has to be there, the caller included.
Group members_of(const Collective& call, int rank) {
  if (call.kind != Kind::send && call.kind != Kind::receive) return call.group;
  return {std::min(rank, call.group[0]), std::max(rank, call.group[0])};
}

Prices price(const DevicePlan& device, int rank, const System& system) {
  Prices prices;
  for (const Repeat& repeat : device.step) {
    std::vector<double>& seconds = prices.emplace_back();
    for (const Instruction& instruction : repeat.program.instructions) {
      const auto* call = std::get_if<Collective>(&instruction.action);
      seconds.push_back(call == nullptr
                            ? seconds_for(instruction, system.devices[rank])
                            : seconds_for(call->kind, static_cast<double>(payload(instruction).bytes()),
                                          members_of(*call, rank), system));
    }
  }
  return prices;
}

// One device on its way through a step.
class Player {
 public:
  Player(const DevicePlan& plan, const Prices& prices, double stretch, bool free_links)
      : plan_(plan), prices_(prices), stretch_(stretch), free_links_(free_links) {}

  void begin_step(const Due& due, std::vector<EstimatedSpan>* timeline) {
    due_ = &due;
    timeline_ = timeline;
    compute_seconds_ = 0;
    open_program(0);
  }

  // Null at the end of the step.
  const Instruction* next() const {
    return repeat_ < std::ssize(plan_.step) ? &plan_.step[repeat_].program.instructions[ends_.size()]
                                            : nullptr;
  }

  // When the next instruction's stream is free, and its events have come.
  double ready() const {
    double time = clocks_[static_cast<size_t>(next()->stream)];
    for (const int earlier : next()->after) time = std::max(time, ends_[earlier]);
    return time;
  }

  void run(double start) {
    const Stream stream = next()->stream;
    const int index = static_cast<int>(ends_.size());
    double seconds = prices_[repeat_][index];
    if (stream == Stream::compute) {
      run_compute_seconds_ += seconds;
      seconds *= stretch_;
    } else if (free_links_) {
      seconds = 0;
    }
    ends_.push_back(clocks_[static_cast<size_t>(stream)] = start + seconds);
    if (timeline_ != nullptr) timeline_->push_back({repeat_, index, start, start + seconds});
    if (ends_.size() == prices_[repeat_].size()) finish_run();
  }

  // Takes the compute stream's cores away for a while.
  void interrupt(double seconds) {
    if (!free_links_) clocks_[static_cast<size_t>(Stream::compute)] += seconds;
  }

  double now() const { return clocks_[static_cast<size_t>(Stream::compute)]; }
  double compute_seconds() const { return compute_seconds_; }

 private:
  void open_program(int first) {
    repeat_ = first;
    while (repeat_ < std::ssize(plan_.step) && !(*due_)[plan_.step[repeat_].phase]) ++repeat_;
    runs_ = 0;
  }

  // A program's last instruction has waited for all its streams.
  void finish_run() {
    const int64_t times = plan_.step[repeat_].times;
    const auto skipped = static_cast<double>(++runs_ == runs_played ? times - runs_ : 0);
    clocks_.fill(now() + skipped * (now() - run_start_));
    compute_seconds_ += (1 + skipped) * run_compute_seconds_;
    run_compute_seconds_ = 0;
    run_start_ = now();
    ends_.clear();
    if (runs_ == std::min(times, runs_played)) open_program(repeat_ + 1);
  }

  const DevicePlan& plan_;
  const Prices& prices_;
  double stretch_;
  bool free_links_;
  const Due* due_ = nullptr;
  std::vector<EstimatedSpan>* timeline_ = nullptr;

  std::array<double, stream_count> clocks_{};
  int repeat_ = 0;
  int64_t runs_ = 0;          // of that program, so far
  std::vector<double> ends_;  // of this run's instructions, so far
  double run_start_ = 0;
  double run_compute_seconds_ = 0;
  double compute_seconds_ = 0;
};

// Runs a device's next instruction, unless it is a collective that another member has not reached.
bool advance(std::vector<Player>& players, int rank, const System& system) {
  const Instruction* own = players[rank].next();
  if (own == nullptr) return false;
  const auto* call = std::get_if<Collective>(&own->action);
  if (call == nullptr) {
    players[rank].run(players[rank].ready());
    return true;
  }

  const Group members = members_of(*call, rank);
  if (rank != members[0]) return false;  // the first member does it for all
  double start = 0;
  for (const int member : members) {
    const Instruction* theirs = players[member].next();
    const auto* their_call = theirs != nullptr ? std::get_if<Collective>(&theirs->action) : nullptr;
    if (their_call == nullptr || members_of(*their_call, member) != members) return false;
    start = std::max(start, players[member].ready());
  }
  const double ways = call->group.size() > 1 ? 2 : 1;  // in a ring, everyone both sends and receives
  const double bytes = ways * bytes_on_the_wire(call->kind, static_cast<double>(payload(*own).bytes()),
                                                static_cast<int>(members.size()));
  for (const int member : members) {
    players[member].run(start);
    players[member].interrupt(bytes / system.devices[member].own_copy_bytes);
  }
  return true;
}

// Returns the time at which the last device is done.
double finish_step(std::vector<Player>& players, const System& system) {
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < std::ssize(players); ++rank) {
      while (advance(players, rank, system)) moved = true;
    }
  }
  double end = 0;
  for (const Player& player : players) {
    expect(player.next() == nullptr, "a verified plan plays to its end");
    end = std::max(end, player.now());
  }
  return end;
}

// Each combination of phases that occurs, and its share of the steps.
std::map<Due, double> kinds_of_step(const std::vector<Phase>& phases) {
  int cycle = 1;
  for (const Phase& phase : phases) cycle = std::lcm(cycle, phase.every);
  std::map<Due, double> kinds;
  for (int step = 0; step < cycle; ++step) {
    Due due;
    for (const Phase& phase : phases) due.push_back(phase.due(step));
    kinds[due] += 1.0 / cycle;
  }
  return kinds;
}

// Fills in all but the time that devices wait.
Estimate play(const Plan& plan, const System& system, const std::vector<Prices>& prices, bool free_links) {
  const size_t count = plan.devices.size();
  const double stretch = 1 + system.pace_loss * std::log2(static_cast<double>(count));
  Estimate result;
  result.devices.resize(count);
  for (const auto& [due, share] : kinds_of_step(plan.phases)) {
    std::vector<Player> players;
    players.reserve(count);
    for (size_t rank = 0; rank < count; ++rank)
      players.emplace_back(plan.devices[rank], prices[rank], stretch, free_links);
    const bool recorded = !free_links && std::ranges::count(due, false) == 0;
    for (size_t rank = 0; rank < count; ++rank)
      players[rank].begin_step(due, recorded ? &result.devices[rank].timeline : nullptr);
    const double first_end = finish_step(players, system);

    // A device that finishes early starts the next step early, so it is the second step that is timed.
    for (Player& player : players) player.begin_step(due, nullptr);
    result.step_seconds += share * (finish_step(players, system) - first_end);
    for (size_t rank = 0; rank < count; ++rank)
      result.devices[rank].compute_seconds += share * players[rank].compute_seconds();
  }
  return result;
}

}  // namespace

Estimate estimate(const Plan& plan, const System& system) {
  expect(system.devices.size() == plan.devices.size() && !plan.phases.empty(),
         "an estimate has a device for each rank, and a step to play");
  std::vector<Prices> prices;
  prices.reserve(plan.devices.size());
  for (int rank = 0; rank < std::ssize(plan.devices); ++rank)
    prices.push_back(price(plan.devices[rank], rank, system));

  Estimate result = play(plan, system, prices, /*free_links=*/false);
  const double with_free_links = play(plan, system, prices, /*free_links=*/true).step_seconds;
  result.images_per_second = static_cast<double>(plan.graph.workload.batch) / result.step_seconds;
  for (DeviceEstimate& device : result.devices) {
    device.link_seconds = std::max(0.0, result.step_seconds - with_free_links);
    device.bubble_seconds = std::max(0.0, result.step_seconds - device.link_seconds - device.compute_seconds);
  }
  return result;
}

}  // namespace dpdemo
