#include "runtime/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/units.h"
#include "runtime/link_check.h"

namespace dpdemo {
namespace {

std::span<std::byte> host_end(const Instruction& instruction, std::byte* page) {
  return {page + std::get<Transfer>(instruction.action).page_offset,
          static_cast<size_t>(payload(instruction).bytes())};
}

bool is_upload(const Instruction& transfer) { return !transfer.out.empty(); }

// The ranks that a device sends to or receives from.
std::set<int> peers_of(const DevicePlan& plan) {
  std::set<int> peers;
  for (const Program* program : plan.programs()) {
    for (const Instruction& instruction : program->instructions) {
      const auto* call = std::get_if<Collective>(&instruction.action);
      if (call != nullptr &&
          (call->kind == Collective::Kind::send || call->kind == Collective::Kind::receive))
        peers.insert(call->group[0]);
    }
  }
  return peers;
}

}  // namespace

Executor::Executor(Device& device, const DevicePlan& plan, bool times_operators)
    : device_(device),
      plan_(plan),
      arena_(device.allocate(plan.arena_bytes)),
      pages_{device.allocate_host(plan.page_bytes), device.allocate_host(plan.page_bytes)} {
  for (const Program* program : plan.programs()) load(*program);
  for (size_t part = 0; times_operators && part < plan.step.size(); ++part) time_operators(part);

  // Preparing may have run operators on the arena. The gaps between tensors in the flat buffers must be
  // zero too, since the optimizer and the overflow check run across them.
  const std::vector<std::byte> zeros(MiB);
  for (const Buffer& buffer : plan.state.buffers) {
    if (buffer.use == Use::workspace) continue;
    for (int64_t done = 0; done < buffer.bytes; done += MiB) {
      device_.write(arena_ + buffer.offset + done,
                    std::span(zeros).first(std::min(MiB, buffer.bytes - done)));
    }
  }
}

void Executor::load(const Program& program) {
  expect(program.page_bytes <= plan_.page_bytes, "every program's transfers fit the pages");
  Loaded& loaded = loaded_[&program];
  loaded.program = &program;
  loaded.events.resize(program.instructions.size());
  for (const Instruction& instruction : program.instructions) {
    const auto* op = std::get_if<Op>(&instruction.action);
    loaded.operators.push_back(op != nullptr ? device_.prepare(*op, operands_of(program, instruction))
                                             : Task{});
    if (std::holds_alternative<Transfer>(instruction.action)) loaded.transfers.push_back(&instruction);
    for (int earlier : instruction.after) {
      if (!loaded.events[earlier]) loaded.events[earlier] = device_.make_event(EventUse::ordering);
    }
  }
  loaded.turns = {make_turn(program, pages_[0]), make_turn(program, pages_[1])};
}

Executor::Turn Executor::make_turn(const Program& program, std::byte* page) {
  Turn turn{.page = page,
            .start = device_.make_event(EventUse::timing),
            .finish = device_.make_event(EventUse::timing)};
  for (const Instruction& instruction : program.instructions) {
    if (instruction.stream != Stream::compute) continue;
    for (int earlier : instruction.after) {
      turn.stalls.push_back({program.instructions[earlier].stream, device_.make_event(EventUse::timing),
                             device_.make_event(EventUse::timing)});
    }
  }
  return turn;
}

void Executor::time_operators(size_t part) {
  Loaded& loaded = loaded_.at(&plan_.step[part].program);
  loaded.part = part;
  for (Turn& turn : loaded.turns) {
    for (size_t index = 0; index < loaded.operators.size(); ++index) {
      if (!loaded.operators[index]) continue;
      turn.timed.push_back(
          {index, device_.make_event(EventUse::timing), device_.make_event(EventUse::timing)});
    }
  }
}

Operands Executor::operands_of(const Program& program, const Instruction& instruction) const {
  const auto array = [&](const View& view) {
    return view ? Array{view, arena_ + program.address(view)} : Array{};
  };
  Operands operands;
  std::ranges::transform(instruction.in, std::back_inserter(operands.in), array);
  std::ranges::transform(instruction.out, std::back_inserter(operands.out), array);
  const View& workspace = instruction.workspace ? instruction.workspace : plan_.state.workspace;
  operands.workspace = {arena_ + program.address(workspace), static_cast<size_t>(workspace.bytes())};
  return operands;
}

void Executor::connect(Link& host, const std::vector<Group>& groups) {
  connect_and_check(device_, host, groups, peers_of(plan_));
  for (auto& entry : loaded_) {
    const Loaded& loaded = entry.second;
    for (Turn& turn : entry.second.turns) {
      turn.launch = device_.capture([this, &loaded, &turn] { enqueue(loaded, turn); });
    }
  }
}

// The heart of the runtime. Nothing here waits: it only hands work and events to the device's streams.
void Executor::enqueue(const Loaded& loaded, const Turn& turn,
                       std::span<const std::unique_ptr<Event>> trace) {
  const Program& program = *loaded.program;
  auto stall = turn.stalls.begin();
  auto timed = turn.timed.begin();
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    const Stream stream = instruction.stream;
    for (int earlier : instruction.after) {
      if (stream == Stream::compute) stall->begin->record(stream);
      loaded.events[earlier]->hold(stream);
      if (stream == Stream::compute) (stall++)->end->record(stream);
    }

    if (!trace.empty()) trace[2 * index]->record(stream);
    if (std::holds_alternative<Op>(instruction.action)) {
      if (timed != turn.timed.end()) timed->begin->record(stream);
      loaded.operators[index]();
      if (timed != turn.timed.end()) (timed++)->end->record(stream);
    } else if (std::holds_alternative<Collective>(instruction.action)) {
      call_link(program, instruction);
    } else if (std::holds_alternative<Transfer>(instruction.action)) {
      std::byte* on_device = arena_ + program.address(payload(instruction));
      const std::span on_host = host_end(instruction, turn.page);
      if (is_upload(instruction)) {
        device_.copy(on_device, on_host.data(), std::ssize(on_host), Direction::to_device, stream);
      } else {
        device_.copy(on_host.data(), on_device, std::ssize(on_host), Direction::to_host, stream);
      }
    }
    if (!trace.empty()) trace[2 * index + 1]->record(stream);
    if (loaded.events[index]) loaded.events[index]->record(stream);
  }
}

