#pragma once

#include <filesystem>

#include "lab/setup.h"
#include "train/resume.h"

// What makes a run the run that it is: for repeating it, for resuming it, and among a cluster's processes.
namespace dpdemo {

// The text of config.toml, with every default that affects the result filled in. The small files that it
// names are copied into the folder, which then stands alone.
std::string repeatable_config(const Setup& setup, const std::filesystem::path& folder);

// What must not change when the run is resumed.
std::vector<Fact> facts_of(const Setup& setup);

// In a cluster every process reads the flags, the config file and the data for itself. All call this
// together, and it fails unless they have come to the same run.
void require_agreement(const Setup& setup, const Plan& plan);

}  // namespace dpdemo
