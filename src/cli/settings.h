#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/options.h"
#include "data/sampler.h"
#include "estimate/card_system.h"
#include "plan/request.h"
#include "runtime/backend.h"
#include "train/classifier.h"
#include "train/gan.h"
#include "train/rate.h"

namespace dpdemo {

inline constexpr int64_t most_devices = 1024;  // in a plan; a run takes fewer
inline constexpr int64_t largest_batch = 1 << 24;

enum class Backend { cuda, cpu };

// The built-in cards, and those of --cards-file.
std::vector<CardSpec> known_cards(const Options& options);

// The options, checked and with their defaults filled in. Those that are left empty depend on the hardware or
// on the data.
struct Settings {
  explicit Settings(const Options& options);

  // Devices. A list is empty, or has an entry for each device.
  std::optional<Backend> backend;
  std::vector<int> card_indices;
  bool share_gpu = false;
  std::vector<int> cores;
  std::vector<int64_t> memory;
  std::vector<CardSpec> cards;
  Wiring wiring;  // of those cards, in an estimate
  DeviceOptions device;
  double link_speed = 0;
  int64_t workspace_bytes = 0;

  std::string mode;
  Layout layout;
  bool auto_shares = false;

  Model model;
  DataRequest data;
  std::optional<Precision> precision;
  Normalization normalization = Normalization::unit;
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  Op optimizer;
  double rate = 0;
  double momentum = 0;
  double weight_decay = 0;
  RateSchedule rate_schedule = RateSchedule::one_cycle;
  float loss_scale = 1;
  uint64_t seed = 0;
  bool shuffle = true;
  Augment augment = Augment::none;
  std::string init;
  std::vector<std::string> frozen;
  GanOptions gan;
  std::optional<int64_t> sample_every;
  bool baseline = true;

 private:
  int read_devices(const Options& options);
  void read_layout(const Options& options, int devices);
  void read_training(const Options& options);
  void read_optimizer(const Options& options);
  void read_gan(const Options& options);
};

}  // namespace dpdemo
