#pragma once

#include <array>
#include <string>

namespace dpdemo {

// All that the estimate takes from published runs. Every card has the same. The values here are only where
// the fit starts.
struct Constants {
  double arithmetic_efficiency = 1;   // of a card's peak FLOP/s
  double bandwidth_efficiency = 0.7;  // of its memory's bandwidth
  double values_per_cycle = 4;        // that one multiprocessor loads or stores
  double pace_loss = 0.01;            // see System
  double nvlink_efficiency = 0.7;     // of a link's rate
  double pcie_efficiency = 0.7;
  double hop_microseconds = 5;  // for a message to reach the next card

  // Of the ResNet-50 runs, each estimated with its own card left out of the fit.
  double median_error = 0;
  double worst_error = 0;
};

struct NamedConstant {
  const char* name;
  double Constants::*value;
};
inline constexpr std::array<NamedConstant, 9> named_constants{
    {{"arithmetic_efficiency", &Constants::arithmetic_efficiency},
     {"bandwidth_efficiency", &Constants::bandwidth_efficiency},
     {"values_per_cycle", &Constants::values_per_cycle},
     {"pace_loss", &Constants::pace_loss},
     {"nvlink_efficiency", &Constants::nvlink_efficiency},
     {"pcie_efficiency", &Constants::pcie_efficiency},
     {"hop_microseconds", &Constants::hop_microseconds},
     {"median_error", &Constants::median_error},
     {"worst_error", &Constants::worst_error}}};

// Those of data/calibration.csv, which scripts/calibrate writes.
const Constants& calibrated();
std::string calibration_csv(const Constants& constants);

}  // namespace dpdemo
