// One config file serves many commands and layouts, so a flag that does not apply is no error. But it must
// not pass in silence either: this file says which flags have no effect, and when.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/comparison.h"
#include "cli/run_config.h"
#include "core/text.h"
#include "runtime/cuda_module.h"

namespace dpdemo {
namespace {

// Flags, with spaces between, and why they have no effect.
struct Ignored {
  bool applies = false;
  std::string flags;
  std::string reason;
};

// The most devices that one plan or run of the command has.
int64_t most_in_a_run(const std::string& command, const Options& options) {
  if (command == "sweep") return 1;
  if (command == "cards") return most_devices;
  int64_t most = 0;
  for (const Options& item : options.list("gpus"))
    most = std::max(most, *item.integer("gpus", 1, most_devices));
  if (most > 0) return most;
  most = command == "scale" || options.operands == std::vector<std::string>{"link"} ? 2 : 1;
  for (const char* list : {"devices", "cores", "memory", "card"})
    most = std::max<int64_t>(most, std::ssize(options.list(list)));
  return most;
}

// The first entry that applies to a flag gives its reason.
std::vector<Ignored> what_is_ignored(const Command& command, Options options) {
  const auto is = [&](const std::string& names) {
    return std::ranges::count(split(names, ' '), command.name) > 0;
  };
  if (is("calibrate") && !options.toggle("measure")) return {};  // it refuses the flags for measuring
  const int64_t devices = most_in_a_run(command.name, options);
  const bool counted = options.has("gpus");
  options.erase("gpus");
  if (options.text("precision") == "int8") options.erase("precision");
  const RunConfig config = run_config(options);

  const bool listed =
      is("cards") || (!is("train sweep") && !config.cards.empty() && config.backend != Backend::cpu);
  const bool on_gpus = listed || (config.backend ? config.backend == Backend::cuda : nvidia_card_present());
  const bool unproved = is("oom") && options.toggle("no-verify") && !options.toggle("probe");
  const bool runs = !listed && !unproved && !is("plan exercise");
  const bool goals = options.has("goal-idle") || options.has("goal-speed");
  const bool estimates = listed && !is("oom") && (goals || !is("exercise"));
  const bool searches =
      config.mode == Mode::automatic || (is("cards") && config.mode.value_or(Mode::single) == Mode::single);
  const int64_t left = std::max<int64_t>(1, devices / config.tensor.value_or(1));
  const int64_t stages = config.stages.value_or(config.mode == Mode::model ? left : 1);
  const bool one_copy = stages >= left || (config.mode == Mode::tensor && !config.tensor);
  const bool learns = is("train sweep");
  const bool times = is("scale") && runs;
  const bool stateless = config.optimizer.value_or(Optimizer::sgd) == Optimizer::sgd && config.momentum == 0;
  const bool like_train = command.own_flags.empty();
  // This also refuses what does not suit the model, so that no flag is first noted and then refused.
  const bool unlabelled = like_train && !data_request(config, find_model(config.model)).needs_labels;
  const bool direct_link = config.link.kind == Wiring::Kind::nvlink || config.link.kind == Wiring::Kind::pcie;
  const bool link_refused = direct_link && !on_gpus;
  const std::string name = fmt::format("`dpdemo {}`", command.name);
  const std::string data = config.data.empty() && like_train ? default_data_source() : config.data;
  const std::string only_counts = "its values do not apply to these devices, and only say how many there are";

  return {
      {is("cards"), "gpus devices share-gpu cores memory shares stages", "the table chooses the devices"},
      {is("bench") && options.operands[0] == "link", "precision", "a link carries bytes of any kind"},
      {is("bench") && options.operands[0] == "device", "link link-speed",
       "`dpdemo bench link` measures the link"},
      {is("exercise"), "out", name + " writes no files"},
      {is("oom") && (!config.micro_batch || stages == 1), "batch", name + " searches for the batch"},
      {options.has("device-batch"), "batch", "--device-batch sets the batch"},
      {is("oom") && listed, "no-verify", "cards that are only named are never verified"},
      {options.toggle("probe"), "no-verify", "--probe has to train"},

      {!learns && like_train,
       "lr weight-decay lr-schedule seed loss-scale init r1-gamma average-images style-mixing ada-images "
       "normalize warmup label-smoothing eval-every patience cache",
       name + " keeps no trained weights"},
      // Without momentum SGD has no state, and without samples a GAN has no pass that draws them.
      {!learns && !stateless, "momentum", name + " keeps no trained weights"},
      {!learns && config.sample_every != 0, "sample-every", name + " keeps no trained weights"},
      {!learns, "checkpoint-every checkpoint-minutes", name + " keeps no trained weights"},
      {!learns && !times, "no-shuffle", name + " reads no batches"},
      {!learns && !times && config.augment < Augmentation::random_resized_crop, "augment",
       name + " reads no batches"},
      {!learns && !times && !(is("plan") && listed), "steps epochs", "the answer is for a single step"},
      {!learns && !(is("plan") && listed && devices > 1), "no-baseline", "there is no baseline to skip"},
      {!runs, "timeout deterministic no-cuda-graph repeats", "nothing is run on a device"},

      {!counted && config.devices.size() > 1 && (listed || !on_gpus) && !is("doctor"), "devices",
       only_counts},
      {!counted && config.cores.size() > 1 && on_gpus, "cores", only_counts},
      {listed, "devices cores", "--card stands in for this machine's devices"},
      {on_gpus, "cores", "the devices are GPUs"},
      {!on_gpus, "share-gpu deterministic no-cuda-graph", "the devices are CPU cores"},
      {!on_gpus && !is("doctor"), "devices", "CPU devices have no cards to choose from"},
      {!is("cards calibrate") && config.cards.empty(), "cards-file", "no --card names one of its cards"},
      {devices == 1 && !link_refused, "link link-speed", "a run on one device sends nothing"},
      {!runs && !estimates && !searches, "link-speed", "nothing is timed or estimated"},
      {!runs && !on_gpus && !link_refused, "link", "nothing is timed or estimated"},
      {devices == 1 && !is("sweep"), "share-gpu", "there is only one device"},
      {devices == 1, "gpus-per-node network", "there is only one device"},
      {!listed, "gpus-per-node network", "they describe the machines of cards that --card names"},
      {!estimates && !searches, "gpus-per-node network", "nothing is timed or estimated"},
      {(is("cards") ? 2 : devices) <= config.gpus_per_node.value_or(Wiring().cards_per_machine()), "network",
       "one machine holds all the cards"},
      {searches && devices > 1 && stages == 1 && !config.stages, "schedule split",
       "that is, unless the search chooses a pipeline"},
      {stages == 1, "schedule split", "there is no pipeline (--mode model)"},
      {config.mode && config.mode != Mode::sharded && !searches, "zero", "the mode is not sharded"},
      {one_copy,
       is("sweep") ? "zero sync-bn link-precision buckets" : "zero shares sync-bn link-precision buckets",
       "there is only one copy of the network"},
      {on_gpus && !config.precision, "loss-scale",
       "that is, unless --precision auto chooses fp16 for these cards"},
      {config.precision != Precision::fp16, "loss-scale", "only fp16 scales the loss"},
      {unlabelled, "labels", "a GAN learns no classes"},
      {config.augment != Augmentation::ada, "ada-images", "--augment is not ada"},
      {is_built_in_data(data), "skip-bad", "the built-in data has no bad files"},
      {is_built_in_data(data), "cache", "the built-in data needs no decoding"},
      {config.framework == Framework::pytorch, "fuse link-precision buckets",
       "PyTorch is described with its usual settings"},
  };
}

// "--a is", or "--a, --b and --c are".
std::string subject_of(std::vector<std::string> flags) {
  const std::string last = flags.back();
  flags.pop_back();
  return flags.empty() ? fmt::format("--{} is", last)
                       : fmt::format("--{} and --{} are", fmt::join(flags, ", --"), last);
}

// Empty if the flag has an effect.
std::string reason_in(const std::vector<Ignored>& table, const std::string& flag) {
  const auto found = std::ranges::find_if(table, [&](const Ignored& entry) {
    return entry.applies && std::ranges::count(split(entry.flags, ' '), flag) > 0;
  });
  return found == table.end() ? "" : found->reason;
}

}  // namespace

std::string notes_on_ignored_flags(const Command& command, const Options& options) {
  std::map<std::string, std::vector<std::string>> by_reason;
  Options taken = options;
  for (const auto& [flag, entry] : options.entries()) {
    if (command.takes(flag)) continue;
    by_reason["the config file has it for another command"].push_back(flag);
    taken.erase(flag);
  }

  for (const std::string& item : split(taken.text("compare"), '\n')) {
    const std::string flag = item.substr(0, item.find('='));
    if (taken.has(flag)) by_reason["--compare gives the values"].push_back(flag);
  }

  // A resumed run's saved settings decide what applies. In a comparison, a flag counts if any row uses it.
  std::vector<std::string> unused_notes;
  const std::vector<Combination> rows = combinations(taken);
  std::vector<std::vector<Ignored>> tables;
  tables.reserve(rows.size());
  for (const Combination& row : rows)
    tables.push_back(
        what_is_ignored(command, taken.has("resume") ? resumed_options(taken, unused_notes) : row.options));
  for (const auto& [flag, entry] : rows[0].options.entries()) {
    const auto ignores = [&name = flag](const std::vector<Ignored>& table) {
      return !reason_in(table, name).empty();
    };
    if (std::ranges::all_of(tables, ignores)) by_reason[reason_in(tables[0], flag)].push_back(flag);
  }

  std::string notes;
  for (const auto& [reason, flags] : by_reason)
    notes += fmt::format("Note: {} ignored: {}.\n", subject_of(flags), reason);
  return notes;
}

}  // namespace dpdemo
