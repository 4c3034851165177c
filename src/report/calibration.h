#pragma once

#include "report/document.h"

// How estimates of speed compare with published runs.
namespace dpdemo {

struct PublishedFit {
  struct Constant {
    std::string name;
    double fitted = 0;
    double built_in = 0;
  };
  struct Run {
    std::string model;
    std::string card;
    std::string precision;
    int gpus = 1;
    std::string link;
    double published = 0;  // images per second
    double estimated = 0;
    double published_speedup = 0;
    double estimated_speedup = 0;
  };

  std::vector<Constant> constants;
  std::vector<Run> left_out;      // each estimated by a fit that lacks its card
  std::vector<Run> other_models;  // that no fit has seen
};

// |estimated / published - 1|, for each run.
std::vector<double> errors_of(const std::vector<PublishedFit::Run>& runs);
double median(std::vector<double> values);

Document describe(const PublishedFit& calibration);
std::string calibration_json(const PublishedFit& calibration);

}  // namespace dpdemo
