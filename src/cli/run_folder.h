#pragma once

#include <filesystem>
#include <fstream>

#include "cli/setup.h"

namespace dpdemo {

// Makes the folder that --out names, or a new one under runs/. It never takes one that holds another run.
std::filesystem::path claim_run_folder(const Setup& setup);

// Writes a config.toml that repeats the run.
void write_run_config(const Setup& setup, const std::filesystem::path& folder);

// metrics.csv: a row for each step.
class MetricsFile {
 public:
  MetricsFile(const std::filesystem::path& folder, const Plan& plan);
  void add(const StepRecord& record);

 private:
  void append(const std::string& row);

  std::filesystem::path path_;
  std::ofstream file_;
  std::vector<size_t> more_phases_;  // whose losses have columns of their own
};

// Writes samples/step-N.png, and the same as samples.png.
void write_sample_grid(const std::filesystem::path& folder, int64_t step, const Picture& grid);

}  // namespace dpdemo
