#include "report/calibration.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "report/json.h"

namespace dpdemo {
namespace {

std::string miss_text(double estimated, double published) {
  return fmt::format("{:+.1f}%", 100 * (estimated / published - 1));
}

std::vector<Row> published_rows(const std::vector<PublishedFit::Run>& runs) {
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
  return rows;
}

std::string errors_text(const char* what, const std::vector<PublishedFit::Run>& runs) {
  const std::vector<double> errors = errors_of(runs);
  const double mean = std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(errors.size());
  return fmt::format("  error of {} {}: median {}, mean {}, worst {}", errors.size(), what,
                     percent(median(errors)), percent(mean), percent(std::ranges::max(errors)));
}

Json runs_json(const std::vector<PublishedFit::Run>& runs) {
  Json json = Json::array();
  for (const PublishedFit::Run& run : runs) {
    json.push_back({{"model", run.model},
                    {"card", run.card},
                    {"precision", run.precision},
                    {"gpus", run.gpus},
                    {"link", run.link},
                    {"published_images_per_second", run.published},
                    {"images_per_second", run.estimated},
                    {"published_speedup", run.published_speedup},
                    {"speedup", run.estimated_speedup}});
  }
  return json;
}

}  // namespace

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

Document describe(const PublishedFit& calibration) {
  Document document{"Calibration"};
  std::vector<Row> rows{{"constant", "fitted now", "built in"}};
  for (const PublishedFit::Constant& constant : calibration.constants)
    rows.push_back(
        {constant.name, fmt::format("{:.3g}", constant.fitted), fmt::format("{:.3g}", constant.built_in)});
  document.table(std::move(rows), "lr");

  std::vector<PublishedFit::Run> single = calibration.left_out;
  std::erase_if(single, [](const PublishedFit::Run& run) { return run.gpus > 1; });
  document.heading("Images/s, each estimated with its own card left out of the fit");
  document.table(published_rows(calibration.left_out), "llllr");
  document.note(errors_text("runs", calibration.left_out));
  document.note(errors_text("runs on one card", single));
  document.heading("Images/s of runs that take no part in the fit");
  document.table(published_rows(calibration.other_models), "llllr");
  return document;
}

std::string calibration_json(const PublishedFit& calibration) {
  Json json{{"schema", json_schema}, {"basis", "estimated"}};
  for (const PublishedFit::Constant& constant : calibration.constants)
    json["constants"][constant.name] = {{"fitted", constant.fitted}, {"built_in", constant.built_in}};
  json["left_out"] = runs_json(calibration.left_out);
  json["other_models"] = runs_json(calibration.other_models);
  return dump(json);
}

}  // namespace dpdemo
