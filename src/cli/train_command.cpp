#include "cli/agreement.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/profile.h"
#include "cli/reports.h"
#include "cli/resume.h"
#include "cli/run_folder.h"
#include "cli/sizing.h"
#include "cli/step_views.h"
#include "cli/timing.h"
#include "core/text.h"
#include "data/notes.h"
#include "links/cluster.h"
#include "report/json.h"
#include "report/text.h"
#include "train/init_file.h"
#include "train/model_card.h"

namespace dpdemo {
namespace {

constexpr double default_checkpoint_minutes = 10;

void add_measurements(TrainResult& result, const JobResult& run, bool dynamic_loss_scale) {
  const RankResult& lead = run.ranks[run.lead];
  const bool timed = !result.overview.emulated && lead.timed_steps > 0;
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

double largest_input_share(const TrainResult& result) {
  double largest = 0;
  for (const DeviceMeasurement& device : result.devices) {
    if (device.split) largest = std::max(largest, device.split->input);
  }
  return largest;
}

// A GPU does 100 GFLOP in a few milliseconds, of which launches and the link's latency take much. A CPU
// device is in the same place at a few hundredths of that.
bool too_small_to_scale(const Setup& setup, const Plan& plan) {
  double flops = 0;
  for (const LayerCost& layer : layer_costs(plan.graph)) flops += layer.flops;
  flops *= static_cast<double>(plan.devices[0].shard.micro_batches()) / setup.request.layout.stages;
  return plan.devices.size() > 1 && flops < (setup.hardware.backend == Backend::cuda ? 1e11 : 1e9);
}

// In a cluster, what the process that owns the run has found.
std::string from_owner(const Plan& plan, const std::string& own) {
  Cluster* cluster = Cluster::current();
  return cluster == nullptr ? own : cluster->gather(own)[lead_rank(plan)];
}

// The whole run, with what it saves and when.
Job saving_job(const Setup& setup, const Plan& plan) {
  const Options& options = setup.options;
  Job job = setup.job(plan);
  job.init = setup.settings.init;
  job.checkpoint_every = options.integer("checkpoint-every", 0, INT64_MAX).value_or(0);
  job.checkpoint_seconds =
      60 * options.number("checkpoint-minutes", 0, 1e6)
               .value_or(options.has("checkpoint-every") ? 0 : default_checkpoint_minutes);
  job.identity = identity_of(setup);
  ModelCard card{.preprocessing = setup.data->preprocessing, .normalization = setup.settings.normalization};
  if (!setup.settings.model.is_gan()) card.classes = setup.data->classes;
  job.weights_metadata = to_metadata(card, setup.settings.model.name);
  return job;
}

// Both of these return notes for the user.
std::vector<std::string> check_init(const Setup& setup, const Plan& plan) {
  const Settings& settings = setup.settings;
  if (settings.init.empty()) return {};
  return check_init_file(settings.init, plan.graph, settings.normalization);
}

std::vector<std::string> check_resumed_start(const Setup& setup, const Job& job) {
  if (job.steps_done == 0) {
    std::vector<std::string> notes = check_init(setup, job.plan);
    notes.emplace_back("The run has no checkpoint yet, so it starts from the beginning.");
    return notes;
  }
  if (!job.checkpoint || job.checkpoint->steps == job.steps || job.schedule == RateSchedule::constant)
    return {};
  return {fmt::format("The learning rate's schedule now spans {} steps, not {}, so the rate jumps.",
                      job.steps, job.checkpoint->steps)};
}

Answer already_finished(const Job& job) {
  return {fmt::format("The run in {} is already finished, after {} steps. To train it further, give a "
                      "greater length:\n  {}\n",
                      job.folder.string(), job.steps,
                      resume_command(job.folder, {{"steps", std::to_string(2 * job.steps)}})),
          read_whole_file(job.folder / "summary.json")};
}

// Whatever ends it early, the error says how to go on.
JobResult run_to_the_end(const Job& job, const Overview& overview) {
  try {
    JobResult run = run_job(job);
    if (run.ranks[run.lead].steps_done == job.steps || !owns_run(job.plan)) return run;
    fail(Failure::interrupted, "interrupted after step {} of {}.", run.ranks[run.lead].steps_done, job.steps);
  } catch (const Error& error) {
    // A run that failed to start must leave its folder as it was.
    if (owns_run(job.plan) && (error.kind() == Failure::diverged || error.kind() == Failure::interrupted)) {
      const RunRecord record = read_run_record(job.folder, job.plan);
      if (!record.losses.empty() && !std::filesystem::exists(job.folder / "summary.json"))
        save_report(job.folder, unfinished_page(overview, record, error.what()));
    }
    const auto checkpoints = list_checkpoints(job.folder);
    if (checkpoints.empty()) throw;
    Changes changes;
    if (error.kind() == Failure::diverged) changes.emplace_back("lr", fmt::format("{:g}", job.rate / 10));
    fail(error.kind(), "{}\nThe checkpoint of step {} is saved. To go on from it{}:\n  {}", error.what(),
         checkpoints.rbegin()->first, Cluster::current() != nullptr ? ", under mpirun or srun as before" : "",
         resume_command(job.folder, changes));
  }
}

// In a cluster all processes must come to the same answer, since they all take part.
bool profiles(const Setup& setup, const Job& job, const JobResult& run) {
  return setup.options.toggle("profile") && job.steps_done < job.steps &&
         std::ranges::none_of(run.ranks, &RankResult::stopped);
}

std::string save_pictures(const Setup& setup, const Job& job, const JobResult& run, const TrainResult& result,
                          const MemoryCurve& memory) {
  const std::optional<StepTrace> trace = measured_trace(setup, job.plan, run);
  const bool wanted = setup.options.toggle("trace");
  const Page page = train_page(result, read_run_record(job.folder, job.plan), memory, trace);
  std::string saved = save_report(job.folder, page, wanted && trace ? &*trace : nullptr);
  if (!wanted || trace) return saved;
  return saved + fmt::format("No trace was written: {}.\n",
                             setup.hardware.emulated ? "the GPUs are emulated" : "no step was left to time");
}

Answer conclude(const Setup& setup, const Job& job, const JobResult& run, TrainResult& result,
                std::FILE* out) {
  add_measurements(result, run, job.dynamic_loss_scale);
  result.speedup.reason = job.steps_done == job.steps ? "no step was left to time"
                                                      : "the run was interrupted after its last step";
  const MemoryCurve memory = memory_around(setup, job.plan);
  const auto save_results = [&] {
    std::string saved = save_pictures(setup, job, run, result, memory);
    write_text_file(job.folder / "summary.json",
                    train_json(result));  // last, as it marks the run as finished
    return saved;
  };
  // A profile and a baseline take a while, and a run that is ended during them keeps its results.
  const bool has_baseline = job.devices.size() > 1 && setup.settings.baseline;
  if (run.ranks[run.lead].stopped || profiles(setup, job, run) || has_baseline) save_results();
  if (run.ranks[run.lead].stopped)
    fail(Failure::interrupted, "interrupted after the last step. The whole run is saved in {}",
         result.folder);
  if (profiles(setup, job, run)) result.profile = measure_profile(setup, run);
  if (job.steps_done < job.steps) result.speedup = measure_speedup(setup, run.images_per_second, out);

  if (const Cluster* cluster = Cluster::current(); cluster != nullptr && cluster->spans_machines())
    result.advice.push_back(fmt::format("The run's folder is on {}.", cluster->machines()[run.lead]));
  if (const auto advice = slow_input_advice(job.data, largest_input_share(result), job.cuda)) {
    result.advice.push_back(*advice);
  } else if (too_small_to_scale(setup, job.plan)) {
    result.advice.push_back(
        fmt::format("This run is too small to keep {0} devices busy. For one that scales, try\n"
                    "  dpdemo --config configs/resnet50.toml --gpus {0}",
                    job.devices.size()));
  }
  const std::string saved = save_results();
  return {summary_text(result) + (result.profile ? profile_text(*result.profile) : "") + saved,
          train_json(result)};
}

}  // namespace

Answer train_command(const Options& options, std::FILE* out) {
  std::vector<std::string> notes;
  const bool resuming = options.has("resume");
  const Setup setup =
      with_shares(Setup(resuming ? resumed_options(options, notes) : options, Purpose::run), out);
  const Plan plan = plan_within_memory(setup);
  if (!resuming) notes = check_init(setup, plan);
  require_agreement(setup, plan);
  Job job = saving_job(setup, plan);

  // In a cluster every process comes this way. One has the folder, and the others only hear of it.
  std::optional<RunFolder> folder;
  if (owns_run(plan)) job.folder = folder.emplace(setup).path();
  if (folder && resuming) job.checkpoint = checkpoint_to_resume(job.folder, setup, plan);
  job.folder = from_owner(plan, job.folder.string());
  job.steps_done = std::stoll(from_owner(plan, std::to_string(job.checkpoint ? job.checkpoint->step : 0)));
  // A lone step is all that the speed has to go by, so it gets the timers only if the user asks.
  job.traces = setup.options.toggle("trace") || job.steps - job.steps_done > 1;
  const bool finished = folder && job.steps_done == job.steps && is_finished(job.folder, job.steps);
  if (from_owner(plan, finished ? "finished" : "") == "finished")
    return folder ? already_finished(job) : Answer{};

  TrainResult result{.overview = setup.overview(plan),
                     .steps = job.steps,
                     .resumed_after = job.steps_done,
                     .folder = job.folder.string()};
  if (resuming) std::ranges::copy(check_resumed_start(setup, job), std::back_inserter(notes));
  std::ranges::copy(notes, std::back_inserter(result.overview.notes));
  job.observer = [&] {
    // Only now, so that a run that fails to start changes nothing.
    begin_run(setup, job.folder, job.steps_done);
    return std::make_unique<Display>(result.overview, job, out);
  };
  const JobResult run = run_to_the_end(job, result.overview);
  if (folder) return conclude(setup, job, run, result, out);
  if (profiles(setup, job, run)) measure_profile(setup, run);
  return {};
}

}  // namespace dpdemo
