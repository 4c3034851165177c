#include "plan/accesses.h"
#include "plan/plan.h"

namespace dpdemo {

void add_events(Program& program) {
  const int last = static_cast<int>(program.instructions.size()) - 1;
  Accesses accesses(program);
  Accesses::Latest latest{};
  // awaited[s][t] is the latest instruction on stream t that stream s has waited for. The other streams have
  // yet to wait for the opening mark, which is instruction 0 of the compute stream.
  std::array<Accesses::Latest, stream_count> awaited{};
  for (Accesses::Latest& row : awaited) row[static_cast<size_t>(Stream::compute)] = -1;

  for (int index = 0; index <= last; ++index) {
    Instruction& instruction = program.instructions[index];
    const auto own = static_cast<size_t>(instruction.stream);
    const Accesses::Latest needed =
        index == last ? latest : accesses.add(index);  // the closing mark joins all
    for (size_t stream = 0; stream < stream_count; ++stream) {
      if (stream == own || needed[stream] <= awaited[own][stream]) continue;
      instruction.after.push_back(needed[stream]);
      awaited[own][stream] = needed[stream];
    }
    latest[own] = index;
  }
}

}  // namespace dpdemo
