#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "cli/hardware.h"
#include "cli/settings.h"
#include "report/results.h"
#include "train/job.h"

namespace dpdemo {

// Flags and their values, to lay over the user's.
using Changes = std::vector<std::pair<std::string, std::string>>;
std::string flags_text(const Changes& changes);  // "--batch 8 --recompute"

// Fills in the part of a request that depends on the devices.
void suit_to_hardware(PlanRequest& request, const Settings& settings, const Hardware& hardware);

// From the user's options to a request for a plan: the settings, the data and the hardware.
class Setup {
 public:
  Setup(const Options& given, Purpose for_what) : Setup(given, for_what, std::make_shared<Shared>()) {}

  // What the user would get with these flags added. The data and the machine are not read again.
  Setup with(const Changes& changes) const;

  int64_t steps() const;
  // A job for all of this setup's devices that saves and shows nothing.
  Job job(const Plan& plan) const;
  Overview overview(const Plan& plan) const;

  Options options;
  Purpose purpose;
  Settings settings;
  std::shared_ptr<const Dataset> data;
  Hardware hardware;
  PlanRequest request;

 private:
  struct Shared {
    Machine machine;
    std::map<std::string, std::shared_ptr<const Dataset>> datasets;
  };

  Setup(Options given, Purpose for_what, std::shared_ptr<Shared> shared);

  std::shared_ptr<Shared> shared_;
};

std::vector<NamedBytes> named_bytes(const DevicePlan& device);

}  // namespace dpdemo
