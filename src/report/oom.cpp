#include "report/oom.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/units.h"
#include "report/json.h"

namespace dpdemo {
namespace {

// A terminal's version of the chart of memory against the batch.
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

void add_curve_figure(Document& document, const Ceiling& ceiling) {
  if (ceiling.curve.size() < 2) return;
  const chart::Guide mark{"largest: " + format_count(ceiling.largest), static_cast<double>(ceiling.largest)};
  document.figure(
      for_flags(memory_curve_figure({ceiling.of_micro_batch, ceiling.curve, mark}), ceiling.flags));
}

void add_ceiling(Document& document, const Ceiling& ceiling) {
  document.append(describe(ceiling.overview));
  const char* what = ceiling.of_micro_batch ? "micro-batch" : "batch";
  if (ceiling.largest == 0) {
    document.note("Nothing fits (planned): " + ceiling.shortage);
  } else {
    document.heading(ceiling.by_allocation ? "The hardware's ceiling, found by real allocation (measured)"
                                           : "The plan's ceiling: where the planned bytes pass the capacity");
    document.facts({{fmt::format("largest {}", what), format_count(ceiling.largest)},
                    {"recommended", format_count(ceiling.recommended) + ", which leaves a margin"},
                    {ceiling.verified ? "verified" : "not verified", ceiling.proof}});
    document.heading(fmt::format("Memory at the largest {} (planned)", what));
    add_memory_table(document, ceiling.overview);
    document.add(Document::Listing{curve_text(ceiling)}, Document::Shown::in_terminal);
  }
  add_curve_figure(document, ceiling);
  document.figure(memory_figure(ceiling.overview));
}

chart::Figure largest_figure(const std::vector<Ceiling>& ceilings) {
  chart::Bars bars{{.quantity = "largest size", .unit = "images", .whole = true}};
  for (const Ceiling& ceiling : ceilings) {
    bars.bars.push_back({ceiling.flags,
                         {static_cast<double>(ceiling.largest)},
                         format_count(ceiling.largest) + (ceiling.of_micro_batch ? " (micro-batch)" : "")});
  }
  const bool probed = std::ranges::all_of(ceilings, &Ceiling::by_allocation);
  return {"ceilings", "The largest batch that fits", probed ? "measured, by real allocation" : "planned",
          bars};
}

void add_comparison(Document& document, const std::vector<Ceiling>& ceilings) {
  document.append(describe_workload(ceilings[0].overview), Document::Shown::on_page);
  document.heading("Memory ceilings for " + workload_text(ceilings[0].overview));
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
  document.table(std::move(rows), "lllrlrrl");
  for (const Ceiling& ceiling : ceilings) add_curve_figure(document, ceiling);
  document.figure(largest_figure(ceilings));
}

Json ceiling_json(const Ceiling& ceiling) {
  Json json = overview_json(ceiling.overview, ceiling.by_allocation ? "measured" : "planned");
  json["max_batch"] = when(!ceiling.of_micro_batch, ceiling.largest);
  json["recommended_batch"] = when(!ceiling.of_micro_batch, ceiling.recommended);
  json["max_micro_batch"] = when(ceiling.of_micro_batch, ceiling.largest);
  json["recommended_micro_batch"] = when(ceiling.of_micro_batch, ceiling.recommended);
  json["ceiling"] = ceiling.by_allocation ? "hardware" : "plan";
  if (ceiling.planned_largest) json["planned_ceiling"] = *ceiling.planned_largest;
  json["verified"] = ceiling.verified;
  json["proof"] = ceiling.proof;
  json["measured_peak_bytes"] = or_null(ceiling.measured_peak_bytes);
  if (ceiling.largest == 0) json["shortage"] = ceiling.shortage;
  json["curve"] = Json::array();
  for (const MemoryPoint& point : ceiling.curve) {
    json["curve"].push_back({{ceiling.of_micro_batch ? "micro_batch" : "batch", point.size},
                             {"planned_bytes", point.planned_bytes},
                             {"fits", point.planned_bytes <= point.capacity_bytes},
                             {"bytes", bytes_json(point.bytes)}});
  }
  return json;
}

}  // namespace

Document describe(const std::vector<Ceiling>& ceilings) {
  const Overview& first = ceilings[0].overview;
  Document document{fmt::format("The memory ceiling for {} on {}", first.model, first.data)};
  ceilings.size() == 1 ? add_ceiling(document, ceilings[0]) : add_comparison(document, ceilings);
  return document;
}

std::string ceilings_json(const std::vector<Ceiling>& ceilings) {
  Json json = ceiling_json(ceilings[0]);
  for (const Ceiling& ceiling : ceilings) {
    if (ceiling.flags.empty()) continue;
    json["comparison"].push_back(ceiling_json(ceiling));
    json["comparison"].back()["flags"] = ceiling.flags;
  }
  return dump(json);
}

}  // namespace dpdemo
