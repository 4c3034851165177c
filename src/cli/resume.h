#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/setup.h"

// What --resume does before the ranks start.
namespace dpdemo {

// The settings of the run that --resume names, with the user's flags laid over them. What described a layout
// that the flags have replaced is left out, and a line in `notes` says so.
Options resumed_options(const Options& given, std::vector<std::string>& notes);

Identity identity_of(const Setup& setup);

// The run's latest checkpoint, if it has got that far. Fails with Failure::input, and changes nothing, if
// that is damaged or does not suit the setup.
std::optional<Checkpoint> checkpoint_to_resume(const std::filesystem::path& folder, const Setup& setup,
                                               const Plan& plan);

// A line that a shell takes as it is.
std::string resume_command(const std::filesystem::path& folder, const Changes& changes = {});

}  // namespace dpdemo
