#include "report/sweep.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/units.h"
#include "report/json.h"

namespace dpdemo {
namespace {

Row run_row(size_t number, const SweepRun& run) {
  return {std::to_string(number),
          run.flags,
          std::to_string(run.device),
          or_dash(run.accuracy, [](double accuracy) { return fmt::format("{:.2f}%", 100 * accuracy); }),
          run.error.empty() ? or_dash(run.loss, [](double loss) { return fmt::format("{:.4f}", loss); })
                            : "failed",
          or_dash(run.images_per_second, format_figure),
          or_dash(run.seconds, format_duration)};
}

chart::Figure losses_figure(const SweepResult& result, const Overview& workload,
                            const std::vector<Curve>& losses) {
  chart::Plot plot{steps_axis, loss_axis(workload)};
  double lowest = 1e30;
  double highest = 0;
  for (size_t index = 0; index < losses.size(); ++index) {
    plot.series.push_back(
        {result.runs.at(index).flags, chart::thinned(losses[index].points, 250), chart::Style::line});
    for (const chart::Point& point : plot.series.back().points) {
      lowest = std::min(lowest, point.y);
      highest = std::max(highest, point.y);
    }
  }
  plot.y.log = highest > 30 * lowest;  // or a run that diverges would flatten the others
  return {
      "loss", "Training loss", training_basis(workload.emulated), plot,
      losses.size() < result.runs.size() ? fmt::format("These are the first {} runs.", losses.size()) : ""};
}

chart::Bars runs_by(const SweepResult& result, const chart::Axis& axis,
                    std::optional<double> SweepRun::*measure) {
  chart::Bars bars{axis};
  for (const SweepRun& run : result.runs) {
    const std::optional<double>& value = run.*measure;
    bars.bars.push_back(value ? chart::Bar{run.flags, {*value}}
                              : chart::Bar{run.flags, {}, run.error.empty() ? "none" : "failed"});
  }
  return bars;
}

}  // namespace

const SweepRun* SweepResult::most_accurate() const {
  const auto best = std::ranges::max_element(runs, {}, &SweepRun::accuracy);
  return best != runs.end() && best->accuracy ? &*best : nullptr;
}

void read_summary(const std::string& json, SweepRun& run) {
  const Json summary = Json::parse(json);
  const auto figure = [&](const char* key) {
    return summary.at(key).is_number() ? std::optional(summary.at(key).get<double>()) : std::nullopt;
  };
  run.loss = figure("loss");
  run.accuracy = figure("accuracy");
  run.images_per_second = figure("images_per_second");
}

Document describe(const SweepResult& result, const Overview& workload, const std::vector<Curve>& losses) {
  Document document{fmt::format("Sweep of {} on {}", workload.model, workload.data)};
  Document context = describe_workload(workload);
  context.facts({{"devices", fmt::format("{}", fmt::join(result.devices, "; "))}});
  context.note("Each run has a report of its own, in its folder.");
  document.append(std::move(context), Document::Shown::on_page);

  document.heading(
      fmt::format("{} runs on {} device(s) (measured)", result.runs.size(), result.devices.size()));
  std::vector<Row> rows{{"run", "flags", "device", "accuracy", "loss", "images/s", "time"}};
  for (const SweepRun& run : result.runs) rows.push_back(run_row(rows.size(), run));
  document.table(std::move(rows), "rlr");
  double one_by_one = 0;
  for (int number = 1; const SweepRun& run : result.runs) {
    if (!run.error.empty()) document.note(fmt::format("Run {} failed: {}", number, run.error));
    one_by_one += run.seconds.value_or(0);
    ++number;
  }
  const SweepRun* best = result.most_accurate();
  if (best != nullptr) document.note("The most accurate: " + best->flags);
  if (result.seconds) {
    document.note(fmt::format("The sweep took {}, and its runs add up to {}.",
                              format_duration(*result.seconds), format_duration(one_by_one)));
  }
  document.note("Saved in " + result.folder);

  document.figure(losses_figure(result, workload, losses));
  if (best != nullptr) {
    document.figure({"accuracy", "Test accuracy", training_basis(workload.emulated),
                     runs_by(result, {"accuracy", chart::share}, &SweepRun::accuracy)});
  }
  if (!workload.emulated)
    document.figure(
        {"speed", "Speed", "measured", runs_by(result, speed_axis, &SweepRun::images_per_second)});
  return document;
}

std::string sweep_json(const SweepResult& result) {
  const SweepRun* best = result.most_accurate();
  Json json{{"schema", json_schema},
            {"basis", "measured"},
            {"gpus", result.devices.size()},
            {"seconds", or_null(result.seconds)},
            {"most_accurate", best != nullptr ? Json(best->flags) : Json()},
            {"out", result.folder}};
  for (const SweepRun& run : result.runs) {
    json["runs"].push_back({{"flags", run.flags},
                            {"device", run.device},
                            {"device_name", result.devices[run.device]},
                            {"exit_code", run.exit_code},
                            {"error", text_or_null(run.error)},
                            {"loss", or_null(run.loss)},
                            {"accuracy", or_null(run.accuracy)},
                            {"images_per_second", or_null(run.images_per_second)},
                            {"seconds", or_null(run.seconds)},
                            {"out", run.folder}});
  }
  return dump(json);
}

}  // namespace dpdemo
