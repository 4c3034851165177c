#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/results.h"

// What `scale`, `sweep` and `cards` found, and how it is shown.
namespace dpdemo {

// ---- scale ----

// Where the devices' time went that did not become speedup. With the efficiency, the shares add up to 1.
struct Losses {
  double link = 0;
  double bubbles = 0;     // a pipeline fills and drains
  double uneven = 0;      // devices wait for the slowest
  double input = 0;       // more of it than on one device
  double extra_work = 0;  // the same images take longer to compute; below 0 if they take less
};

struct NamedLoss {
  const char* key;
  double Losses::*share;
  const char* name;
  const char* remedy;
};
const std::vector<NamedLoss>& named_losses();
const NamedLoss& largest_loss(const Losses& losses);

// One number of devices.
struct ScalePoint {
  int gpus = 1;
  std::string reason;                // why it has no speed, if it has none
  std::optional<Overview> overview;  // if it has a plan
  std::string link;
  std::vector<double> repeats;              // images per second; an estimate has one
  std::optional<double> images_per_second;  // their median
  std::optional<double> speedup;
  std::optional<double> estimated_speedup;   // beside a measured one, from this machine's ceilings
  std::vector<int64_t> measured_peak_bytes;  // by rank
  std::optional<Losses> losses;

  std::optional<double> efficiency() const { return speedup ? std::optional(*speedup / gpus) : std::nullopt; }
  // The range of the repeats over their median.
  std::optional<double> spread() const;
};

struct ScaleSeries {
  std::string flags;  // what sets it apart in a comparison
  bool estimated = false;
  bool per_device_batch = false;
  std::vector<ScalePoint> points;  // by rising count, from one device
};

struct ScaleResult {
  std::vector<ScaleSeries> series;
  EstimateError error;

  bool estimated() const;
};

std::string scale_text(const ScaleResult& result);
std::string scale_json(const ScaleResult& result);

// ---- sweep ----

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

std::string sweep_text(const SweepResult& result);
std::string sweep_json(const SweepResult& result);

// ---- cards ----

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

std::string cards_text(const CardsResult& result);
std::string cards_json(const CardsResult& result);

}  // namespace dpdemo
