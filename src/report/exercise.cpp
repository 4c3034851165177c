#include "report/exercise.h"

#include <fmt/format.h>

#include "report/json_parts.h"
#include "report/table.h"
#include "report/text.h"

namespace dpdemo {

std::string exercise_text(const ExerciseResult& result) {
  std::vector<Row> rows{{"goal", "wanted", "yours"}};
  rows.reserve(1 + result.goals.size());
  std::string hints;
  for (const Goal& goal : result.goals) {
    rows.push_back({goal.name, goal.wanted, fmt::format("{} ({})", goal.found, goal.basis),
                    goal.met ? "met" : "missed"});
    if (!goal.met) hints += fmt::format("Hint on {}: {}\n", goal.name, goal.hint);
  }
  return fmt::format("{}\n{}\n{}\n{}", header_text(result.overview), format_table(rows, "l"),
                     result.passed() ? "PASS" : "FAIL", hints);
}

std::string exercise_json(const ExerciseResult& result) {
  const bool estimated = std::ranges::count(result.goals, "estimated", &Goal::basis) > 0;
  Json json = overview_json(result.overview, estimated ? "estimated" : "planned");
  json["passed"] = result.passed();
  for (const Goal& goal : result.goals) {
    json["goals"].push_back({{"name", goal.name},
                             {"wanted", goal.wanted},
                             {"found", goal.found},
                             {"basis", goal.basis},
                             {"met", goal.met},
                             {"hint", goal.met ? Json() : Json(goal.hint)}});
  }
  return dump(json);
}

}  // namespace dpdemo
