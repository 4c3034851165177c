#pragma once

#include "report/figures.h"

// What `dpdemo sweep` found.
namespace dpdemo {

struct SweepRun {
  std::string flags;
  int device = 0;
  std::string folder;
  int exit_code = 0;
  std::string error;  // empty if it finished
  std::optional<double> loss;
  std::optional<double> accuracy;
  std::optional<double> images_per_second;
  std::optional<double> seconds;  // from its start to its end; none under emulation
};

struct SweepResult {
  std::vector<std::string> devices;
  std::vector<SweepRun> runs;
  std::optional<double> seconds;
  std::string folder;

  const SweepRun* most_accurate() const;  // null if no run has an accuracy
};

// Takes a finished run's figures from its summary.json.
void read_summary(const std::string& json, SweepRun& run);

inline constexpr size_t most_drawn_runs = 12;  // one for each colour

// `losses` has a curve for each of the first runs.
Document describe(const SweepResult& result, const Overview& workload = {},
                  const std::vector<Curve>& losses = {});
std::string sweep_json(const SweepResult& result);

}  // namespace dpdemo
