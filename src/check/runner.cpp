#include "check/runner.h"

#include <algorithm>

#include "core/error.h"

namespace dpdemo::check {
namespace {

constexpr int64_t operand_capacity = 4 * MiB;
constexpr int64_t alignment = 256;
constexpr int64_t guard_bytes = 1024;

// An operand's bytes and the guards on both sides, as offsets from the start of all operands.
struct Slot {
  std::string name;
  int64_t guard_begin = 0;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t guard_end = 0;
  bool writable = false;
};

struct Layout {
  std::vector<Slot> slots;
  std::vector<int64_t> in;  // where each operand begins
  std::vector<int64_t> out;

  int64_t bytes() const { return slots.empty() ? 0 : slots.back().guard_end; }

  int64_t place(const Operand& operand, std::string name, bool writable) {
    if (!operand.type) return 0;
    // An operand of one number may be a field of a struct, so it gets no more alignment than that.
    const int64_t skew = operand.type->elements() == 1 ? operand.type->bytes() : 0;
    const int64_t begin = bytes() + guard_bytes + skew;
    const int64_t end = begin + operand.type->bytes();
    slots.push_back({std::move(name), bytes(), begin, end, round_up(end + guard_bytes, alignment), writable});
    return begin;
  }
};

Layout lay_out(const Case& which) {
  Layout layout;
  for (int i = 0; i < std::ssize(which.in); ++i) {
    const bool shared =
        std::ranges::any_of(which.out, [i](const Operand& out) { return out.over == op::In(i); });
    layout.in.push_back(layout.place(which.in[i], fmt::format("input {}", i), shared));
  }
  for (int i = 0; i < std::ssize(which.out); ++i) {
    const Operand& out = which.out[i];
    layout.out.push_back(out.over ? layout.in[out.over->index]
                                  : layout.place(out, fmt::format("output {}", i), true));
  }
  expect(layout.bytes() <= operand_capacity, "an operator case fits in the runner's memory");
  return layout;
}

// The pattern is a NaN in every floating-point type, so reading it spoils the result. `flavour` makes
// each operand's pattern its own, so that copying one guard onto another shows too.
void poison(std::span<std::byte> bytes, size_t flavour) {
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<std::byte>(i % 2 == 0 ? 0x81 + flavour : 0xff);
}

std::vector<std::byte> initial_bytes(const Case& which, const Layout& layout) {
  std::vector<std::byte> bytes(layout.bytes());
  for (size_t i = 0; i < layout.slots.size(); ++i) {
    const Slot& slot = layout.slots[i];
    poison(std::span(bytes).subspan(slot.guard_begin, slot.guard_end - slot.guard_begin), i);
  }
  const auto fill = [&](const std::vector<Operand>& operands, const std::vector<int64_t>& offsets) {
    const HostTensors tensors = initial_values(operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].values) encode(tensors[i], bytes.data() + offsets[i]);
    }
  };
  fill(which.in, layout.in);
  fill(which.out, layout.out);
  return bytes;
}

// Other inputs that are just as valid: labels and choices stay, and floating-point values are 0.
std::vector<std::byte> with_zero_inputs(std::vector<std::byte> bytes, const Case& which,
                                        const Layout& layout) {
  for (size_t i = 0; i < which.in.size(); ++i) {
    const auto& type = which.in[i].type;
    if (type && unit_roundoff(type->dtype) > 0)
      std::fill_n(&bytes[layout.in[i]], type->bytes(), std::byte{0});
  }
  return bytes;
}

std::vector<Array> arrays(const std::vector<Operand>& operands, const std::vector<int64_t>& offsets,
                          std::byte* base) {
  std::vector<Array> result;
  result.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    result.push_back(operands[i].type ? Array{*operands[i].type, base + offsets[i]} : Array{});
  }
  return result;
}

void check_untouched(const Slot& slot, const std::vector<std::byte>& before,
                     const std::vector<std::byte>& after) {
  const auto changed = [&](int64_t begin, int64_t end) {
    return !std::equal(before.begin() + begin, before.begin() + end, after.begin() + begin);
  };
  if (changed(slot.guard_begin, slot.begin)) {
    fail(Failure::device, "wrote before {}{}", slot.name,
         slot.guard_begin == 0 ? ", or past the workspace" : "");
  }
  if (changed(slot.end, slot.guard_end)) fail(Failure::device, "wrote past the end of {}", slot.name);
  if (!slot.writable && changed(slot.begin, slot.end)) fail(Failure::device, "changed {}", slot.name);
}

}  // namespace

Runner::Runner(Device& device, int64_t workspace_bytes)
    : device_(device),
      workspace_(device.allocate(round_up(workspace_bytes, alignment) + operand_capacity)),
      poisoned_workspace_(round_up(workspace_bytes, alignment), std::byte{0xff}),
      operands_(workspace_ + poisoned_workspace_.size()) {}

HostTensors Runner::run(const Case& which) {
  const Layout layout = lay_out(which);
  const std::vector<std::byte> before = initial_bytes(which, layout);

  // Training runs a task at every step. A first run on other inputs exposes a task that keeps something,
  // such as reordered weights or a counter, from one run to the next.
  const std::vector<std::byte> rehearsal = with_zero_inputs(before, which, layout);
  device_.write(operands_, rehearsal);
  const Task task = device_.prepare(which.op, {arrays(which.in, layout.in, operands_),
                                               arrays(which.out, layout.out, operands_),
                                               {workspace_, poisoned_workspace_.size()}});
  device_.write(operands_, rehearsal);
  task();

  device_.write(workspace_, poisoned_workspace_);
  device_.write(operands_, before);
  task();
  std::vector<std::byte> after(before.size());
  device_.read(after, operands_);

  for (const Slot& slot : layout.slots) check_untouched(slot, before, after);
  HostTensors outputs;
  for (size_t i = 0; i < which.out.size(); ++i) {
    const auto& type = which.out[i].type;
    outputs.push_back(type ? decode(*type, &after[layout.out[i]]) : HostTensor{});
  }
  return outputs;
}

}  // namespace dpdemo::check
