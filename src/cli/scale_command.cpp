#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "cli/commands.h"
#include "cli/comparison.h"
#include "cli/estimating.h"
#include "cli/losses.h"
#include "cli/reports.h"
#include "cli/sizing.h"
#include "cli/step_views.h"
#include "cli/timing.h"
#include "core/error.h"
#include "core/text.h"
#include "report/estimates.h"
#include "report/progress.h"
#include "report/text.h"

namespace dpdemo {
namespace {

constexpr double timed_seconds = 1.5;  // of each repeat
constexpr size_t most_timelines = 4;   // in the report of a comparison
const std::vector<int> usual_counts{1, 2, 4, 8};

// One number of devices, and what has been seen of it.
struct Trial {
  ScalePoint point;
  std::optional<Setup> setup;  // none if it cannot be had
  Plan plan;
  int64_t steps = 0;
  std::vector<Pace> paces;          // by repeat
  std::vector<Estimate> estimates;  // likewise, each from the ceilings that were measured beside it
  std::optional<StepTrace> trace;   // of the latest
};

// The longest of the lists that have a value for each device; 0 if none has.
int listed_devices(const Options& options) {
  size_t longest = options.list("devices").size();
  for (const char* name : {"cores", "memory", "card"}) {
    if (options.list(name).size() > 1) longest = std::max(longest, options.list(name).size());
  }
  return static_cast<int>(longest);
}

// The flags that take the first `count` devices of the user's.
Changes first_devices(const Options& options, int count) {
  Changes changes{{"gpus", std::to_string(count)}};
  const auto shorten = [&](const char* name, size_t length) {
    std::vector<std::string> items = split(options.text(name), ',');
    if (items.size() <= length) return;
    items.resize(length);
    changes.emplace_back(name, fmt::format("{}", fmt::join(items, ",")));
  };
  for (const char* name : {"devices", "cores", "memory", "card"}) shorten(name, count);
  const int64_t stages =
      options.integer("stages", 1, most_devices).value_or(options.text("mode") == "model" ? count : 1);
  shorten("shares", std::max<int64_t>(count / stages, 1));
  if (count == 1) changes.insert(changes.end(), {{"stages", "1"}, {"mode", "single"}});
  if (const std::optional<int64_t> batch = options.integer("device-batch", 1, largest_batch))
    changes.emplace_back("batch", std::to_string(*batch * count));
  return changes;
}

// Every count has devices of the same size: an equal share of the cores, at the largest count that has some.
Changes equal_cores(const Setup& one, const std::vector<int>& counts) {
  if (one.hardware.backend != Backend::cpu || one.options.has("cores")) return {};
  const auto cores = static_cast<int>(one.hardware.devices[0].options.cores.size());
  const int most = *(std::ranges::upper_bound(counts, cores) - 1);
  return {{"cores", std::to_string(cores / most)}};
}

void prepare(Trial& trial, const Setup& asked, std::FILE* out) {
  if (asked.hardware.backend == Backend::cpu && asked.hardware.shared) {
    trial.point.reason =
        "this machine has too few cores, and devices that share them show nothing. For GPUs, add --card.";
    return;
  }
  const Setup shared = with_shares(asked, out);
  Setup setup = accumulating(shared).value_or(shared);
  setup.request.evaluates = false;
  trial.plan = make_plan(setup.request);
  trial.point.overview = setup.overview(trial.plan);
  if (fullness(trial.plan, setup.request.capacities) > 1) {
    trial.point.reason = "it does not fit, even one image at a time. `dpdemo plan` says what would.";
  } else if (setup.hardware.emulated) {
    trial.point.reason = "the GPUs are emulated, so there is nothing to time.";
  } else {
    if (on_listed_cards(setup)) trial.point.link = listed_system(setup).link;
    trial.setup = std::move(setup);
  }
}

// From the most devices down, as the oldest card of a mix decides the precision for all.
std::vector<Trial> prepare_trials(const Setup& one, const Options& options, const std::vector<int>& counts,
                                  std::FILE* out) {
  Setup base = one;
  base.options = changed(options, equal_cores(one, counts));
  std::vector<Trial> trials(counts.size());
  for (size_t index = counts.size(); index-- > 0;) {
    Trial& trial = trials[index];
    trial.point.gpus = counts[index];
    try {
      const Setup setup = base.with(first_devices(options, counts[index]));
      prepare(trial, setup, out);
      base.options.set("precision", std::string(name_of(setup.hardware.precision)));
    } catch (const Error& error) {
      if (error.kind() != Failure::input || counts[index] == 1) throw;
      trial.point.reason = error.what();
    }
  }
  return trials;
}

JobResult run(const Trial& trial, int64_t steps) {
  Job job = trial.setup->job(trial.plan);
  job.steps = steps;
  job.traces = steps > 1;
  job.rate = 0;  // the same work, and it cannot diverge
  return run_job(job);
}

// Enough for whole cycles of the phases that last timed_seconds, after the warm-up.
int64_t steps_to_time(const Trial& trial) {
  const Options& options = trial.setup->options;
  if (options.has("steps") || options.has("epochs")) return trial.setup->steps();
  const auto cycle = static_cast<double>(std::ranges::max(trial.plan.phases, {}, &Phase::every).every);
  const double step_seconds =
      static_cast<double>(trial.plan.graph.workload.batch) / run(trial, 2).images_per_second;
  const auto timed = static_cast<int64_t>(cycle * std::ceil(timed_seconds / step_seconds / cycle));
  return timed + std::min<int64_t>(timed, 3);
}

void measure(Trial& trial) {
  if (trial.steps == 0) trial.steps = steps_to_time(trial);
  const JobResult result = run(trial, trial.steps);
  Pace& pace = trial.paces.emplace_back(Pace{result.images_per_second});
  trial.point.link = result.ranks.size() > 1 ? result.ranks[result.lead].route : "none";
  trial.trace = measured_trace(*trial.setup, trial.plan, result);
  trial.point.measured_peak_bytes.clear();
  for (const RankResult& rank : result.ranks) {
    const double total = rank.times.compute + rank.times.link + rank.times.input;
    pace.splits.push_back({rank.times.compute / total, rank.times.link / total, rank.times.input / total});
    trial.point.measured_peak_bytes.push_back(rank.usage.peak_bytes);
  }
  trial.estimates.push_back(estimate(trial.plan, measured_system(*trial.setup)));
}

// The counts take turns, so that a machine whose speed drifts treats them alike.
void measure_all(std::vector<Trial>& trials, int64_t repeats, std::FILE* out) {
  for (int64_t repeat = 1; repeat <= repeats; ++repeat) {
    for (Trial& trial : trials) {
      if (!trial.setup) continue;
      measure(trial);
      print(out, fmt::format("{} device(s), repeat {} of {}: {} images/s\n", trial.point.gpus, repeat,
                             repeats, format_figure(trial.paces.back().images_per_second)));
    }
  }
}

template <class Step>
std::vector<double> speeds_of(const std::vector<Step>& repeats) {
  std::vector<double> speeds;
  speeds.reserve(repeats.size());
  for (const Step& step : repeats) speeds.push_back(step.images_per_second);
  return speeds;
}

// The middle repeat, at the median speed.
template <class Step>
Step typical(std::vector<Step> repeats) {
  std::ranges::sort(repeats, {}, &Step::images_per_second);
  Step middle = repeats[repeats.size() / 2];
  middle.images_per_second = median(speeds_of(repeats));
  return middle;
}

ScalePoint conclude(const Trial& trial, const Trial& one) {
  ScalePoint point = trial.point;
  if (!trial.setup) return point;
  const Pace pace = typical(trial.paces);
  const Estimate estimated = typical(trial.estimates);
  point.repeats = speeds_of(trial.paces);
  point.images_per_second = pace.images_per_second;
  std::optional<Pace> baseline;
  if (one.setup) {
    baseline = typical(one.paces);
    point.speedup = pace.images_per_second / baseline->images_per_second;
    point.estimated_speedup = estimated.images_per_second / typical(one.estimates).images_per_second;
  }
  if (point.gpus > 1)
    point.losses = find_losses(pace, baseline, estimated, trial.setup->request.layout.stages > 1);
  return point;
}

std::vector<int> device_counts(const Options& options) {
  std::set<int> counts{1};
  for (const Options& item : options.list("gpus"))
    counts.insert(static_cast<int>(item.integer("gpus", 1, most_devices).value_or(1)));
  if (!options.has("gpus")) {
    const int listed = listed_devices(options);
    for (const int count : usual_counts) counts.insert(listed > 0 ? std::min(count, listed) : count);
  }
  return {counts.begin(), counts.end()};
}

// Setting up one device finds most bad flags, before anything is timed.
Setup one_device(const Options& options, const std::vector<Setup>& earlier) {
  if (options.text("mode") == "single")
    options.reject("mode", "a study of scaling needs data, model or sharded.");
  options.choice("mode");
  const bool listed = options.has("card") && options.text("backend") != "cpu";
  const Purpose purpose = listed ? Purpose::study : Purpose::run;
  if (earlier.empty()) return {changed(options, first_devices(options, 1)), purpose};
  Setup like = earlier[0];  // which has read the data already
  like.options = options;
  like.purpose = purpose;
  return like.with(first_devices(options, 1));
}

// A step on the most devices that could be had.
StepViews views_of(const std::vector<Trial>& trials, bool estimated) {
  const auto last = std::find_if(trials.rbegin(), trials.rend(),
                                 [](const Trial& trial) { return trial.setup.has_value(); });
  if (last == trials.rend()) return {};
  return estimated ? estimated_views(*last->setup, last->plan, last->estimates[0]) : StepViews{last->trace};
}

ScaleSeries study_scaling(const Setup& one, const Options& options, std::vector<StepViews>& steps,
                          std::FILE* out) {
  const int64_t repeats = options.integer("repeats", 1, 1000).value_or(3);
  ScaleSeries series{.estimated = on_listed_cards(one), .per_device_batch = options.has("device-batch")};
  std::vector<Trial> trials = prepare_trials(one, options, device_counts(options), out);
  if (!series.estimated) measure_all(trials, repeats, out);
  for (Trial& trial : trials) {
    if (series.estimated && trial.setup) {
      trial.estimates = {estimate(trial.plan, listed_system(*trial.setup))};
      trial.paces = {pace_of(trial.estimates[0])};
    }
    series.points.push_back(conclude(trial, trials[0]));
  }
  if (steps.size() < most_timelines) steps.push_back(views_of(trials, series.estimated));
  return series;
}

}  // namespace

Answer scale_command(const Options& options, std::FILE* out) {
  const std::vector<Changes> all = combinations(options);
  std::vector<Setup> singles;
  singles.reserve(all.size());
  for (const Changes& changes : all) singles.push_back(one_device(changed(options, changes), singles));

  ScaleResult result{.error = estimate_error()};
  std::vector<StepViews> steps;
  for (size_t index = 0; index < all.size(); ++index) {
    const std::string flags = flags_text(all[index]);
    if (!flags.empty() && !on_listed_cards(singles[index])) print(out, flags + "\n");
    result.series.push_back(study_scaling(singles[index], changed(options, all[index]), steps, out));
    result.series.back().flags = flags;
  }
  return {scale_text(result) + save_study(options, "scale", scale_page(result, steps)), scale_json(result)};
}

}  // namespace dpdemo
