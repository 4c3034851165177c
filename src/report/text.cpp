#include "report/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/units.h"
#include "report/ceilings.h"
#include "report/table.h"

namespace dpdemo {
namespace {

// One value if all devices agree on it, and each device's otherwise.
template <class Describe>
std::string per_device(const Overview& overview, Describe describe) {
  std::vector<std::string> values;
  std::ranges::transform(overview.devices, std::back_inserter(values), describe);
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return values[0];
  return fmt::format("{}", fmt::join(values, " / "));
}

std::string rate_text(double images_per_second) { return format_figure(images_per_second) + " images/s"; }

std::string batch_text(const Overview& overview) {
  std::string text = fmt::format(
      "{} in total, {} per device", format_count(overview.batch),
      per_device(overview, [](const DeviceSummary& device) { return format_count(device.images); }));
  if (std::ranges::any_of(overview.devices,
                          [](const DeviceSummary& device) { return device.micro_batches > 1; })) {
    text += ", in micro-batches of " + per_device(overview, [](const DeviceSummary& device) {
              return format_count(device.micro_batch);
            });
  }
  return text;
}

// `measured` is empty before a run.
std::string memory_text(const Overview& overview, const std::vector<DeviceMeasurement>& measured) {
  std::vector<Row> rows{{"device"}};
  for (const NamedBytes& kind : overview.devices[0].bytes) rows[0].push_back(kind.name);
  rows[0].emplace_back("planned");
  if (!measured.empty()) rows[0].emplace_back("measured peak");
  rows[0].emplace_back("capacity");
  for (size_t rank = 0; rank < overview.devices.size(); ++rank) {
    const DeviceSummary& device = overview.devices[rank];
    Row& row = rows.emplace_back(Row{std::to_string(rank)});
    for (const NamedBytes& kind : device.bytes) row.push_back(format_bytes(kind.bytes));
    row.push_back(format_bytes(device.planned_bytes));
    if (!measured.empty()) row.push_back(format_bytes(measured[rank].peak_bytes));
    row.push_back(format_bytes(device.capacity_bytes));
  }
  std::string text = format_table(rows, "lr");
  if (!measured.empty()) text += fmt::format("  measured peak: {}\n", measured[0].peak_source);
  return text + fmt::format("  capacity: {}\n", per_device(overview, [](const DeviceSummary& device) {
                              return device.capacity_source;
                            }));
}

std::string speedup_text(const TrainResult& result) {
  const Speedup& speedup = result.speedup;
  if (!speedup.value) return "not measured: " + speedup.reason;
  if (result.devices.size() == 1) return "1x: one device is its own baseline";
  std::string baseline = rate_text(speedup.baseline_images_per_second);
  if (speedup.baseline_micro_batch < result.overview.batch) {
    baseline += fmt::format(", in micro-batches of {}", speedup.baseline_micro_batch);
  }
  return fmt::format("{:.2f}x one device ({}), efficiency {:.0f}%{}", *speedup.value, baseline,
                     100 * result.efficiency().value_or(0),
                     result.overview.shared ? ", on shared hardware" : "");
}

std::string split_text(const TrainResult& result) {
  if (!result.images_per_second) return "";
  std::vector<Row> rows{{"device", "compute", "waiting on the link", "input"}};
  for (size_t rank = 0; rank < result.devices.size(); ++rank) {
    const StepSplit split = result.devices[rank].split.value_or(StepSplit{});
    rows.push_back({std::to_string(rank), percent(split.compute), percent(split.link), percent(split.input)});
  }
  const double seconds = static_cast<double>(result.overview.batch) / *result.images_per_second;
  return fmt::format("\nA step of {} (measured)\n{}", format_time(seconds), format_table(rows, "lr"));
}

std::string curve_text(const Ceiling& ceiling) {
  constexpr int width = 40;  // characters up to the capacity
  std::vector<Row> rows{{ceiling.of_micro_batch ? "micro-batch" : "batch", "activations", "planned",
                         fmt::format("{:>{}}", "capacity |", width + 1)}};
  for (const MemoryPoint& point : ceiling.curve) {
    const auto characters = [&](int64_t bytes) {
      const double share = static_cast<double>(bytes) / static_cast<double>(point.capacity_bytes);
      return static_cast<size_t>(std::ceil(std::min(share, 1.3) * width));
    };
    const int64_t activations = std::ranges::find(point.bytes, "activations", &NamedBytes::name)->bytes;
    std::string bar(characters(point.planned_bytes - activations), '=');
    bar.resize(characters(point.planned_bytes), '#');
    bar.resize(std::max<size_t>(bar.size(), width), ' ');
    bar.insert(bar.begin() + width, '|');
    if (point.planned_bytes > point.capacity_bytes) bar += " out of memory";
    rows.push_back(
        {format_count(point.size), format_bytes(activations), format_bytes(point.planned_bytes), bar});
  }
  return "\nMemory of the fullest device (planned): # activations, = everything else\n" +
         format_table(rows, "rrrl");
}

std::string ceiling_text(const Ceiling& ceiling) {
  std::string text = header_text(ceiling.overview);
  if (ceiling.largest == 0) return text + fmt::format("\nNothing fits (planned): {}\n", ceiling.shortage);
  const char* what = ceiling.of_micro_batch ? "micro-batch" : "batch";
  text += ceiling.by_allocation ? "\nThe hardware's ceiling, found by real allocation (measured)\n"
                                : "\nThe plan's ceiling: where the planned bytes pass the capacity\n";
  text += format_table({{fmt::format("largest {}", what), format_count(ceiling.largest)},
                        {"recommended", format_count(ceiling.recommended) + ", which leaves a margin"},
                        {ceiling.verified ? "verified" : "not verified", ceiling.proof}},
                       "l");
  return text + fmt::format("\nMemory at the largest {} (planned)\n", what) +
         memory_text(ceiling.overview, {}) + curve_text(ceiling);
}

std::string parameters_text(const Overview& overview) {
  if (overview.generator_parameters > 0) {
    return fmt::format("{} + {} parameters", format_count(overview.generator_parameters),
                       format_count(overview.discriminator_parameters));
  }
  const int64_t frozen = overview.frozen_parameters;
  return format_count(overview.parameters) + " parameters" +
         (frozen > 0 ? ", " + format_count(frozen) + " frozen" : "");
}

}  // namespace

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string format_figure(double value) {
  return value < 100 ? fmt::format("{:.3g}", value) : format_count(std::llround(value));
}

std::string devices_text(const Overview& overview) {
  const std::string names = per_device(overview, [](const DeviceSummary& device) { return device.name; });
  const bool alike = names == overview.devices[0].name;
  return fmt::format(
      "{}{}, {} mode{}", alike ? fmt::format("{} x ", overview.devices.size()) : "", names, overview.mode,
      !overview.shared ? "" : (overview.backend == "cpu" ? ", on shared cores" : ", on a shared card"));
}

std::string header_text(const Overview& overview, const std::vector<Row>& more) {
  std::string text =
      fmt::format("{} ({}) on {} ({} images of {}{})\n", overview.model, parameters_text(overview),
                  overview.data, format_count(overview.training_images), overview.image_shape,
                  overview.classes.empty() ? "" : fmt::format(", {} classes", overview.classes.size()));
  for (const std::string& note : overview.notes) text += note + "\n";
  std::vector<Row> rows{{"devices", devices_text(overview)}};
  for (const std::string& pair : overview.wiring) rows.push_back({"wiring", pair});
  for (int stage = 0; overview.stages > 1 && stage < overview.stages; ++stage) {
    const DeviceSummary& device = overview.devices[stage];
    rows.push_back(
        {fmt::format("stage {}", stage), fmt::format("{} to {}", device.first_layer, device.last_layer)});
  }
  if (overview.stages > 1) rows.push_back({"schedule", overview.schedule});
  rows.push_back({"precision", overview.precision});
  rows.push_back({"batch", batch_text(overview)});
  rows.insert(rows.end(), more.begin(), more.end());
  return text + format_table(rows, "l");
}

std::string summary_text(const TrainResult& result) {
  const Overview& overview = result.overview;
  std::vector<Row> rows;
  if (!result.evaluations.empty()) {
    const AccuracyAt& last = result.evaluations.back();
    rows.push_back({"accuracy", fmt::format("{:.2f}% of {} test images", 100 * last.accuracy,
                                            format_count(last.images))});
  }
  rows.push_back({"loss", fmt::format("{:.4f} at step {}", result.loss, format_count(result.steps))});
  std::vector<std::string> losses;
  losses.reserve(result.phase_losses.size());
  for (const auto& [name, loss] : result.phase_losses) losses.push_back(fmt::format("{} {:.4g}", name, loss));
  if (!losses.empty()) rows.push_back({"latest losses", fmt::format("{}", fmt::join(losses, ", "))});
  if (result.loss_scale) {
    rows.push_back({"loss scale", fmt::format("{}; {} step(s) overflowed and were skipped",
                                              *result.loss_scale, result.skipped_steps)});
  }
  const char* untimed = overview.emulated ? "not measured: the GPUs are emulated" : "not measured";
  rows.push_back({"speed", result.images_per_second ? rate_text(*result.images_per_second) : untimed});
  rows.push_back({"speedup", speedup_text(result)});
  if (const auto idle = result.idle_share(); idle && overview.stages > 1) {
    rows.push_back({"idle share", fmt::format("{}; with even stages, {} = {} (planned)", percent(*idle),
                                              overview.idle_formula, percent(overview.ideal_idle_share))});
  }
  for (size_t rank = 0; rank < result.devices.size(); ++rank) {
    if (result.devices[rank].throttled.empty()) continue;
    rows.push_back({"throttled", fmt::format("device {} slowed its clocks for {}", rank,
                                             fmt::join(result.devices[rank].throttled, " and "))});
  }

  std::string text = "\nResult (measured)\n" + format_table(rows, "l") + split_text(result) +
                     "\nMemory (planned, beside the measured peak)\n" +
                     memory_text(overview, result.devices) + "\n";
  for (const std::string& advice : result.advice) text += advice + "\n";
  return text + fmt::format("Saved in {}\n", result.folder);
}

std::string plan_text(const PlanResult& result) {
  const Overview& overview = result.overview;
  std::vector<Row> rows{{"layer", "stage", "output", "parameters", "MFLOP per image", "kept for backward"}};
  for (const LayerSummary& layer : result.layers) {
    rows.push_back({layer.name, std::to_string(layer.stage), layer.output, format_count(layer.parameters),
                    fmt::format("{:.1f}", layer.flops_per_image / 1e6), format_bytes(layer.saved_bytes)});
  }
  std::string text =
      header_text(overview) + result.programs +
      fmt::format("\nLayers, for one micro-batch of {} (planned)\n", overview.devices[0].micro_batch) +
      format_table(rows, "lr") + "\nMemory (planned)\n" + memory_text(overview, {});
  text +=
      "  peak: " + per_device(overview, [](const DeviceSummary& device) { return device.peak_at; }) + "\n\n";
  return text + (result.fits ? "It fits.\n" : fmt::format("It does not fit: {}\n", result.shortage));
}

std::string ceilings_text(const std::vector<Ceiling>& ceilings) {
  if (ceilings.size() == 1) return ceiling_text(ceilings[0]);
  const Overview& first = ceilings[0].overview;
  std::vector<Row> rows{
      {"flags", "devices", "precision", "capacity", "limit on", "largest", "recommended", "ceiling"}};
  for (const Ceiling& ceiling : ceilings) {
    const Overview& overview = ceiling.overview;
    rows.push_back(
        {ceiling.flags, devices_text(overview), overview.precision,
         per_device(overview,
                    [](const DeviceSummary& device) { return format_bytes(device.capacity_bytes); }),
         ceiling.of_micro_batch ? "micro-batch" : "batch", format_count(ceiling.largest),
         format_count(ceiling.recommended),
         ceiling.by_allocation ? "measured" : (ceiling.verified ? "planned, verified" : "planned")});
  }
  return fmt::format("Memory ceilings for {} on {} ({})\n", first.model, first.data, first.image_shape) +
         format_table(rows, "lllrlrrl");
}

}  // namespace dpdemo
