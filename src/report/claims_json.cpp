#include <algorithm>

#include "report/claims.h"
#include "report/json_parts.h"

namespace dpdemo::claims {
namespace {

Json trend_json(const Trend& trend) {
  Json json{{"title", trend.title},
            {"basis", name_of(trend.basis)},
            {"x_axis", {{"quantity", trend.x_axis.quantity}, {"unit", trend.x_axis.unit}}},
            {"y_axis", {{"quantity", trend.y_axis.quantity}, {"unit", trend.y_axis.unit}}},
            {"x", trend.x}};
  for (const Trend::Line& line : trend.lines) json["lines"][line.name] = line.y;
  return json;
}

Json claim_json(const ClaimResult& claim) {
  const Evidence& evidence = claim.evidence;
  Json json{{"id", claim.id},
            {"claim", claim.statement},
            {"verdict", name_of(claim.verdict)},
            {"basis", name_of(evidence.basis())},
            {"figures", Json::object()},
            {"criteria", Json::array()},
            {"trends", Json::array()},
            {"commands", evidence.commands},
            {"notes", evidence.notes},
            {"error", claim.error.empty() ? Json() : Json(claim.error)}};
  for (const Figure& figure : evidence.figures) {
    json["figures"][figure.key] = {{"value", figure.value},
                                   {"unit", name_of(figure.unit)},
                                   {"basis", name_of(figure.basis)},
                                   {"label", figure.label}};
  }
  for (const Finding& finding : claim.findings) {
    json["criteria"].push_back({{"says", finding.says},
                                {"rule", finding.rule},
                                {"value", or_null(finding.value)},
                                {"basis", finding.value ? Json(name_of(finding.basis)) : Json()},
                                {"verdict", name_of(finding.verdict)}});
  }
  for (const Trend& trend : evidence.trends) json["trends"].push_back(trend_json(trend));
  return json;
}

}  // namespace

std::string claims_json(const ClaimsResult& result) {
  Basis weakest = Basis::measured;
  for (const ClaimResult& claim : result.claims) weakest = std::max(weakest, claim.evidence.basis());
  Json json{{"schema", json_schema},   {"basis", name_of(weakest)}, {"backend", result.backend},
            {"device", result.device}, {"quick", result.quick},     {"seconds", result.seconds},
            {"out", result.folder},    {"notes", result.notes}};
  for (const ClaimResult& claim : result.claims) json["claims"].push_back(claim_json(claim));
  return dump(json);
}

}  // namespace dpdemo::claims
