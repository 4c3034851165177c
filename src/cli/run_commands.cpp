#include "cli/commands.h"
#include "cli/comparison.h"
#include "cli/run_config.h"
#include "lab/oom.h"
#include "lab/planning.h"
#include "lab/training.h"

namespace dpdemo {

Answer train_command(const Options& options, std::FILE* out) {
  std::vector<std::string> notes;
  const RunConfig config = run_config(options.has("resume") ? resumed_options(options, notes) : options);
  const TrainOutcome trained = train(config, out, notes);
  return {trained.text, trained.json};
}

Answer plan_command(const Options& options, std::FILE* out) {
  const auto [result, saved] = plan_run(run_config(options), options.toggle("programs"), out);
  return {to_text(describe(result)) + saved, plan_json(result)};
}

Answer oom_command(const Options& options, std::FILE* out) {
  Proof proof = options.toggle("no-verify") ? Proof::none : Proof::training;
  if (options.toggle("probe")) proof = Proof::allocation;
  const auto [rows, saved] = find_ceilings(variants(options), proof, out);
  return {to_text(describe(rows)) + saved, ceilings_json(rows)};
}

}  // namespace dpdemo
