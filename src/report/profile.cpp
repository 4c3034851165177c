#include "report/profile.h"

#include <fmt/format.h>

#include "report/table.h"

namespace dpdemo {
namespace {

constexpr size_t slowest_shown = 8;

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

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

std::string device_text(const DeviceProfile& device, size_t rank, bool timed) {
  const Row header{"operator", "calls", "time", "of step", "arithmetic", "memory", "of roofline", "limit"};
  std::vector<Row> rows{header};
  for (const OperatorProfile& entry : device.operators) rows.push_back(operator_row(entry, device));
  if (!timed) return fmt::format("\nDevice {}\n{}", rank, format_table(rows, "lrrrrrrl"));

  rows.push_back(time_row("waiting for the link", "", device.link_seconds, device));
  rows.push_back(time_row("waiting for input", "", device.input_seconds, device));
  rows.push_back(time_row("between operators", "", device.gap_seconds, device));

  std::vector<Row> slowest{header};
  slowest[0][0] = "the slowest ones";
  for (size_t i = 0; i < std::min(slowest_shown, device.instructions.size()); ++i) {
    slowest.push_back(operator_row(device.instructions[i], device));
    slowest.back().push_back(device.instructions[i].place);
  }
  return fmt::format(
      "\nDevice {}: {} a step. Its roofline is {} in {} and {}.\n{}\n{}", rank,
      format_time(device.step_seconds), format_rate(device.ceilings.matrix[0].flops_per_second, "FLOP/s"),
      device.ceilings.matrix[0].precision, format_rate(device.ceilings.memory_bytes_per_second, "B/s"),
      format_table(rows, "lrrrrrrl"), format_table(slowest, "lrrrrrrl"));
}

}  // namespace

std::string profile_text(const Profile& profile) {
  std::string text = fmt::format(
      "\nProfile of one step. FLOPs and bytes are planned; {}.\n",
      profile.timed ? fmt::format("times are measured, as the mean of {} further step(s)", profile.steps)
                    : "the GPUs are emulated, so there are no times");
  for (size_t rank = 0; rank < profile.devices.size(); ++rank)
    text += device_text(profile.devices[rank], rank, profile.timed);
  if (!profile.timed) return text;

  text +=
      "\nAbove 100% of its roofline, an operator finds its data in a cache, or saves arithmetic as Winograd "
      "does.\n";
  if (profile.convolution_seconds() > 0) {
    text += fmt::format(
        "The convolutions alone take {} a step, or {:.1f} images/s. The step reaches {} of that ceiling.\n",
        format_time(profile.convolution_seconds()),
        static_cast<double>(profile.batch) / profile.convolution_seconds(),
        percent(profile.convolution_share()));
  }
  return text;
}

}  // namespace dpdemo
