#pragma once

#include "estimate/replay.h"
#include "lab/setup.h"
#include "report/figures.h"

// From a plan's instructions, and their measured or estimated times, to what a report shows of a step.
namespace dpdemo {

// Nothing if the job traced no step, or if its devices were emulated.
std::optional<StepTrace> measured_trace(const Setup& setup, const Plan& plan, const JobResult& run);

// For a setup on listed cards, and the estimate of its plan. Only the first `devices` get their work.
StepViews estimated_views(const Setup& setup, const Plan& plan, const Estimate& step,
                          size_t devices = most_drawn_devices);

// The first devices' bytes in use, by instruction. A program that repeats is there twice at most.
std::vector<Curve> bytes_in_use(const Plan& plan);

}  // namespace dpdemo
