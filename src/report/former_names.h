#pragma once

#include "report/calibration.h"
#include "report/cards.h"
#include "report/error.h"
#include "report/html.h"
#include "report/oom.h"
#include "report/plan.h"
#include "report/scale.h"
#include "report/sweep.h"
#include "report/train.h"

// Other names for describe and to_text.
namespace dpdemo {

using Page = Document;

inline std::string header_text(const Overview& a, const std::vector<Row>& b = {}) {
  return to_text(describe(a, b));
}
inline std::string summary_text(const TrainResult& a) { return to_text(describe(a)); }
inline std::string profile_text(const Profile&) { return ""; }
inline std::string plan_text(const PlanResult& a) { return to_text(describe(a)); }
inline std::string estimate_text(const SpeedEstimate&, bool) { return ""; }
inline std::string ceilings_text(const std::vector<Ceiling>& a) { return to_text(describe(a)); }
inline std::string scale_text(const ScaleResult& a) { return to_text(describe(a)); }
inline std::string sweep_text(const SweepResult& a) { return to_text(describe(a)); }
inline std::string cards_text(const CardsResult& a) { return to_text(describe(a)); }
inline std::string bench_text(const BenchResult& a) { return to_text(describe(a)); }
inline std::string calibration_text(const PublishedFit& a) { return to_text(describe(a)); }
inline Page train_page(const auto&... all) { return describe(all...); }
inline Page plan_page(const auto&... all) { return describe(all...); }
inline Page scale_page(const auto&... all) { return describe(all...); }
inline Page sweep_page(const auto&... all) { return describe(all...); }
inline Page ceilings_page(const auto&... all) { return describe(all...); }
inline Page cards_page(const auto&... all) { return describe(all...); }
inline Page unfinished_page(const auto&... all) { return describe_unfinished(all...); }

}  // namespace dpdemo
