#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <set>

#include "core/units.h"
#include "report/estimates.h"
#include "report/pages.h"
#include "report/text.h"

namespace dpdemo {
namespace {

using namespace chart;

// The model and the data. A study varies the rest.
std::vector<Row> workload_facts(const Overview& overview) {
  std::vector<Row> facts = overview_facts(overview);
  std::erase_if(facts, [](const Row& fact) { return fact[0] == "devices" || fact[0] == "batch"; });
  return facts;
}

Figure for_flags(Figure figure, const std::string& flags) {
  if (!flags.empty()) figure.basis += ", with " + flags;
  return figure;
}

Bar bar_of(std::string name, const std::optional<double>& value, const char* otherwise) {
  return value ? Bar{std::move(name), {*value}} : Bar{std::move(name), {}, otherwise};
}

Figure largest_figure(const std::vector<Ceiling>& ceilings) {
  Bars bars{{.quantity = "largest size", .unit = "images", .whole = true}};
  for (const Ceiling& ceiling : ceilings) {
    bars.bars.push_back({ceiling.flags,
                         {static_cast<double>(ceiling.largest)},
                         format_count(ceiling.largest) + (ceiling.of_micro_batch ? " (micro-batch)" : "")});
  }
  const bool probed = std::ranges::all_of(ceilings, &Ceiling::by_allocation);
  return {"ceilings", "The largest batch that fits", probed ? "measured, by real allocation" : "planned",
          bars};
}

// ---- scale ----

std::string scale_basis(const ScaleResult& result) {
  if (!result.estimated()) return "measured";
  return std::ranges::all_of(result.series, &ScaleSeries::estimated) ? "estimated"
                                                                     : "measured or estimated, as named";
}

std::string point_name(const ScaleResult& result, const ScaleSeries& series, const ScalePoint& point) {
  std::string name = fmt::format("{} device{}", point.gpus, point.gpus > 1 ? "s" : "");
  if (!series.flags.empty()) name = fmt::format("{}, {}", series.flags, name);
  return result.estimated() && !series.estimated ? name + " (measured)" : name;
}

Figure speedups_figure(const ScaleResult& result) {
  std::vector<Series> lines;
  for (int colour = 0; const ScaleSeries& series : result.series) {
    const char* basis = series.estimated ? "estimated" : "measured";
    const std::string prefix = series.flags.empty() ? "" : series.flags + ", ";
    Series own{prefix + basis, {}, Style::marked, colour};
    Series expected{prefix + "estimated", {}, Style::dashed, colour++};
    for (const ScalePoint& point : series.points) {
      const auto count = static_cast<double>(point.gpus);
      if (point.speedup) own.points.push_back({count, *point.speedup});
      if (point.estimated_speedup) expected.points.push_back({count, *point.estimated_speedup});
    }
    if (own.points.size() > 1) lines.push_back(own);
    if (expected.points.size() > 1 && !series.estimated) lines.push_back(expected);
  }
  return speedup_figure(lines, result.estimated()
                                   ? scale_basis(result)
                                   : "measured, beside the estimate from this machine's ceilings");
}

Section scaling_section(const ScaleResult& result) {
  Bars speeds{speed_axis};
  Bars losses{{"the devices' time", share}, {"speedup"}};
  for (const NamedLoss& loss : named_losses()) losses.parts.emplace_back(loss.name);
  Bars memory{memory_axis};
  for (const ScaleSeries& series : result.series) {
    for (const ScalePoint& point : series.points) {
      const std::string name = point_name(result, series, point);
      if (point.images_per_second) speeds.bars.push_back({name, {*point.images_per_second}});
      if (point.overview)
        add_memory_bar(memory, name,
                       std::ranges::max(point.overview->devices, {}, &DeviceSummary::planned_bytes));
      if (!point.losses || !point.efficiency()) continue;
      Bar& bar = losses.bars.emplace_back(Bar{name, {*point.efficiency()}, percent(*point.efficiency())});
      for (const NamedLoss& loss : named_losses()) bar.values.push_back(*point.losses.*loss.share);
    }
  }
  Section section{"Scaling"};
  const std::string basis = scale_basis(result);
  if (!losses.bars.empty()) {
    section.figures = {speedups_figure(result),
                       {"losses", "Where the devices' time goes",
                        result.estimated() ? basis : "measured; the causes of waiting are estimated", losses,
                        "The figure beside each bar is the efficiency: the share that became speedup."}};
  }
  if (!speeds.bars.empty()) section.figures.push_back({"speed", "Speed", basis, speeds});
  if (!memory.bars.empty())
    section.figures.push_back({"memory", "Memory of the fullest device", "planned", memory});
  if (result.estimated()) section.paragraphs.push_back(caveat_text(result.error));
  return section;
}

// ---- cards ----

// The offers that have the figure, with the best first.
template <class Measure>
Bars offers_by(const CardsResult& result, const Axis& axis, Measure measure) {
  Bars bars{axis, {"one card", "a pair"}};
  for (const Offer& offer : result.offers) {
    const std::optional<double> value = std::invoke(measure, offer);
    if (!value) continue;
    const bool pair = offer.cards.size() > 1;
    bars.bars.push_back({offer.name(), {pair ? 0 : *value, pair ? *value : 0}});
  }
  std::ranges::stable_sort(bars.bars, std::greater(),
                           [](const Bar& bar) { return bar.values[0] + bar.values[1]; });
  return bars;
}

}  // namespace

Page ceilings_page(const std::vector<Ceiling>& ceilings) {
  const Overview& first = ceilings[0].overview;
  const bool several = ceilings.size() > 1;
  Section section{"Memory"};
  for (const Ceiling& ceiling : ceilings) {
    if (ceiling.curve.size() < 2) continue;
    const Guide mark{"largest: " + format_count(ceiling.largest), static_cast<double>(ceiling.largest)};
    section.figures.push_back(
        for_flags(memory_curve_figure({ceiling.of_micro_batch, ceiling.curve, mark}), ceiling.flags));
  }
  section.figures.push_back(several ? largest_figure(ceilings) : memory_figure(first));
  return {fmt::format("The memory ceiling for {} on {}", first.model, first.data),
          several ? workload_facts(first) : overview_facts(first),
          {section, {.heading = "In figures", .listing = ceilings_text(ceilings)}}};
}

Page scale_page(const ScaleResult& result, const std::vector<StepViews>& steps) {
  Page page{"Scaling"};
  for (const ScalePoint& point : result.series[0].points) {
    if (!point.overview) continue;
    page = {fmt::format("Scaling of {} on {}", point.overview->model, point.overview->data),
            workload_facts(*point.overview)};
    page.facts.push_back({"devices", "up to " + devices_text(*point.overview)});
  }
  Section step{"A step on the most devices"};
  for (size_t index = 0; index < steps.size(); ++index) {
    if (steps[index].trace)
      step.figures.push_back(for_flags(timeline_figure(*steps[index].trace), result.series[index].flags));
  }
  std::set<std::string> drawn;  // another link, say, leaves the roofline as it is
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!steps[index].roofline) continue;
    const Figure roofline = roofline_figure(*steps[index].roofline);
    if (drawn.insert(to_svg(roofline)).second)
      step.figures.push_back(for_flags(roofline, result.series[index].flags));
  }
  page.sections = {scaling_section(result), step, {.heading = "In figures", .listing = scale_text(result)}};
  return page;
}

