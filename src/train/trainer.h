#pragma once

#include "runtime/ranks.h"
#include "train/job.h"
#include "train/pauses.h"

namespace dpdemo {

// The training loop of one rank. It is the same in every mode, since the modes are all in the plan.
RankResult train_rank(const Job& job, const Rank& rank, Device& device, Link& host, Pauses::Board* board);

}  // namespace dpdemo
