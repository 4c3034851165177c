#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace dpdemo {

struct Evaluation {
  int64_t step = 0;
  int64_t correct = 0;
  int64_t images = 0;

  double accuracy() const { return static_cast<double>(correct) / static_cast<double>(images); }
};

// What a run's summary tells of its steps so far. Checkpoints carry it, so it covers the whole run.
struct History {
  int64_t skipped_steps = 0;
  float loss_scale = 1;
  float loss = 0;                             // known only to a last stage
  std::map<std::string, float> phase_losses;  // the latest of each named phase
  std::vector<Evaluation> evaluations;
};

}  // namespace dpdemo
