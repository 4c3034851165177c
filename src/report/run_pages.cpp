#include <fmt/core.h>

#include <algorithm>

#include "core/units.h"
#include "report/estimates.h"
#include "report/pages.h"
#include "report/text.h"

namespace dpdemo {
namespace {

using namespace chart;

constexpr size_t most_drawn_layers = 16;

Figure curves_figure(const char* name, const char* title, const Axis& axis, const std::vector<Curve>& curves,
                     bool emulated) {
  Plot plot{steps_axis, axis};
  bool means = false;
  for (const Curve& curve : curves) {
    plot.series.push_back({curves.size() > 1 ? curve.name : "", thinned(curve.points), Style::line});
    means = means || plot.series.back().points.size() < curve.points.size();
  }
  return {name, title, training_basis(emulated), plot,
          means ? "Each point is the mean of several steps." : ""};
}

Section training_section(const Overview& overview, const RunRecord& record) {
  Section section{"Training"};
  if (record.losses.empty()) return section;
  section.figures.push_back(
      curves_figure("loss", "Training loss", loss_axis(overview), record.losses, overview.emulated));
  if (record.ada) {
    section.figures.push_back(curves_figure("augmentation", "Adaptive augmentation", {"probability", share},
                                            {*record.ada}, overview.emulated));
  }
  return section;
}

Figure accuracy_figure(const TrainResult& result) {
  std::vector<Point> points;
  points.reserve(result.evaluations.size());
  for (const AccuracyAt& at : result.evaluations)
    points.push_back({static_cast<double>(at.step), at.accuracy});
  const AccuracyAt& last = result.evaluations.back();
  return {"accuracy", "Test accuracy", training_basis(result.overview.emulated),
          Plot{steps_axis,
               {.quantity = "accuracy", .unit = share, .ticks = {0, 0.2, 0.4, 0.6, 0.8, 1}},
               {{"", thinned(points, 100)}}},
          fmt::format("{:.2f}% of {} test images after step {}.", 100 * last.accuracy,
                      format_count(last.images), format_count(last.step))};
}

Section speed_section(const Overview& overview, const Speedup& speedup, const StepViews& step,
                      const char* basis) {
  Section section{"Speed"};
  if (step.trace) section.figures.push_back(timeline_figure(*step.trace));
  const auto devices = static_cast<double>(overview.devices.size());
  if (speedup.value && devices > 1) {
    Figure& figure = section.figures.emplace_back(
        speedup_figure({{overview.mode + " mode", {{1, 1}, {devices, *speedup.value}}}}, basis));
    figure.caption = fmt::format("{:.2f} times one device with the same total batch{}.", *speedup.value,
                                 overview.shared ? ", on shared hardware" : "");
  }
  if (step.roofline) section.figures.push_back(roofline_figure(*step.roofline));
  return section;
}

Section memory_section(const Overview& overview, const MemoryCurve& curve) {
  Section section{"Memory", {memory_figure(overview)}};
  if (curve.points.size() > 1) section.figures.push_back(memory_curve_figure(curve));
  return section;
}

std::optional<RooflineView> measured_roofline(const std::optional<Profile>& profile) {
  if (!profile || !profile->timed) return std::nullopt;
  const DeviceProfile& device = profile->devices[0];
  return RooflineView{false, "device 0: " + device.ceilings.name, device.ceilings.matrix[0].flops_per_second,
                      device.ceilings.memory_bytes_per_second, device.instructions};
}

Figure layers_figure(const PlanResult& result) {
  std::vector<int64_t> sizes;
  std::ranges::transform(result.layers, std::back_inserter(sizes), &LayerSummary::saved_bytes);
  std::ranges::sort(sizes, std::greater());
  const int64_t least = sizes.at(std::min(sizes.size(), most_drawn_layers) - 1);
  Bars bars{memory_axis};
  for (const LayerSummary& layer : result.layers) {
    if (layer.saved_bytes < least) continue;
    bars.bars.push_back(
        {layer.name, {static_cast<double>(layer.saved_bytes)}, format_bytes(layer.saved_bytes)});
  }
  const std::string which = bars.bars.size() < sizes.size()
                                ? fmt::format("The {} of {} layers that keep the most, in their order. ",
                                              bars.bars.size(), sizes.size())
                                : "";
  return {"memory-layers", "Activations kept for the backward pass",
          fmt::format("planned, for one micro-batch of {}", result.overview.devices[0].micro_batch), bars,
          which + "Each is held until the backward pass returns to its layer."};
}

Figure in_use_figure(const std::vector<Curve>& in_use) {
  Plot plot{{.quantity = "progress", .unit = "instructions", .whole = true}, memory_axis};
  for (const Curve& curve : in_use) {
    // The highest of each run of neighbours, where a mean would lose the peak.
    Series& series = plot.series.emplace_back(Series{curve.name, {}, Style::line});
    const size_t stride = curve.points.size() / 500 + 1;
    for (size_t index = 0; index < curve.points.size(); ++index) {
      if (index % stride == 0) series.points.push_back(curve.points[index]);
      series.points.back().y = std::max(series.points.back().y, curve.points[index].y);
    }
  }
  return {"memory-step", "Memory in use through a step", "planned", plot,
          "It climbs in a forward pass, and falls as the backward pass frees the activations."};
}

}  // namespace

Page train_page(const TrainResult& result, const RunRecord& record, const MemoryCurve& memory,
                const std::optional<StepTrace>& trace) {
  const Overview& overview = result.overview;
  Page page{fmt::format("Training {} on {}", overview.model, overview.data), overview_facts(overview)};
  if (result.images_per_second)
    page.facts.push_back({"speed", format_figure(*result.images_per_second) + " images/s (measured)"});

  Section training = training_section(overview, record);
  if (!result.evaluations.empty()) training.figures.push_back(accuracy_figure(result));
  Section speed =
      speed_section(overview, result.speedup, {trace, measured_roofline(result.profile)}, "measured");
  if (overview.emulated) {
    speed.paragraphs.emplace_back("CUDA was emulated, so nothing was timed.");
  } else if (!result.profile) {
    speed.paragraphs.emplace_back("Add --profile for the roofline.");
  }
  const std::string text =
      header_text(overview) + summary_text(result) + (result.profile ? profile_text(*result.profile) : "");
  page.sections = {training,
                   {.heading = "Samples", .images = record.samples},
                   speed,
                   memory_section(overview, memory),
                   {.heading = "In figures", .listing = text}};
  return page;
}

Page unfinished_page(const Overview& overview, const RunRecord& record, const std::string& why) {
  return {fmt::format("Training {} on {}: unfinished", overview.model, overview.data),
          overview_facts(overview),
          {{.heading = "How it ended", .listing = why},
           training_section(overview, record),
           {.heading = "Samples", .images = record.samples},
           memory_section(overview, {})}};
}

Page plan_page(const PlanResult& result, const MemoryCurve& memory, const StepViews& step,
               const std::vector<Curve>& in_use) {
  const Overview& overview = result.overview;
  Page page{fmt::format("Plan for {} on {}", overview.model, overview.data), overview_facts(overview)};
  page.facts.push_back({"fits", result.fits ? "yes (planned)" : "no (planned)"});
  Section& sizes = page.sections.emplace_back(memory_section(overview, memory));
  sizes.figures.push_back(layers_figure(result));
  if (!step.trace) sizes.figures.push_back(in_use_figure(in_use));

  PlanResult brief = result;
  brief.programs.clear();
  std::string text = plan_text(brief);
  if (const auto& estimate = result.estimate) {
    page.facts.push_back({"speed", format_figure(estimate->images_per_second) + " images/s (estimated)"});
    page.sections.push_back(speed_section(overview, estimate->speedup, step, "estimated"));
    page.sections.back().paragraphs.push_back(caveat_text(estimate->error));
    text += estimate_text(*estimate, result.fits);
  }
  page.sections.push_back({.heading = "In figures", .listing = text});
  return page;
}

}  // namespace dpdemo
