#pragma once

#include "report/figures.h"

// What `dpdemo plan` found.
namespace dpdemo {

struct LayerSummary {
  std::string name;
  int stage = 0;
  std::string output;
  int64_t parameters = 0;
  int64_t saved_bytes = 0;  // for one micro-batch
  double flops_per_image = 0;
  std::string before_pooling;  // the shape that goes into a pooling, if the layer ends with one
};

// Shares of a step's time, adding up to 1.
struct EstimatedSplit {
  double compute = 0;
  double link = 0;
  double bubble = 0;  // waiting for other stages, or for a slower device
};

struct SpeedEstimate {
  std::string link;
  double step_seconds = 0;
  double images_per_second = 0;
  Speedup speedup;
  int64_t steps = 0;
  EstimateError error;
  std::vector<EstimatedSplit> devices;

  double training_seconds() const { return step_seconds * static_cast<double>(steps); }
};

struct PlanResult {
  Overview overview;
  bool fits = false;
  std::string shortage;  // if not: the error that `train` would give
  std::vector<LayerSummary> layers;
  std::string programs;                   // the instructions, if they were asked for
  std::optional<SpeedEstimate> estimate;  // for cards that --card names
};

// `in_use` has each device's bytes, by instruction. They are shown where there is no timeline.
Document describe(const PlanResult& result, const MemoryCurve& memory = {}, const StepViews& step = {},
                  const std::vector<Curve>& in_use = {});
std::string plan_json(const PlanResult& result);

}  // namespace dpdemo
