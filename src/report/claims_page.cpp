#include "report/claims_page.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <map>

#include "core/units.h"

namespace dpdemo::claims {
namespace {

chart::Figure trend_chart(const std::string& name, const Trend& trend) {
  const bool wide = trend.x.back() >= 10 * trend.x.front();
  chart::Plot plot{
      .x = {.quantity = trend.x_axis.quantity, .unit = trend.x_axis.unit, .log = wide, .ticks = trend.x},
      .y = {trend.y_axis.quantity, trend.y_axis.unit}};
  for (const Trend::Line& line : trend.lines) {
    chart::Series& series = plot.series.emplace_back(chart::Series{line.name});
    for (size_t index = 0; index < trend.x.size(); ++index)
      series.points.push_back({trend.x[index], line.y.at(index)});
  }
  return {name, trend.title, name_of(trend.basis), plot};
}

// Figures stand side by side only if they have one unit and one basis.
std::vector<chart::Figure> bar_charts(const std::string& name, const std::vector<Figure>& figures) {
  const std::map<Unit, chart::Axis> axes{{Unit::images_per_second, {"speed", "images/s"}},
                                         {Unit::bytes, {"memory", chart::bytes}},
                                         {Unit::times, {"ratio", "times"}},
                                         {Unit::share, {"share", chart::share}}};
  std::map<std::pair<Unit, Basis>, std::vector<chart::Bar>> groups;
  for (const Figure& figure : figures) {
    if (axes.contains(figure.unit))
      groups[{figure.unit, figure.basis}].push_back({figure.key, {figure.value}});
  }
  std::vector<chart::Figure> charts;
  for (const auto& [kind, bars] : groups) {
    if (bars.size() < 2) continue;
    const chart::Axis& axis = axes.at(kind.first);
    std::string title = axis.quantity;
    title[0] = static_cast<char>(std::toupper(title[0]));
    charts.push_back({name, title, name_of(kind.second), chart::Bars{.axis = axis, .bars = bars}});
  }
  return charts;
}

Section claim_section(const ClaimResult& claim) {
  const Evidence& evidence = claim.evidence;
  const std::string name = "claim-" + claim.id;
  Section section{
      .heading = fmt::format("{}. {}", claim.id, claim.statement),
      .figures = bar_charts(name, evidence.figures),
      .paragraphs = {fmt::format("Verdict: {} ({}).", name_of(claim.verdict), name_of(evidence.basis()))},
      .table = {{"verdict", "criterion", "wanted", "found"}},
      .listing = fmt::format("{}\n{}", figures_text(evidence.figures), fmt::join(evidence.commands, "\n"))};
  for (const Trend& trend : evidence.trends) section.figures.push_back(trend_chart(name, trend));
  section.paragraphs.insert(section.paragraphs.end(), evidence.notes.begin(), evidence.notes.end());
  if (!claim.error.empty()) section.paragraphs.push_back("The experiment failed: " + claim.error);
  for (const Finding& finding : claim.findings)
    section.table.push_back({name_of(finding.verdict), finding.says, finding.rule, found_text(finding)});
  return section;
}

}  // namespace

Page claims_page(const ClaimsResult& result) {
  Page page{.title = "What buying guides say, put to the test",
            .facts = {{"measured on", result.device}, {"time", format_duration(result.seconds)}},
            .sections = {{.heading = "Verdicts", .paragraphs = result.notes, .table = verdict_rows(result)}}};
  page.sections.reserve(1 + result.claims.size());
  for (const ClaimResult& claim : result.claims) page.sections.push_back(claim_section(claim));
  return page;
}

}  // namespace dpdemo::claims
