#include "cli/resume.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "cli/config_file.h"
#include "core/error.h"
#include "core/random.h"
#include "links/cluster.h"
#include "train/snapshot.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

std::string new_run_command(const fs::path& folder) {
  return fmt::format("{} --config {} --init {}", shell_word(program_invocation_name),
                     path_word(folder / "config.toml"), path_word(folder / weights_file));
}

bool same_path(const fs::path& a, const fs::path& b) {
  return fs::weakly_canonical(fs::absolute(a) / "") == fs::weakly_canonical(fs::absolute(b) / "");
}

// A cluster's machines need not share the folder. Those that lack it get the settings from one that has it.
Options from_whoever_has_them(Cluster& cluster, const Options& own) {
  std::string packed;
  for (const auto& [name, entry] : own.entries()) packed += name + '\0' + entry.text + '\0';
  for (const std::string& offer : cluster.gather(packed)) {
    if (offer.empty() || !packed.empty()) continue;
    Options options;
    for (size_t at = 0; at < offer.size();) {
      const std::string name = offer.c_str() + at;
      const std::string text = offer.c_str() + at + name.size() + 1;
      options.set(name, text);
      at += name.size() + text.size() + 2;
    }
    return options;
  }
  return own;
}

Options saved_options(const Options& given) {
  const fs::path folder = given.text("resume");
  if (fs::exists(folder / weights_file) && fs::exists(folder / "config.toml") &&
      list_checkpoints(folder).empty()) {
    given.reject(
        "resume",
        fmt::format(
            "{} has weights but no checkpoint, as the runs of earlier versions do, so the optimizer's "
            "state is gone. To start a new run from the weights, use --init:\n  {}",
            folder.string(), new_run_command(folder)));
  }
  Options saved = fs::exists(folder / "config.toml") ? read_config(folder / "config.toml") : Options();
  if (Cluster* cluster = Cluster::current()) saved = from_whoever_has_them(*cluster, saved);
  if (saved.entries().empty()) {
    given.reject(
        "resume",
        fmt::format("there is no {}. Name a run's folder. A run that ended before its first step left none: "
                    "start it again.",
                    (folder / "config.toml").string()));
  }
  return saved;
}

// Nothing if the options leave the number of devices open.
std::optional<int64_t> devices_named(const Options& options) {
  if (options.has("gpus")) return options.integer("gpus", 1, most_devices);
  if (options.text("mode") == "single") return 1;
  if (options.has("devices") && !options.toggle("share-gpu")) return std::ssize(options.list("devices"));
  for (const char* name : {"devices", "cores", "memory", "card"}) {
    if (options.list(name).size() > 1) return std::ssize(options.list(name));
  }
  return std::nullopt;
}

// The saved settings that were chosen for something that the flags have changed.
std::set<std::string> stale_keys(const Options& saved, const Options& given) {
  const auto changed = [&](const char* name, const std::string& unset) {
    return given.has(name) && given.text(name) != saved.text(name, unset);
  };
  const int64_t before = devices_named(saved).value_or(1);
  const int64_t now = devices_named(given).value_or(before);
  const bool regrouped =
      now != before || changed("mode", before == 1 ? "single" : "data") || changed("stages", "");

  std::set<std::string> stale;
  if (regrouped) stale.insert({"shares", "split", "stages"});
  if (now != before || changed("backend", "auto")) stale.insert({"devices", "cores", "memory", "card"});
  if (changed("backend", "auto")) stale.insert({"share-gpu", "link", "workspace"});
  if (now != before && (now == 1 || saved.text("mode") == "single")) stale.insert("mode");
  if ((regrouped || changed("micro-batch", "")) && !is_built_in("schedule", saved.text("schedule", "1f1b")))
    stale.insert("schedule");
  std::erase_if(stale, [&](const std::string& name) { return !saved.has(name) || given.has(name); });
  return stale;
}

// Two sets of one size and shape can still be told apart by a sample of their labels.
std::string labels_hash(const Images& images) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < images.size(); i += 1 + images.size() / 1000)
    hash = random_bits(hash, images.label(i));
  return fmt::format("{:016x}", hash);
}

struct Fact {
  const char* name;
  std::string value;
  const char* reason;  // why it cannot change
};

