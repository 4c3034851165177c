#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "train/job.h"

// Going on with a run from its folder.
namespace dpdemo {

// Something that must stay as it is while a run goes on. A checkpoint keeps the values, as its identity.
struct Fact {
  std::string name;
  std::string value;
  std::string reason;  // why it cannot change
};

// The facts, and the fingerprint of the job's data.
Identity identity_of(const Job& job, const std::vector<Fact>& facts);

// Later releases read some data differently, and a run must go on with the classes and levels that it had.
// All processes call this together.
void read_data_as_before(DataRequest& request, const std::filesystem::path& folder);

// The latest checkpoint in the job's folder, if the run has got that far. Fails with Failure::input, and
// changes nothing, if that is damaged or does not suit the job. A fact that it does not know is accepted.
std::optional<Checkpoint> checkpoint_to_resume(const Job& job, const std::vector<Fact>& facts);

// Advice that a shell takes as it is.
std::string resume_command(const std::filesystem::path& folder, const std::string& flags = "");
// Starts a new run from the folder's settings and weights.
std::string new_run_command(const std::filesystem::path& folder);

}  // namespace dpdemo
