#include "cli/agreement.h"
#include "cli/commands.h"
#include "cli/run_folder.h"
#include "cli/sizing.h"
#include "cli/timing.h"
#include "core/text.h"
#include "core/units.h"
#include "links/cluster.h"
#include "report/json.h"
#include "report/progress.h"
#include "report/text.h"
#include "train/weights.h"

namespace dpdemo {
namespace {

// Shows a run and writes its metrics, from within the lead rank.
class Display final : public Observer {
 public:
  Display(const Overview& overview, const Job& job, const std::filesystem::path& folder, std::FILE* out)
      : overview_(overview),
        steps_(job.steps),
        folder_(folder),
        out_(out),
        progress_(out, job.steps, overview.batch, !overview.emulated),
        metrics_(folder, job.plan) {}

  void started(const std::string& route) override {
    std::vector<std::vector<std::string>> more;
    if (overview_.devices.size() > 1) more.push_back({"link", route});
    const double epochs =
        static_cast<double>(steps_ * overview_.batch) / static_cast<double>(overview_.training_images);
    more.push_back({"length", fmt::format("{} steps, {:.2f} epochs", format_count(steps_), epochs)});
    print(out_, header_text(overview_, more) + "\n");
  }

  void stepped(const StepRecord& record) override {
    metrics_.add(record);
    progress_.update(record.step, record.loss);
  }

  void evaluated(const Evaluation& evaluation) override {
    if (evaluation.step == steps_) return;  // the summary has it
    progress_.note(
        fmt::format("test accuracy after step {}: {:.2f}%", evaluation.step, 100 * evaluation.accuracy()));
  }

  void sampled(int64_t step, const Picture& grid) override { write_sample_grid(folder_, step, grid); }

 private:
  const Overview& overview_;
  int64_t steps_;
  std::filesystem::path folder_;
  std::FILE* out_;
  Progress progress_;
  MetricsFile metrics_;
};

void add_measurements(TrainResult& result, const JobResult& run, bool dynamic_loss_scale) {
  const RankResult& lead = run.ranks[run.lead];
  const bool timed = !result.overview.emulated;
  result.link = run.ranks.size() > 1 ? lead.route : "none";
  result.loss = lead.loss;
  result.phase_losses = lead.phase_losses;
  result.skipped_steps = lead.skipped_steps;
  if (dynamic_loss_scale) result.loss_scale = lead.loss_scale;
  if (timed) result.images_per_second = run.images_per_second;
  for (const Evaluation& evaluation : lead.evaluations) {
    result.evaluations.push_back({evaluation.step, evaluation.accuracy(), evaluation.images});
  }
  for (const RankResult& rank : run.ranks) {
    result.devices.push_back({rank.usage.peak_bytes, rank.usage.peak_source, rank.usage.throttled});
    const double total = rank.times.compute + rank.times.link + rank.times.input;
    if (timed)
      result.devices.back().split = {rank.times.compute / total, rank.times.link / total,
                                     rank.times.input / total};
  }
}

// A GPU does 100 GFLOP in a few milliseconds, of which launches and the link's latency take much. A CPU
// device is in the same place at a few hundredths of that.
bool too_small_to_scale(const Setup& setup, const Plan& plan) {
  double flops = 0;
  for (const LayerCost& layer : layer_costs(plan.graph)) flops += layer.flops;
  flops *= static_cast<double>(plan.devices[0].shard.micro_batches()) / setup.request.layout.stages;
  return plan.devices.size() > 1 && flops < (setup.hardware.backend == Backend::cuda ? 1e11 : 1e9);
}

}  // namespace

Answer train_command(const Options& options, std::FILE* out) {
  const Setup setup = with_shares(Setup(options, Purpose::run), out);
  const Plan plan = plan_within_memory(setup);
  if (!setup.settings.init.empty()) check_weights_file(setup.settings.init, plan.graph);
  require_agreement(setup, plan);

  // In a cluster every process comes this way. One has the folder, and the others only know its name.
  std::filesystem::path folder = owns_run(plan) ? claim_run_folder(setup) : "";
  if (Cluster* cluster = Cluster::current()) folder = cluster->gather(folder.string())[lead_rank(plan)];
  TrainResult result{.overview = setup.overview(plan), .steps = setup.steps(), .folder = folder.string()};
  Job job = setup.job(plan);
  job.init = setup.settings.init;
  job.weights = folder / "model.safetensors";
  job.weights_metadata = {{"format", "pt"}, {"dpdemo_format", "1"}, {"model", result.overview.model}};
  job.observer = [&] {
    write_run_config(setup, folder);  // only now, so that a run that fails to start leaves the folder free
    return std::make_unique<Display>(result.overview, job, folder, out);
  };
  const JobResult run = run_job(job);
  if (!owns_run(plan)) return {};

  add_measurements(result, run, job.dynamic_loss_scale);
  result.speedup = measure_speedup(setup, run.images_per_second, out);
  if (const Cluster* cluster = Cluster::current(); cluster != nullptr && cluster->spans_machines())
    result.advice.push_back(fmt::format("The run's folder is on {}.", cluster->machines()[run.lead]));
  if (too_small_to_scale(setup, plan)) {
    result.advice.push_back(
        fmt::format("This run is too small to keep {0} devices busy. For one that scales, try\n"
                    "  dpdemo --config configs/resnet50.toml --gpus {0}",
                    plan.devices.size()));
  }

  const std::string json = train_json(result);
  write_text_file(folder / "summary.json", json);
  return {summary_text(result), json};
}

}  // namespace dpdemo
