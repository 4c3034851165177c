#pragma once

#include "report/overview.h"

// What `dpdemo cards` found.
namespace dpdemo {

// One card or a pair, on the workload.
struct Offer {
  std::vector<std::string> cards;
  int memory_gib = 0;  // this and the next three are totals
  double tflops = 0;   // the data sheet's, in `precision`
  double watts = 0;
  std::optional<double> usd;
  bool users_price = false;

  std::string precision;
  std::string mode;
  std::string link;
  bool fits = false;                // with the batch and micro-batch as they were given
  int64_t largest = 0;              // batch, or micro-batch
  int64_t smaller_micro_batch = 0;  // with which it fits after all, and to which the speed belongs
  std::optional<double> images_per_second;
  std::string reason;  // why it has no speed
  std::optional<double> break_even_hours;

  std::string name() const;  // "2 x RTX 3090"
  std::optional<double> images_per_second_per_usd() const;
  std::optional<double> images_per_second_per_watt() const;
  std::optional<double> usd_per_gib() const;
  std::optional<double> usd_per_tflops() const;
};

struct CloudRate {
  double usd_per_hour = 0;
  double usd_per_kwh = 0;  // for power at home
  std::string card;        // that the rate rents; if empty, one card as fast as each offer's
};

struct CardsResult {
  Overview workload;
  bool of_micro_batch = false;
  std::optional<CloudRate> cloud;
  std::vector<Offer> offers;  // single cards and then pairs, each with the fastest first
  EstimateError error;
};

Document describe(const CardsResult& result);
std::string cards_json(const CardsResult& result);

}  // namespace dpdemo
