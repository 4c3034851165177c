#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// What the commands found, as plain values. text.h and json.h turn them into output.
#include "report/profile.h"

namespace dpdemo {

struct NamedBytes {
  std::string name;
  int64_t bytes = 0;
};

struct DeviceSummary {
  std::string name;
  int64_t capacity_bytes = 0;
  std::string capacity_source;
  int64_t planned_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t live_bytes = 0;  // the most that are in use at once: the arena without the packing's gaps
  std::vector<NamedBytes> bytes;
  std::string peak_at;

  int stage = 0;
  std::string first_layer;
  std::string last_layer;
  int64_t images = 0;  // in each step
  int64_t micro_batch = 0;
  int64_t micro_batches = 0;
};

// What is to run, and where.
struct Overview {
  std::string backend;
  bool emulated = false;
  bool shared = false;  // some devices share cores or a card
  std::string mode;
  std::string model;
  std::string precision;
  int64_t parameters = 0;
  int64_t frozen_parameters = 0;
  int64_t generator_parameters = 0;  // both 0 for a classifier
  int64_t discriminator_parameters = 0;
  int64_t batch = 0;

  std::string data;
  std::string image_shape;  // "28x28x1"
  int64_t training_images = 0;
  std::vector<std::string> classes;

  int stages = 1;
  std::string schedule;
  double ideal_idle_share = 0;  // of a pipeline whose stages are perfectly even
  std::string idle_formula;

  std::vector<DeviceSummary> devices;
  std::vector<std::string> wiring;  // how each pair of cards is joined
  std::vector<std::string> notes;
};

// Shares of a step's time, adding up to 1.
struct StepSplit {
  double compute = 0;
  double link = 0;
  double input = 0;
};

struct DeviceMeasurement {
  int64_t peak_bytes = 0;
  std::string peak_source;
  std::vector<std::string> throttled;
  std::optional<StepSplit> split;
};

struct AccuracyAt {
  int64_t step = 0;
  double accuracy = 0;
  int64_t images = 0;
};

struct Speedup {
  std::optional<double> value;
  std::string reason;  // why there is none
  double baseline_images_per_second = 0;
  int64_t baseline_micro_batch = 0;
};

struct TrainResult {
  Overview overview;
  std::string link;
  int64_t steps = 0;
  int64_t resumed_after = 0;  // speed and memory are of the steps since
  int64_t skipped_steps = 0;
  std::optional<double> loss_scale;
  double loss = 0;
  std::map<std::string, float> phase_losses;  // a GAN's latest, by name
  std::vector<AccuracyAt> evaluations;
  std::optional<double> images_per_second;  // none under emulation
  Speedup speedup;
  std::vector<DeviceMeasurement> devices;
  std::optional<Profile> profile;
  std::vector<std::string> advice;
  std::string folder;

  std::optional<double> efficiency() const {
    if (!speedup.value) return std::nullopt;
    return *speedup.value / static_cast<double>(devices.size());
  }
  // The mean share of a step for which a device waits on the link.
  std::optional<double> idle_share() const {
    double sum = 0;
    for (const DeviceMeasurement& device : devices) {
      if (!device.split) return std::nullopt;
      sum += device.split->link;
    }
    return sum / static_cast<double>(devices.size());
  }
};

struct LayerSummary {
  std::string name;
  int stage = 0;
  std::string output;
  int64_t parameters = 0;
  int64_t saved_bytes = 0;  // for one micro-batch
  double flops_per_image = 0;
};

// Of published runs, each estimated with its own card left out of the fit.
struct EstimateError {
  double median = 0;
  double worst = 0;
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

struct MemoryPoint {
  int64_t size = 0;           // of the batch, or of the micro-batch
  int64_t planned_bytes = 0;  // on the fullest device
  int64_t capacity_bytes = 0;
  std::vector<NamedBytes> bytes;
};

// The memory ceiling for one set of flags.
struct Ceiling {
  std::string flags;  // what sets it apart in a comparison
  Overview overview;  // at the ceiling, or at the smallest batch if nothing fits
  bool of_micro_batch = false;
  int64_t largest = 0;
  int64_t recommended = 0;
  bool by_allocation = false;              // the hardware's ceiling rather than the plan's
  std::optional<int64_t> planned_largest;  // the plan's, in that case
  bool verified = false;
  std::string proof;  // what was run, or why nothing was
  std::optional<int64_t> measured_peak_bytes;
  std::string shortage;  // if nothing fits
  std::vector<MemoryPoint> curve;
};

}  // namespace dpdemo