Page sweep_page(const SweepResult& result, const Overview& workload, const std::vector<Curve>& losses) {
  const std::string basis = training_basis(workload.emulated);
  Plot loss{steps_axis, loss_axis(workload)};
  Bars accuracy{{"accuracy", share}};
  Bars speed{speed_axis};
  double lowest = 1e30;
  double highest = 0;
  for (size_t index = 0; const SweepRun& run : result.runs) {
    accuracy.bars.push_back(bar_of(run.flags, run.accuracy, run.error.empty() ? "none" : "failed"));
    speed.bars.push_back(bar_of(run.flags, run.images_per_second, run.error.empty() ? "none" : "failed"));
    if (index == losses.size()) continue;
    loss.series.push_back({run.flags, thinned(losses[index++].points, 250), Style::line});
    for (const Point& point : loss.series.back().points) {
      lowest = std::min(lowest, point.y);
      highest = std::max(highest, point.y);
    }
  }
  loss.y.log = highest > 30 * lowest;  // or a run that diverges would flatten the others

  const std::string which = result.runs.size() > most_drawn_runs
                                ? fmt::format("These are the first {} runs.", most_drawn_runs)
                                : "";
  Section section{"The runs", {{"loss", "Training loss", basis, loss, which}}};
  if (result.most_accurate() != nullptr)
    section.figures.push_back({"accuracy", "Test accuracy", basis, accuracy});
  if (!workload.emulated) section.figures.push_back({"speed", "Speed", "measured", speed});
  section.paragraphs.emplace_back("Each run has a report of its own, in its folder.");
  Page page{fmt::format("Sweep of {} on {}", workload.model, workload.data),
            workload_facts(workload),
            {section, {.heading = "In figures", .listing = sweep_text(result)}}};
  page.facts.push_back({"devices", fmt::format("{}", fmt::join(result.devices, "; "))});
  return page;
}

Page cards_page(const CardsResult& result) {
  const Overview& workload = result.workload;
  const std::string size = result.of_micro_batch ? "micro-batch" : "batch";
  const auto largest = [](const Offer& offer) {
    return offer.largest > 0 ? std::optional(static_cast<double>(offer.largest)) : std::nullopt;
  };
  Section section{
      "The cards that can train it",
      {{"speed", "Speed", "estimated", offers_by(result, speed_axis, &Offer::images_per_second)},
       {"value", "Speed for the price", "estimated, at launch prices or your own",
        offers_by(result, {"value", "images/s per $"}, &Offer::images_per_second_per_usd)},
       {"ceilings", "The largest " + size + " that fits", "planned",
        offers_by(result, {.quantity = size, .unit = "images", .whole = true}, largest)},
       {"power", "Speed for the power", "estimated, at the cards' rated power",
        offers_by(result, {"efficiency", "images/s per watt"}, &Offer::images_per_second_per_watt)}}};
  std::erase_if(section.figures,
                [](const Figure& figure) { return std::get<Bars>(figure.chart).bars.empty(); });
  Page page{fmt::format("Cards for {} on {}", workload.model, workload.data),
            workload_facts(workload),
            {section, {.heading = "In figures", .listing = cards_text(result)}}};
  page.facts.push_back({"batch", format_count(workload.batch) + " images"});
  page.facts.push_back({"basis", caveat_text(result.error)});
  return page;
}

}  // namespace dpdemo
