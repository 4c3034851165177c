#include "report/claims.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/units.h"
#include "report/table.h"
#include "report/text.h"

namespace dpdemo::claims {
namespace {

std::string format_value(double value, Unit unit) {
  if (!std::isfinite(value)) return "no number";
  switch (unit) {
    case Unit::images_per_second: return format_figure(value) + " images/s";
    case Unit::bytes: return format_bytes(std::llround(value));
    case Unit::times: return format_figure(value) + "x";
    case Unit::share: return percent(value);
    case Unit::count: break;
  }
  return format_figure(value);
}

std::string trend_text(const Trend& trend) {
  std::vector<Row> rows{{fmt::format("{} ({})", trend.x_axis.quantity, trend.x_axis.unit)}};
  for (const double x : trend.x) rows[0].push_back(format_figure(x));
  for (const Trend::Line& line : trend.lines) {
    Row& row = rows.emplace_back(Row{line.name});
    for (const double y : line.y) row.push_back(format_value(y, Unit::count));
  }
  return fmt::format("\n  {}: {} ({}, {})\n{}", trend.title, trend.y_axis.quantity, trend.y_axis.unit,
                     name_of(trend.basis), format_table(rows, "lr"));
}

std::string findings_text(const std::vector<Finding>& findings) {
  std::vector<Row> rows;
  for (const Finding& finding : findings) {
    rows.push_back({name_of(finding.verdict), finding.says});
    rows.push_back({"", fmt::format("  wanted {}, and found {}", finding.rule, found_text(finding))});
  }
  return format_table(rows, "l");
}

}  // namespace

const char* name_of(Basis basis) {
  return std::array{"measured", "planned", "estimated"}.at(static_cast<size_t>(basis));
}

const char* name_of(Verdict verdict) {
  return std::array{"holds", "fails", "untested"}.at(static_cast<size_t>(verdict));
}

const char* name_of(Unit unit) {
  return std::array{"images/s", "bytes", "times", "share", "count"}.at(static_cast<size_t>(unit));
}

Basis Evidence::basis() const {
  Basis weakest = Basis::measured;
  for (const Figure& figure : figures) weakest = std::max(weakest, figure.basis);
  return weakest;
}

std::string figures_text(const std::vector<Figure>& figures) {
  std::vector<Row> rows;
  rows.reserve(figures.size());
  for (const Figure& figure : figures)
    rows.push_back(
        {figure.key, format_value(figure.value, figure.unit), name_of(figure.basis), figure.label});
  return format_table(rows, "lrl");
}

std::string found_text(const Finding& finding) {
  if (!finding.value) return "no figure";
  return fmt::format("{} ({})", format_value(*finding.value, Unit::count), name_of(finding.basis));
}

std::vector<Row> verdict_rows(const ClaimsResult& result) {
  std::vector<Row> rows{{"", "verdict", "weakest basis", "claim"}};
  for (const ClaimResult& claim : result.claims) {
    rows.push_back({claim.id, name_of(claim.verdict), name_of(claim.evidence.basis()), claim.statement});
    for (const Finding& finding : claim.findings) {
      if (finding.verdict != Verdict::fails) continue;
      rows.push_back({"", "", "", "  Our figures contradict this part: " + finding.says});
    }
  }
  return rows;
}

std::string claim_heading(const std::string& id, const std::string& statement) {
  return fmt::format("\n{}. {}\n", id, statement);
}

std::string claim_text(const ClaimResult& claim) {
  const Evidence& evidence = claim.evidence;
  std::string text;
  for (const std::string& command : evidence.commands) text += fmt::format("  $ {}\n", command);
  if (!evidence.figures.empty()) text += "\n" + figures_text(evidence.figures);
  for (const Trend& trend : evidence.trends) text += trend_text(trend);
  text += "\n" + findings_text(claim.findings);
  for (const std::string& note : evidence.notes) text += fmt::format("  {}\n", note);
  if (!claim.error.empty()) text += fmt::format("  The experiment failed: {}\n", claim.error);
  return text + fmt::format("  Verdict: {} ({})\n", name_of(claim.verdict), name_of(evidence.basis()));
}

std::string verdicts_text(const ClaimsResult& result) {
  std::string text = "\nVerdicts\n" + format_table(verdict_rows(result), "l");
  for (const std::string& note : result.notes) text += note + "\n";
  return text + fmt::format("It took {}. The commands ran in {}, which also has report.html.\n",
                            format_duration(result.seconds), result.folder);
}

}  // namespace dpdemo::claims
