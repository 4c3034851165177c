#pragma once

#include "plan/lower.h"
#include "plan/writer.h"

namespace dpdemo {

// Ends a phase, once its learner's sums are complete: the overflow check, the optimizer, the statistics and
// the averages. `graph` is the phase's.
void write_update(ProgramWriter& writer, const Seat& seat, const Phase& phase, const Graph& graph);

}  // namespace dpdemo
