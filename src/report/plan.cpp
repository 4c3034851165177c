#include "report/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/units.h"
#include "report/json.h"

namespace dpdemo {
namespace {

constexpr size_t most_drawn_layers = 16;

void add_answer(Document& document, const PlanResult& result) {
  const DeviceSummary& fullest =
      *std::ranges::max_element(result.overview.devices, {}, [](const DeviceSummary& device) {
        return static_cast<double>(device.planned_bytes) / static_cast<double>(device.capacity_bytes);
      });
  document.note(result.fits ? "It fits." : "It does not fit.");
  std::vector<Row> rows{
      {"memory", fmt::format("{} of {}{} (planned)", format_bytes(fullest.planned_bytes),
                             format_bytes(fullest.capacity_bytes),
                             result.overview.devices.size() > 1 ? " on the fullest device" : "")}};
  if (result.estimate) {
    rows.push_back(
        {"speed", fmt::format("{} images/s{} (estimated)", format_figure(result.estimate->images_per_second),
                              result.fits ? "" : ", if there were memory enough")});
  }
  document.facts(std::move(rows));
  if (!result.fits) document.note("A run would stop with: " + result.shortage);
}

std::string estimated_speedup_text(const SpeedEstimate& estimate) {
  const Speedup& speedup = estimate.speedup;
  if (!speedup.value) return "none: " + speedup.reason;
  if (estimate.devices.size() == 1) return "1x: one device is its own baseline";
  return fmt::format("{:.2f}x the first card alone ({} images/s, {} at a time), efficiency {:.0f}%",
                     *speedup.value, format_figure(speedup.baseline_images_per_second),
                     format_count(speedup.baseline_micro_batch),
                     100 * *speedup.value / static_cast<double>(estimate.devices.size()));
}

std::string length_text(double seconds) {
  constexpr double day = 24 * 3600;
  return seconds < 3 * day ? format_duration(seconds) : format_figure(seconds / day) + " days";
}

void add_speed(Document& document, const PlanResult& result, const StepViews& step) {
  const SpeedEstimate& estimate = *result.estimate;
  const bool several = estimate.devices.size() > 1;
  document.heading(fmt::format("Speed{} (estimated)", result.fits ? "" : ", if there were memory enough"));
  std::vector<Row> rows{
      {"step", format_figure(1000 * estimate.step_seconds) + " ms"},
      {"speed", format_figure(estimate.images_per_second) + " images/s"},
      {"speedup", estimated_speedup_text(estimate)},
      {"time to train", fmt::format("{}, for {} steps", length_text(estimate.training_seconds()),
                                    format_count(estimate.steps))}};
  if (several) rows.push_back({"link", estimate.link});
  document.facts(std::move(rows));
  if (several) {
    const char* waiting = result.overview.stages > 1 ? "waiting for other devices (pipeline bubble)"
                                                     : "waiting for other devices";
    add_device_table(document, {"compute", "waiting on the link", waiting}, estimate.devices.size(),
                     [&](size_t rank) {
                       const EstimatedSplit& split = estimate.devices[rank];
                       return Row{percent(split.compute), percent(split.link), percent(split.bubble)};
                     });
  }
  add_speed_figures(document, result.overview, estimate.speedup, step, "estimated");
  document.note(caveat_text(estimate.error));
}

chart::Figure layers_figure(const PlanResult& result) {
  std::vector<int64_t> sizes;
  std::ranges::transform(result.layers, std::back_inserter(sizes), &LayerSummary::saved_bytes);
  std::ranges::sort(sizes, std::greater());
  const int64_t least = sizes.at(std::min(sizes.size(), most_drawn_layers) - 1);
  chart::Bars bars{memory_axis};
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

chart::Figure in_use_figure(const std::vector<Curve>& in_use) {
  chart::Plot plot{{.quantity = "progress", .unit = "instructions", .whole = true}, memory_axis};
  for (const Curve& curve : in_use) {
    if (std::ranges::find(in_use, curve.points, &Curve::points)->name != curve.name) continue;
    // The highest of each run of neighbours, where a mean would lose the peak.
    chart::Series& series = plot.series.emplace_back(chart::Series{curve.name, {}, chart::Style::line});
    const size_t stride = curve.points.size() / 500 + 1;
    for (size_t index = 0; index < curve.points.size(); ++index) {
      if (index % stride == 0) series.points.push_back(curve.points[index]);
      series.points.back().y = std::max(series.points.back().y, curve.points[index].y);
    }
  }
  return {"memory-step", "Memory in use through a step", "planned", plot,
          "It climbs in a forward pass, and falls as the backward pass frees the activations. Devices that "
          "are alike share a line."};
}

void add_layers(Document& document, const PlanResult& result) {
  document.heading(
      fmt::format("Layers, for one micro-batch of {} (planned)", result.overview.devices[0].micro_batch));
  std::vector<Row> rows{{"layer", "stage", "output", "parameters", "MFLOP per image", "kept for backward"}};
  for (const LayerSummary& layer : result.layers) {
    const bool pools = !layer.before_pooling.empty();
    const std::string stage = std::to_string(layer.stage);
    rows.push_back({layer.name, stage, pools ? layer.before_pooling : layer.output,
                    format_count(layer.parameters), fmt::format("{:.1f}", layer.flops_per_image / 1e6),
                    format_bytes(layer.saved_bytes)});
    // A pooling has no weights, and is planned as the end of the layer before it.
    if (pools) rows.push_back({"  then pooling", stage, layer.output});
  }
  document.table(std::move(rows), "lr");
}

void add_estimate(Json& json, const SpeedEstimate& estimate) {
  json["link"] = estimate.link;
  json["step_seconds"] = estimate.step_seconds;
  json["images_per_second"] = estimate.images_per_second;
  json.update(speedup_json(estimate.speedup));
  json["steps"] = estimate.steps;
  json["training_seconds"] = estimate.training_seconds();
  json["calibration"] = calibration_note(estimate.error);
  for (size_t rank = 0; rank < estimate.devices.size(); ++rank) {
    const EstimatedSplit& split = estimate.devices[rank];
    json["devices"][rank]["step_split"] = {
        {"compute", split.compute}, {"link", split.link}, {"bubble", split.bubble}};
  }
}

}  // namespace

Document describe(const PlanResult& result, const MemoryCurve& memory, const StepViews& step,
                  const std::vector<Curve>& in_use) {
  const Overview& overview = result.overview;
  Document document{fmt::format("Plan for {} on {}", overview.model, overview.data)};
  add_answer(document, result);
  document.append(describe(overview));

  document.heading("Memory (planned)");
  add_memory_table(document, overview);
  document.note("  peak: " + per_device(overview, &DeviceSummary::peak_at));
  add_memory_figures(document, overview, memory);
  if (!result.layers.empty()) document.figure(layers_figure(result));
  if (!step.trace && !in_use.empty()) document.figure(in_use_figure(in_use));

  if (result.estimate) add_speed(document, result, step);
  add_layers(document, result);
  document.add(Document::Listing{result.programs}, Document::Shown::in_terminal);
  return document;
}

std::string plan_json(const PlanResult& result) {
  Json json = overview_json(result.overview, result.estimate ? "estimated" : "planned");
  json["fits"] = result.fits;
  if (!result.fits) json["shortage"] = result.shortage;
  if (result.estimate) add_estimate(json, *result.estimate);
  for (const LayerSummary& layer : result.layers) {
    json["layers"].push_back({{"name", layer.name},
                              {"stage", layer.stage},
                              {"output", layer.output},
                              {"parameters", layer.parameters},
                              {"saved_bytes", layer.saved_bytes},
                              {"flops_per_image", layer.flops_per_image},
                              {"before_pooling", text_or_null(layer.before_pooling)}});
  }
  if (!result.programs.empty()) json["programs"] = result.programs;
  return dump(json);
}

}  // namespace dpdemo