void Executor::call_link(const Program& program, const Instruction& instruction) {
  const auto& call = std::get<Collective>(instruction.action);
  const Array data{payload(instruction), arena_ + program.address(payload(instruction))};
  const Group& group = call.group;
  Link& link = device_.link();
  switch (call.kind) {
    case Collective::Kind::all_reduce: return link.all_reduce(data.as<float>(), data.elements(), group);
    case Collective::Kind::reduce_scatter:
      return link.reduce_scatter(data.as<float>(), data.elements() / std::ssize(group), group);
    case Collective::Kind::all_gather:
      return link.all_gather(data.data, data.bytes() / std::ssize(group), group);
    case Collective::Kind::send: return link.send(data.data, data.bytes(), group[0]);
    case Collective::Kind::receive: return link.receive(data.data, data.bytes(), group[0]);
  }
}

void Executor::run(const Program& program, const PortHandler& fill, PortHandler collect) {
  make_room();
  const Loaded& loaded = loaded_.at(&program);
  const Turn& turn = loaded.turns.at(runs_++ % 2);
  for (const Instruction* transfer : loaded.transfers) {
    const auto& what = std::get<Transfer>(transfer->action);
    const std::span bytes = host_end(*transfer, turn.page);
    if (what.port == Port::constant) {
      std::ranges::copy(std::as_bytes(std::span(what.constant)), bytes.begin());
    } else if (is_upload(*transfer)) {
      fill(what.port, bytes);
    }
  }
  std::vector<std::unique_ptr<Event>> trace;
  if (trace_start_ && traced_ < most_traced_spans) {
    trace.resize(2 * program.instructions.size());
    for (std::unique_ptr<Event>& event : trace) event = device_.make_event(EventUse::timing);
    traced_ += program.instructions.size();
  }
  turn.start->record(Stream::compute);
  trace_start_ ? enqueue(loaded, turn, trace) : turn.launch();
  turn.finish->record(Stream::compute);
  pending_.push_back({&loaded, &turn, std::move(collect), std::move(trace)});
}

void Executor::collect_oldest() {
  const Pending oldest = std::move(pending_.front());
  pending_.pop_front();
  const Turn& turn = *oldest.turn;
  turn.finish->wait();
  add_times(*oldest.loaded, turn);
  if (!oldest.trace.empty()) add_spans(oldest);
  for (const Instruction* transfer : oldest.loaded->transfers) {
    if (is_upload(*transfer) || !oldest.collect) continue;
    oldest.collect(std::get<Transfer>(transfer->action).port, host_end(*transfer, turn.page));
  }
}

void Executor::add_times(const Loaded& loaded, const Turn& turn) {
  times_.compute += turn.finish->seconds_since(*turn.start);
  for (const Stall& stall : turn.stalls) {
    const double seconds = stall.end->seconds_since(*stall.begin);
    (stall.cause == Stream::link ? times_.link : times_.input) += seconds;
    times_.compute -= seconds;
  }
  if (turn.timed.empty()) return;
  times_.operators.resize(plan_.step.size());
  std::vector<double>& seconds = times_.operators[loaded.part];
  seconds.resize(loaded.operators.size());
  for (const TimedOperator& timed : turn.timed)
    seconds[timed.instruction] += timed.end->seconds_since(*timed.begin);
}

void Executor::add_spans(const Pending& run) {
  const auto is_it = [&](const Repeat& repeat) { return &repeat.program == run.loaded->program; };
  const auto repeat = static_cast<int>(std::ranges::find_if(plan_.step, is_it) - plan_.step.begin());
  for (int index = 0; 2 * index < std::ssize(run.trace); ++index) {
    spans_.push_back({repeat, index, run.trace[2 * index]->seconds_since(*trace_start_),
                      run.trace[2 * index + 1]->seconds_since(*trace_start_)});
  }
}

void Executor::begin_trace() {
  trace_start_ = device_.make_event(EventUse::timing);
  trace_start_->record(Stream::compute);
  traced_ = 0;
}

std::vector<TimedSpan> Executor::end_trace() {
  drain();
  trace_start_.reset();
  return std::exchange(spans_, {});
}

// The run before last may be using the page that the next one needs.
void Executor::make_room() {
  if (pending_.size() == 2) collect_oldest();
}

void Executor::drain() {
  while (!pending_.empty()) collect_oldest();
}

void Executor::write(const View& view, std::span<const std::byte> bytes) {
  expect(std::ssize(bytes) == view.bytes(), "a write fills its view");
  device_.write(arena_ + plan_.prime.address(view), bytes);
}

void Executor::read(const View& view, std::span<std::byte> bytes) {
  expect(std::ssize(bytes) == view.bytes(), "a read takes its whole view");
  device_.read(bytes, arena_ + plan_.prime.address(view));
}

StreamTimes Executor::take_times() { return std::exchange(times_, {}); }

}  // namespace dpdemo
