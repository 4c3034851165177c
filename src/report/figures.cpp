#include "report/figures.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "core/units.h"
#include "report/text.h"

namespace dpdemo {
namespace {

using namespace chart;

constexpr size_t most_named_classes = 20;

std::string classes_text(const std::vector<std::string>& classes) {
  const size_t named = std::min(classes.size(), most_named_classes);
  const std::string more = named < classes.size() ? fmt::format(" and {} more", classes.size() - named) : "";
  return fmt::format("{}{}", fmt::join(std::span(classes).first(named), ", "), more);
}

std::string first_of(size_t devices) {
  if (devices <= most_drawn_devices) return "";
  return fmt::format(" These are the first {} of {} devices.", most_drawn_devices, devices);
}

std::string label_of(const TracedWork& work) {
  if (work.micro_batch > 0) return std::to_string(work.micro_batch);
  return work.activity == Activity::link ? work.name.substr(0, work.name.find(' ')) : work.layer;
}

Lane lane_of(const char* name, const std::vector<TracedWork>& all) {
  Lane lane{name};
  lane.spans.reserve(all.size());
  for (const TracedWork& work : all)
    lane.spans.push_back({work.start, work.end, static_cast<int>(work.activity), label_of(work)});
  return lane;
}

Track track_of(const DeviceTrace& device, size_t rank) {
  Track track{fmt::format("device {}: {}", rank, device.name), {lane_of("compute", device.compute)}};
  if (!device.link.empty()) track.lanes.push_back(lane_of("link", device.link));
  if (!device.input.empty()) track.lanes.push_back(lane_of("input", device.input));
  track.memory.reserve(device.compute.size());
  for (const TracedWork& work : device.compute)
    track.memory.push_back({work.start, static_cast<double>(work.live_bytes)});
  return track;
}

}  // namespace

Axis loss_axis(const Overview& overview) {
  const bool gan = overview.generator_parameters > 0;
  return gan ? Axis{"loss", "mean per image"} : Axis{"cross-entropy loss", "nats"};
}

std::string training_basis(bool emulated) { return emulated ? "measured, on emulated CUDA" : "measured"; }

std::vector<Row> overview_facts(const Overview& overview) {
  std::vector<Row> facts{
      {"model", fmt::format("{}, with {} parameters", overview.model, format_count(overview.parameters))},
      {"data", fmt::format("{}: {} images of {}", overview.data, format_count(overview.training_images),
                           overview.image_shape)}};
  if (!overview.classes.empty() && overview.data != "synthetic")
    facts.push_back({"classes", classes_text(overview.classes)});
  facts.push_back({"devices", devices_text(overview)});
  facts.push_back(
      {"batch", fmt::format("{} images, in {}", format_count(overview.batch), overview.precision)});
  return facts;
}

void add_memory_bar(Bars& bars, std::string name, const DeviceSummary& device) {
  Bar& bar = bars.bars.emplace_back(Bar{std::move(name), {}, format_bytes(device.planned_bytes)});
  bars.parts.clear();
  for (const NamedBytes& kind : device.bytes) {
    bars.parts.push_back(kind.name);
    bar.values.push_back(static_cast<double>(kind.bytes));
  }
}

Figure memory_figure(const Overview& overview) {
  Bars bars{memory_axis};
  std::set<int64_t> capacities;
  int64_t most = 0;
  for (size_t rank = 0; rank < std::min(overview.devices.size(), most_drawn_devices); ++rank) {
    const DeviceSummary& device = overview.devices[rank];
    add_memory_bar(bars, fmt::format("device {}", rank), device);
    capacities.insert(device.capacity_bytes);
    most = std::max(most, device.planned_bytes);
  }
  std::string caption = "What each device needs at the peak of a step.";
  for (const int64_t capacity : capacities) {
    if (capacity / 4 < most)
      bars.guides.push_back({"capacity " + format_bytes(capacity), static_cast<double>(capacity)});
  }
  if (bars.guides.empty())
    caption += fmt::format(" The capacity, {}, is far to the right.", format_bytes(*capacities.begin()));
  return {"memory", "Memory by kind", "planned", bars, caption + first_of(overview.devices.size())};
}

Figure memory_curve_figure(const MemoryCurve& curve) {
  const std::string size = curve.of_micro_batch ? "micro-batch" : "batch";
  Plot plot{
      .x = {.quantity = size, .unit = "images", .whole = true}, .y = memory_axis, .x_guides = {curve.mark}};
  const MemoryPoint& last = curve.points.back();
  plot.y_guides = {
      {"capacity " + format_bytes(last.capacity_bytes), static_cast<double>(last.capacity_bytes)}};
  for (size_t kind = 0; kind < last.bytes.size(); ++kind) {
    Series series{last.bytes[kind].name, {}, Style::area, static_cast<int>(kind)};
    // Where devices differ, another may be the fullest at another size. Its bytes belong under another line.
    for (const MemoryPoint& point : curve.points) {
      if (point.capacity_bytes != last.capacity_bytes) continue;
      series.points.push_back(
          {static_cast<double>(point.size), static_cast<double>(point.bytes[kind].bytes)});
    }
    if (last.bytes[kind].bytes > 0) plot.series.push_back(std::move(series));
  }
  // What grows goes on top.
  std::stable_partition(plot.series.begin(), plot.series.end(),
                        [](const Series& series) { return series.name != "activations"; });
  return {"memory-batch", "Memory against " + size + " size", "planned, for the fullest device", plot,
          "Activations grow with the " + size +
              ", and the network's own state does not. Above the capacity, a run is refused."};
}

Figure timeline_figure(const StepTrace& trace) {
  Timeline timeline{{"forward", "backward", "update and upkeep", "link", "input"}};
  const std::vector<DeviceTrace>& devices = trace.devices;
  for (size_t rank = 0, first_alike = 0; rank < std::min(devices.size(), most_drawn_devices); ++rank) {
    // In an estimate, replicas on equal cards do just the same. Two of them show that well enough.
    if (rank >= 2 && devices[rank] == devices[rank - 1] && devices[rank] == devices[rank - 2]) {
      timeline.tracks.back().name =
          fmt::format("each of devices {} to {}: {}", first_alike, rank, devices[rank].name);
    } else {
      timeline.tracks.push_back(track_of(devices[rank], rank));
      first_alike = rank;
    }
  }
  std::string caption = "A gap in a compute lane is time in which the device waits.";
  if (std::ranges::any_of(trace.devices.at(0).compute, &TracedWork::micro_batch))
    caption += " The numbers count the micro-batches.";
  if (!trace.estimated && !devices[0].link.empty())
    caption += " A link's block includes the wait for the other devices.";
  if (!trace.estimated)
    caption += " This step had a timer around each instruction, so it can be slower than the others.";
  if (trace.cut_short) caption += " The step has too many instructions, so this is only its beginning.";
  return {"timeline", trace.estimated ? "Timeline of a step" : fmt::format("Timeline of step {}", trace.step),
          fmt::format("times {}, memory planned", trace.basis()), timeline,
          caption + first_of(trace.devices.size())};
}

Figure roofline_figure(const RooflineView& view) {
  const double unit = view.flops_per_second >= 1e12 ? 1e12 : 1e9;
  const double ridge = view.flops_per_second / view.bytes_per_second;
  Plot plot{.x = {"arithmetic intensity", "FLOP per byte", true},
            .y = {"speed", unit == 1e12 ? "TFLOP/s" : "GFLOP/s", true}};
  double least = ridge / 4;
  double most = ridge * 4;
  double all_seconds = 0;
  double other_seconds = 0;
  for (const OperatorProfile& entry : view.instructions) {
    all_seconds += entry.seconds;
    if (entry.flops == 0) other_seconds += entry.seconds;
    if (entry.flops == 0 || entry.seconds <= 0) continue;
    const auto found = std::ranges::find(plot.series, entry.name, &Series::name);
    Series& series =
        found != plot.series.end() ? *found : plot.series.emplace_back(Series{entry.name, {}, Style::dots});
    const double intensity = entry.flops / entry.bytes;
    series.points.push_back({intensity, entry.flops / entry.seconds / unit});
    least = std::min(least, intensity / 1.5);
    most = std::max(most, intensity * 1.5);
  }
  std::ranges::sort(plot.series, {}, &Series::name);
  const double peak = view.flops_per_second / unit;
  plot.series.push_back({fmt::format("limits: {} and {}", format_rate(view.bytes_per_second, "B/s"),
                                     format_rate(view.flops_per_second, "FLOP/s")),
                         {{least, peak * least / ridge}, {ridge, peak}, {most, peak}},
                         Style::line,
                         grey});
  const std::string above =
      view.estimated ? ""
                     : " A dot can lie above the line if it works from the cache, or saves multiplications.";
  return {"roofline", "Roofline",
          fmt::format("{}, for {}", view.estimated ? "estimated" : "measured", view.device), plot,
          fmt::format(
              "A dot for each convolution and matrix product. Under the slope the memory's bandwidth limits "
              "it, and under the flat part the arithmetic does.{} The other operators only move bytes, and "
              "take {} of the operators' time.",
              above, percent(other_seconds / all_seconds))};
}

Figure speedup_figure(std::vector<Series> series, std::string basis) {
  std::set<double> counts{1};
  for (const Series& each : series) {
    for (const Point& point : each.points) counts.insert(point.x);
  }
  const double most = *counts.rbegin();
  series.insert(series.begin(), {"ideal", {{0, 0}, {most, most}}, Style::dashed, grey});
  return {"speedup", "Speedup against the ideal", std::move(basis),
          Plot{{.quantity = "devices", .unit = "count", .ticks = {counts.begin(), counts.end()}},
               {"speedup", "times one device"},
               std::move(series)}};
}

}  // namespace dpdemo
