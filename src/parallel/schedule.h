#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/cost.h"

namespace dpdemo {

// One stage's forward or backward pass over one micro-batch.
struct Pass {
  int stage = 0;
  int micro_batch = 0;
  bool backward = false;

  bool operator==(const Pass&) const = default;
};

// For each stage, its passes in order.
using Orders = std::vector<std::vector<Pass>>;

struct Schedule {
  enum class Kind {
    naive,        // one micro-batch at a time, so one stage works while the others wait
    gpipe,        // all forward passes, then all backward: busy, but holds every micro-batch's activations
    alternating,  // 1F1B: as busy, and stage k of K holds at most K - k micro-batches
    custom,
  };
  Kind kind = Kind::alternating;
  std::string name = "1f1b";
  Orders custom;

  int micro_batches() const { return static_cast<int>(custom.at(0).size() / 2); }  // of a custom one
};

// Reads a user's schedule: a line for each stage, such as "F0 F1 B0 B1". Mistakes, deadlocks included, fail
// with Failure::input.
Schedule parse_schedule(std::string_view text, const std::string& name);

Orders stage_orders(const Schedule& schedule, int stages, int micro_batches);

// The most micro-batches whose activations a stage holds at once.
int most_in_flight(const std::vector<Pass>& order);

// Plays the orders through, each pass starting as soon as its stage is free and its input is there, and
// lists all stages' passes by the time they end. `name` is for the error if they deadlock.
std::vector<Pass> play(const Orders& orders, const std::vector<PassTimes>& times, const std::string& name);

}  // namespace dpdemo
