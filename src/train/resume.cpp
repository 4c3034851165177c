#include "train/resume.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>

#include "core/disk.h"
#include "core/error.h"
#include "core/random.h"
#include "data/summary.h"
#include "links/world.h"
#include "train/init_file.h"
#include "train/snapshot.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

constexpr const char* fingerprint_key = "data";

// Empty if the checkpoint has just the tensors that the plan needs.
std::string tensor_mismatch(const Checkpoint& checkpoint, const Plan& plan) {
  std::map<std::string, Shape> stored;
  for (const char* name : {weights_file, optimizer_file}) {
    const SafetensorsReader file(checkpoint.folder / name);
    for (const StoredTensor& tensor : file.tensors()) stored[tensor.name] = tensor.shape;
  }
  for (const StoredTensor& needed : snapshot_tensors(plan)) {
    const auto found = stored.extract(needed.name);
    if (!found) return fmt::format("these settings need '{}', which the run did not keep", needed.name);
    if (found.mapped() == needed.shape) continue;
    return fmt::format("'{}' was [{}] and would now be [{}]", needed.name, fmt::join(found.mapped(), ","),
                       fmt::join(needed.shape, ","));
  }
  return stored.empty()
             ? ""
             : fmt::format("these settings have no place for the run's '{}'", stored.begin()->first);
}

// The flags that start a new run like the one in the job's folder: from its weights, if the job can use
// those.
std::string new_run_flags(const Job& job) {
  std::string config = "--config " + path_word(job.folder / "config.toml");
  try {
    check_init_file(job.folder / weights_file, job.plan.graph, job.recipe->card(job.data));
    return config + " --init " + path_word(job.folder / weights_file);
  } catch (const Error& error) {
    if (error.kind() != Failure::input) throw;
    return config;
  }
}

std::string labels_hash(const Images& images) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < images.size(); i += 1 + images.size() / 1000)
    hash = random_bits(hash, images.label(i));
  return fmt::format("{:016x}", hash);
}

// Checkpoints from before there were fingerprints have a hash of a sample of the labels, or "unused".
std::optional<std::string> changes_in_data(const Identity& before, const Dataset& data) {
  if (before.contains(fingerprint_key)) return changes_since(before.at(fingerprint_key), data);
  const auto hash = before.find("hash of the labels");
  if (hash == before.end() || hash->second == "unused" || hash->second == labels_hash(*data.train))
    return std::nullopt;
  return "the labels";
}

// Empty if nothing has changed that must not.
std::string forbidden_change(const Checkpoint& checkpoint, const Job& job, const std::vector<Fact>& facts) {
  const Identity& before = checkpoint.identity;
  for (const Fact& fact : facts) {
    if (!before.contains(fact.name) || before.at(fact.name) == fact.value) continue;
    return fmt::format("the {} cannot change from {} to {}. {}", fact.name, before.at(fact.name), fact.value,
                       fact.reason);
  }
  if (const std::optional<std::string> changes = changes_in_data(before, job.data))
    return fmt::format("this is other data: '{}' differs from the run's in {}.", job.data.name, *changes);
  const std::string mismatch = tensor_mismatch(checkpoint, job.plan);
  if (mismatch.empty()) return "";
  return mismatch + ". The network, --freeze, and whether there is momentum or ada cannot change.";
}

void require_suitable(const Checkpoint& checkpoint, const Job& job, const std::vector<Fact>& facts) {
  if (const std::string change = forbidden_change(checkpoint, job, facts); !change.empty()) {
    fail(
        Failure::input,
        "--resume: {} Resume without that change. Or, for a new run, write this in place of --resume and its "
        "folder:\n  {}",
        change, new_run_flags(job));
  }
  if (job.steps < checkpoint.step) {
    fail(Failure::input,
         "--resume: the run has done {} steps, which is more than {}. --steps and --epochs are the length of "
         "the whole run, so give a larger one.",
         checkpoint.step, job.steps);
  }
}

}  // namespace

std::string new_run_command(const fs::path& folder) {
  return fmt::format("{} --config {} --init {}", shell_word(program_invocation_name),
                     path_word(folder / "config.toml"), path_word(folder / weights_file));
}

Identity identity_of(const Job& job, const std::vector<Fact>& facts) {
  Identity identity{{fingerprint_key, fingerprint(job.data)}};
  for (const Fact& fact : facts) identity[fact.name] = fact.value;
  return identity;
}

void read_data_as_before(DataRequest& request, const fs::path& folder) {
  bool early = false;
  for (const auto& [step, checkpoint] : list_checkpoints(folder)) {
    try {
      const fs::path weights = checkpoint / weights_file;
      const std::optional<ModelCard> card = read_model_card(SafetensorsReader(weights).metadata(), weights);
      early = !card || card->preprocessing.early_reading;
    } catch (const Error&) {
      continue;  // checkpoint_to_resume says what is damaged, and how to go on
    }
  }
  // A cluster's machines need not all have the folder.
  request.early_reading = std::ranges::count(world().gather(early ? "early" : ""), "early") > 0;
}

std::optional<Checkpoint> checkpoint_to_resume(const Job& job, const std::vector<Fact>& facts) {
  const std::map<int64_t, fs::path> all = list_checkpoints(job.folder);
  if (all.empty()) return std::nullopt;
  const fs::path& latest = all.rbegin()->second;
  if (const std::optional<std::string> damage = find_damage(latest)) {
    const std::string way_out =
        all.size() == 1
            ? fmt::format("There is no earlier one. To start a new run:\n  {} {}",
                          shell_word(program_invocation_name), new_run_flags(job))
            : fmt::format(
                  "To go back to the one of step {}, set this one aside and resume again:\n  mv {} {}",
                  std::next(all.rbegin())->first, path_word(latest), path_word(latest.string() + ".damaged"));
    fail(Failure::input, "the checkpoint {} is damaged: {} {}", latest.string(), *damage, way_out);
  }
  Checkpoint checkpoint = read_checkpoint(latest);
  require_suitable(checkpoint, job, facts);
  return checkpoint;
}

std::string resume_command(const fs::path& folder, const std::string& flags) {
  return fmt::format("{} --resume {}{}{}", shell_word(program_invocation_name), path_word(folder),
                     flags.empty() ? "" : " ", flags);
}

}  // namespace dpdemo