std::vector<Fact> facts_of(const Setup& setup) {
  const Settings& settings = setup.settings;
  const Dataset& data = *setup.data;
  constexpr const char* weights = "The weights were trained for the old one.";
  constexpr const char* position = "The position in the data would be lost.";
  return {{"model", settings.model.name, weights},
          {"image shape", fmt::format("{}x{}x{}", data.shape.height, data.shape.width, data.shape.channels),
           weights},
          {"number of classes", std::to_string(data.classes.size()), weights},
          {"normalization", setup.options.text("normalize", "unit"), weights},
          {"optimizer", std::holds_alternative<op::Sgd>(settings.optimizer) ? "sgd" : "adam",
           "One cannot use the other's state."},
          {"batch", std::to_string(settings.layout.batch),
           "Steps and the position in the data are counted in batches. To save memory, use --micro-batch."},
          {"seed", std::to_string(settings.seed), position},
          {"order", settings.shuffle ? "shuffled" : "unshuffled", position},
          {"number of training images", std::to_string(data.train->size()), position},
          {"hash of the labels", settings.model.is_gan() ? "unused" : labels_hash(*data.train),
           "This is other data."}};
}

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

void require_suitable(const Checkpoint& checkpoint, const fs::path& folder, const Setup& setup,
                      const Plan& plan) {
  const std::string way_out = fmt::format("Resume without that change, or start a new run with --init {}",
                                          path_word(folder / weights_file));
  for (const Fact& fact : facts_of(setup)) {
    const auto before = checkpoint.identity.find(fact.name);
    if (before == checkpoint.identity.end() || before->second == fact.value) continue;
    fail(Failure::input, "--resume: the {} cannot change from {} to {}. {} {}", fact.name, before->second,
         fact.value, fact.reason, way_out);
  }
  if (const std::string mismatch = tensor_mismatch(checkpoint, plan); !mismatch.empty()) {
    fail(Failure::input,
         "--resume: {}. The network, --freeze, and whether there is momentum or ada cannot change. {}",
         mismatch, way_out);
  }
  if (setup.steps() < checkpoint.step) {
    fail(Failure::input,
         "--resume: the run has done {} steps, which is more than {}. --steps and --epochs are the length of "
         "the whole run, so give a larger one.",
         checkpoint.step, setup.steps());
  }
}

}  // namespace

Options resumed_options(const Options& given, std::vector<std::string>& notes) {
  Options options = saved_options(given);
  if (given.has("out") && !same_path(given.text("out"), given.text("resume")))
    given.reject("out",
                 "a resumed run stays in its folder. To branch off, copy the folder and resume the copy.");
  if (given.has("init") && !(options.has("init") && same_path(given.text("init"), options.text("init"))))
    given.reject("init", "a resumed run goes on with its own weights. Leave out --init, or --resume.");

  const std::optional<int64_t> devices = devices_named(given) ? devices_named(given) : devices_named(options);
  const std::set<std::string> stale = stale_keys(options, given);
  for (const std::string& name : stale) options.erase(name);
  if (!stale.empty())
    notes.push_back(fmt::format("Left out, as chosen for the old layout: --{}.", fmt::join(stale, ", --")));
  options.merge(given);
  if (devices && devices != devices_named(options)) options.set("gpus", std::to_string(*devices));
  return options;
}

Identity identity_of(const Setup& setup) {
  Identity identity;
  for (const Fact& fact : facts_of(setup)) identity[fact.name] = fact.value;
  return identity;
}

std::optional<Checkpoint> checkpoint_to_resume(const fs::path& folder, const Setup& setup, const Plan& plan) {
  const std::map<int64_t, fs::path> all = list_checkpoints(folder);
  if (all.empty()) return std::nullopt;
  const fs::path& latest = all.rbegin()->second;
  if (const std::optional<std::string> damage = find_damage(latest)) {
    const std::string way_out =
        all.size() == 1
            ? "There is no earlier one. To start a new run from the weights:\n  " + new_run_command(folder)
            : fmt::format(
                  "To go back to the one of step {}, set this one aside and resume again:\n  mv {} {}",
                  std::next(all.rbegin())->first, path_word(latest), path_word(latest.string() + ".damaged"));
    fail(Failure::input, "the checkpoint {} is damaged: {} {}", latest.string(), *damage, way_out);
  }
  Checkpoint checkpoint = read_checkpoint(latest);
  require_suitable(checkpoint, folder, setup, plan);
  return checkpoint;
}

std::string resume_command(const fs::path& folder, const Changes& changes) {
  return fmt::format("{} --resume {}{}{}", shell_word(program_invocation_name), path_word(folder),
                     changes.empty() ? "" : " ", flags_text(changes));
}

}  // namespace dpdemo
