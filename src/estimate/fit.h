#pragma once

#include <string>
#include <vector>

#include "estimate/constants.h"
#include "plan/plan.h"

// Fits the constants to the published figures in data/, through the very code that makes the estimates.
namespace dpdemo {

inline constexpr std::string_view fitted_model = "resnet50";  // the other runs only check the result

// A row of data/published_runs.csv.
struct PublishedRun {
  std::string model;
  int resolution = 0;
  std::string card;
  Precision precision = Precision::fp32;
  int gpus = 1;
  std::string link;
  int batch = 0;
  int micro_batch = 0;
  double images_per_second = 0;

  Plan plan;  // for the caller to fill in
};

std::vector<PublishedRun> published_runs();

// The one-card run, among `runs`, that the speedup of `run` is against.
const PublishedRun& baseline_of(const PublishedRun& run, const std::vector<PublishedRun>& runs);

double estimated_images_per_second(const PublishedRun& run, const Constants& constants);

// Least squares on the logarithms, in three steps: the links' constants from data/published_links.csv, the
// roofline's from the runs on one card, and the loss of pace from the others' speedups. No row of the card
// `left_out` takes part.
Constants fit_constants(const std::vector<PublishedRun>& runs, const std::string& left_out = "");

}  // namespace dpdemo
