#pragma once

#include "report/figures.h"
#include "report/studies.h"

// Each command's report. What a picture needs beyond the command's result comes beside it.
namespace dpdemo {

struct StepViews {
  std::optional<StepTrace> trace;
  std::optional<RooflineView> roofline;
};

inline constexpr size_t most_drawn_runs = 12;  // of a sweep; one for each colour

// What a run's folder has of its training so far.
struct RunRecord {
  std::vector<Curve> losses;
  std::optional<Curve> ada;
  std::vector<PageImage> samples;
};

Page train_page(const TrainResult& result, const RunRecord& record, const MemoryCurve& memory,
                const std::optional<StepTrace>& trace);
// Of a run that diverged or was stopped. `why` is its error.
Page unfinished_page(const Overview& overview, const RunRecord& record, const std::string& why);

// `in_use` has each device's bytes, by instruction. They are shown where there is no timeline.
Page plan_page(const PlanResult& result, const MemoryCurve& memory, const StepViews& step,
               const std::vector<Curve>& in_use);

// These two take an entry for each of the first series, or runs.
Page scale_page(const ScaleResult& result, const std::vector<StepViews>& steps);
Page sweep_page(const SweepResult& result, const Overview& workload, const std::vector<Curve>& losses);

Page ceilings_page(const std::vector<Ceiling>& ceilings);
Page cards_page(const CardsResult& result);

}  // namespace dpdemo
