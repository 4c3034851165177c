#include "runtime/timers.h"

namespace dpdemo {

Timers::Interval::Interval(Device& device)
    : begin(device.make_event(EventUse::timing)), end(device.make_event(EventUse::timing)) {}

void Timers::Interval::around(Stream stream, const Task& launch) const {
  begin->record(stream);
  launch();
  end->record(stream);
}

Timers::Timers(Device& device, const Program& program, Detail detail) : program_(program), run_(device) {
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    const bool is_operator = std::holds_alternative<Op>(instruction.action);
    if (detail == Detail::instructions || (detail == Detail::operators && is_operator))
      instructions_.try_emplace(index, device);
    if (instruction.stream != Stream::compute) continue;
    for (int earlier : instruction.after) waits_.try_emplace({index, earlier}, device);
  }
}

void Timers::around_wait(size_t index, int earlier, const Task& launch) const {
  const auto timed = waits_.find({index, earlier});
  timed == waits_.end() ? launch() : timed->second.around(Stream::compute, launch);
}

void Timers::around_instruction(size_t index, const Task& launch) const {
  const auto timed = instructions_.find(index);
  timed == instructions_.end() ? launch() : timed->second.around(program_.instructions[index].stream, launch);
}

void Timers::add_waits(StreamTimes& times) const {
  times.compute += run_.seconds();
  for (const auto& [pair, interval] : waits_) {
    const double seconds = interval.seconds();
    (program_.instructions[pair.second].stream == Stream::link ? times.link : times.input) += seconds;
    times.compute -= seconds;
  }
}

void Timers::add_operators(std::vector<double>& seconds) const {
  seconds.resize(program_.instructions.size());
  for (const auto& [index, interval] : instructions_) {
    if (std::holds_alternative<Op>(program_.instructions[index].action)) seconds[index] += interval.seconds();
  }
}

void Timers::add_spans(std::vector<TimedSpan>& spans, int repeat, const Event& zero) const {
  for (const auto& [index, interval] : instructions_) {
    spans.push_back({repeat, static_cast<int>(index), interval.begin->seconds_since(zero),
                     interval.end->seconds_since(zero)});
  }
}

}  // namespace dpdemo
