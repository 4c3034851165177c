#pragma once

#include <string>
#include <vector>

#include "cli/machine.h"
#include "cli/settings.h"

namespace dpdemo {

// `run` needs the devices to be here. `study` may also answer for devices that are not.
enum class Purpose { run, study };

struct DeviceChoice {
  std::string name;
  int64_t capacity_bytes = 0;
  std::string capacity_source;
  double nominal_speed = 1;  // cores or TFLOP/s: good only for comparing devices of one kind
  DeviceOptions options;
  std::optional<CardSpec> listed;  // if it is a card that --card names, and not one of this machine
};

struct Hardware {
  Backend backend = Backend::cpu;
  bool emulated = false;
  bool shared = false;
  std::string absent;  // why a run on these devices is not possible here; empty if it is
  Precision precision = Precision::fp32;
  std::vector<Precision> narrow_precisions;  // the 16-bit ones that all of them can use, best first
  std::vector<DeviceChoice> devices;
  std::vector<std::string> wiring;
  std::vector<std::string> notes;
};

// `staging_bytes` is what a rank needs on the host to load and save weights. CPU devices set it aside.
Hardware choose_hardware(const Settings& settings, Machine& machine, Purpose purpose, int64_t staging_bytes);

}  // namespace dpdemo
