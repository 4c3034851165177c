#include "report/profile.h"

#include <fmt/format.h>

namespace dpdemo {
namespace {

constexpr size_t slowest_shown = 8;

Row time_row(const std::string& name, const std::string& calls, double seconds, const DeviceProfile& device) {
  return {name, calls, format_time(seconds), seconds > 0 ? percent(seconds / device.step_seconds) : "-"};
}

Row operator_row(const OperatorProfile& entry, const DeviceProfile& device) {
  Row row = time_row(entry.name, fmt::format("{:.4g}", entry.calls), entry.seconds, device);
  row.push_back(format_rate(entry.flops, "FLOP"));
  row.push_back(format_rate(entry.bytes, "B"));
  row.push_back(entry.seconds > 0 ? fmt::format("{:.0f}%", 100 * entry.roofline_share()) : "-");
  row.emplace_back(entry.seconds > 0 ? entry.limit() : "-");
  return row;
}

void add_operators(Document& document, const DeviceProfile& device, size_t rank, bool timed) {
  const Row headings{"operator", "calls", "time", "of step", "arithmetic", "memory", "of roofline", "limit"};
  std::vector<Row> rows{headings};
  for (const OperatorProfile& entry : device.operators) rows.push_back(operator_row(entry, device));
  if (!timed) {
    document.heading(fmt::format("Device {}", rank));
    return document.table(std::move(rows), "lrrrrrrl");
  }
  const MatrixRate& matrix = device.ceilings.matrix[0];
  document.heading(fmt::format("Device {}: {} a step. Its roofline is {} in {} and {}.", rank,
                               format_time(device.step_seconds),
                               format_rate(matrix.flops_per_second, "FLOP/s"), matrix.precision,
                               format_rate(device.ceilings.memory_bytes_per_second, "B/s")));
  rows.push_back(time_row("waiting for the link", "", device.link_seconds, device));
  rows.push_back(time_row("waiting for input", "", device.input_seconds, device));
  rows.push_back(time_row("between operators", "", device.gap_seconds, device));
  document.table(std::move(rows), "lrrrrrrl");

  std::vector<Row> slowest{headings};
  slowest[0][0] = "the slowest ones";
  for (size_t i = 0; i < std::min(slowest_shown, device.instructions.size()); ++i) {
    slowest.push_back(operator_row(device.instructions[i], device));
    slowest.back().push_back(device.instructions[i].place);
  }
  document.table(std::move(slowest), "lrrrrrrl");
}

}  // namespace

Document describe(const Profile& profile) {
  Document document;
  document.heading("Profile of one step");
  document.note(fmt::format(
      "FLOPs and bytes are planned; {}.",
      profile.timed ? fmt::format("times are measured, as the mean of {} further step(s)", profile.steps)
                    : "the GPUs are emulated, so there are no times"));
  for (size_t rank = 0; rank < profile.devices.size(); ++rank)
    add_operators(document, profile.devices[rank], rank, profile.timed);
  if (!profile.timed) return document;

  document.note(
      "Above 100% of its roofline, an operator finds its data in a cache, or saves arithmetic as Winograd "
      "does.");
  if (profile.convolution_seconds() > 0) {
    document.note(fmt::format(
        "The convolutions alone take {} a step, or {:.1f} images/s. The step reaches {} of that ceiling.",
        format_time(profile.convolution_seconds()),
        static_cast<double>(profile.batch) / profile.convolution_seconds(),
        percent(profile.convolution_share())));
  }
  return document;
}

}  // namespace dpdemo
