#include "report/estimates.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/units.h"
#include "report/table.h"
#include "report/text.h"

namespace dpdemo {
namespace {

std::string speedup_text(const SpeedEstimate& estimate) {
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

std::string miss_text(double estimated, double published) {
  return fmt::format("{:+.1f}%", 100 * (estimated / published - 1));
}

std::string runs_text(const std::vector<PublishedFit::Run>& runs) {
  std::vector<Row> rows{{"model", "card", "precision", "link", "cards", "published", "estimated", "error",
                         "speedup: published", "estimated", "error"}};
  for (const PublishedFit::Run& run : runs) {
    Row& row = rows.emplace_back(Row{run.model, run.card, run.precision, run.gpus > 1 ? run.link : "",
                                     std::to_string(run.gpus), format_figure(run.published),
                                     format_figure(run.estimated), miss_text(run.estimated, run.published)});
    if (run.gpus == 1) continue;
    row.insert(row.end(),
               {fmt::format("{:.2f}", run.published_speedup), fmt::format("{:.2f}", run.estimated_speedup),
                miss_text(run.estimated_speedup, run.published_speedup)});
  }
  return format_table(rows, "llllr");
}

std::string errors_text(const char* what, const std::vector<PublishedFit::Run>& runs) {
  const std::vector<double> errors = errors_of(runs);
  const double mean = std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(errors.size());
  return fmt::format("  error of {} {}: median {}, mean {}, worst {}\n", errors.size(), what,
                     percent(median(errors)), percent(mean), percent(std::ranges::max(errors)));
}

}  // namespace

std::string estimate_text(const SpeedEstimate& estimate, bool fits) {
  std::vector<Row> rows{
      {"step", format_figure(1000 * estimate.step_seconds) + " ms"},
      {"speed", format_figure(estimate.images_per_second) + " images/s"},
      {"speedup", speedup_text(estimate)},
      {"time to train", fmt::format("{}, for {} steps", length_text(estimate.training_seconds()),
                                    format_count(estimate.steps))}};
  if (estimate.devices.size() > 1) rows.push_back({"link", estimate.link});
  std::string text = fmt::format("\nSpeed{} (estimated)\n", fits ? "" : ", if there were memory enough") +
                     format_table(rows, "l");
  if (estimate.devices.size() > 1) {
    rows = {{"device", "compute", "waiting on the link", "waiting for other devices"}};
    for (const EstimatedSplit& split : estimate.devices) {
      rows.push_back({std::to_string(rows.size() - 1), percent(split.compute), percent(split.link),
                      percent(split.bubble)});
    }
    text += "\n" + format_table(rows, "lr");
  }
  return text + "\n" + caveat_text(estimate.error);
}

std::string caveat_text(const EstimateError& error) {
  return fmt::format(
      "Estimates are calibrated on published PyTorch runs of ResNet-50 from 2020, not on runs of dpdemo.\n"
      "For a card left out of the fit, the median error was {} and the worst {}. Other networks and\n"
      "newer cards can be far off: dpdemo ran ResNet-50 on an H200 at three times its estimate.\n"
      "See docs/estimates.md.\n",
      percent(error.median), percent(error.worst));
}

std::vector<double> errors_of(const std::vector<PublishedFit::Run>& runs) {
  std::vector<double> errors;
  errors.reserve(runs.size());
  for (const PublishedFit::Run& run : runs) errors.push_back(std::abs(run.estimated / run.published - 1));
  return errors;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values.at((values.size() - 1) / 2) + values.at(values.size() / 2)) / 2;
}

std::string calibration_text(const PublishedFit& calibration) {
  std::vector<Row> rows{{"constant", "fitted now", "built in"}};
  for (const PublishedFit::Constant& constant : calibration.constants)
    rows.push_back(
        {constant.name, fmt::format("{:.3g}", constant.fitted), fmt::format("{:.3g}", constant.built_in)});
  std::vector<PublishedFit::Run> single = calibration.left_out;
  std::erase_if(single, [](const PublishedFit::Run& run) { return run.gpus > 1; });
  return format_table(rows, "lr") + "\nImages/s, each estimated with its own card left out of the fit\n" +
         runs_text(calibration.left_out) + errors_text("runs", calibration.left_out) +
         errors_text("runs on one card", single) + "\nImages/s of runs that take no part in the fit\n" +
         runs_text(calibration.other_models);
}

}  // namespace dpdemo
