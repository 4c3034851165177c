#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "cli/commands.h"
#include "cli/estimating.h"
#include "cli/reports.h"
#include "cli/sizing.h"
#include "cli/step_views.h"
#include "cli/timing.h"
#include "core/error.h"
#include "report/estimates.h"
#include "report/json.h"
#include "report/text.h"

namespace dpdemo {
namespace {

std::vector<LayerSummary> summarize_layers(const Plan& plan) {
  std::vector<LayerSummary> layers;
  for (const LayerCost& cost : layer_costs(plan.graph)) {
    const int index = static_cast<int>(layers.size());
    layers.push_back({.name = plan.graph.layers[index],
                      .stage = stage_of(plan.cuts, index),
                      .output = fmt::format("{}", fmt::join(cost.output, "x")),
                      .parameters = cost.parameters,
                      .saved_bytes = cost.saved_bytes,
                      .flops_per_image = cost.flops / static_cast<double>(plan.graph.workload.images)});
  }
  return layers;
}

// Puts the estimated start and end of a program's first run before each line of its listing.
std::string with_times(const std::string& listing, int repeat, const std::vector<EstimatedSpan>& timeline) {
  auto span = std::ranges::find(timeline, repeat, &EstimatedSpan::repeat);
  std::istringstream lines(listing);
  std::string text = fmt::format("{:>10} {:>10} (ms, estimated)\n", "start", "end");
  for (std::string line; std::getline(lines, line); ++span)
    text += fmt::format("{:10.3f} {:10.3f}{}\n", 1000 * span->start, 1000 * span->end, line);
  return text;
}

std::string list_programs(const Plan& plan, const std::optional<Estimate>& step) {
  std::string text;
  for (size_t rank = 0; rank < plan.devices.size(); ++rank) {
    int index = 0;
    for (const Repeat& repeat : plan.devices[rank].step) {
      const std::string listing = to_string(repeat.program);
      text += fmt::format("\nDevice {}: {}, {} time(s)\n{}", rank, repeat.program.name, repeat.times,
                          step ? with_times(listing, index++, step->devices[rank].timeline) : listing);
    }
  }
  return text;
}

std::string save_pictures(const Setup& setup, const Plan& plan, const PlanResult& result,
                          const std::optional<Estimate>& step) {
  const bool traces = setup.options.toggle("trace");
  if (!traces && !setup.options.has("out")) return "";
  const StepViews views =
      step ? estimated_views(setup, plan, *step, traces ? plan.devices.size() : most_drawn_devices)
           : StepViews{};
  return save_study(setup.options, "plan",
                    plan_page(result, memory_around(setup, plan), views, bytes_in_use(plan)),
                    traces && views.trace ? &*views.trace : nullptr);
}

}  // namespace

Answer plan_command(const Options& options, std::FILE* out) {
  const Setup setup = with_shares(Setup(options, Purpose::study), out);
  if (options.toggle("trace") && !on_listed_cards(setup))
    options.reject(
        "trace",
        "a plan has no times without --card. Add that, or trace a real step with `dpdemo train --trace`.");
  const Plan plan = make_plan(setup.request);
  PlanResult result{.overview = setup.overview(plan),
                    .fits = fullness(plan, setup.request.capacities) <= 1,
                    .layers = summarize_layers(plan)};
  if (!result.fits) result.shortage = explain_shortage(setup, plan);
  std::optional<Estimate> step;
  if (on_listed_cards(setup)) {
    try {
      step = estimate(plan, listed_system(setup));
      result.estimate = describe_estimate(setup, *step);
    } catch (const Error& error) {
      if (error.kind() != Failure::input) throw;
      // The memory does not depend on the link or on the cards' rates, so it is still worth giving.
      result.overview.notes.push_back(std::string("The speed cannot be estimated. ") + error.what());
    }
  }
  if (options.toggle("programs")) result.programs = list_programs(plan, step);
  return {plan_text(result) + (result.estimate ? estimate_text(*result.estimate, result.fits) : "") +
              save_pictures(setup, plan, result, step),
          plan_json(result)};
}

}  // namespace dpdemo
