#pragma once

#include "train/job.h"

// What a run does with its `evaluate` program, between steps. All ranks call these together, with idle
// devices.
namespace dpdemo {

// Counts a classifier's right answers on the test set. Every rank gets the total.
Evaluation test_accuracy(const Job& job, Executor& executor, Link& host);

// The side of a picture in a sample grid, at most.
inline constexpr int largest_sample_side = 256;

// A generator's pictures for the seeds 0, 1, 2, ... in one square. Only the lead rank gets it.
Picture sample_grid(const Job& job, Executor& executor, Link& host);

}  // namespace dpdemo
