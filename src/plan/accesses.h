#pragma once

#include <array>
#include <map>

#include "plan/program.h"

namespace dpdemo {

// Follows a program, and remembers which instructions last touched each byte of the arena. Two instructions
// conflict if they touch the same bytes and one of them writes.
class Accesses {
 public:
  using Latest = std::array<int, stream_count>;  // an instruction on each stream, or 0 for none

  explicit Accesses(const Program& program) : program_(program) {}

  // Takes the instructions in order. Returns the latest ones that this one conflicts with, leaving out those
  // that are hidden behind a later write: whoever waits for that write has waited for them too.
  Latest add(int index) {
    const Instruction& instruction = program_.instructions[index];
    const auto own = static_cast<size_t>(instruction.stream);
    Latest conflicts{};
    for_each_operand(instruction, [&](const View& view, bool written) {
      const auto first = split_at(program_.address(view));
      const auto end = split_at(program_.address(view) + view.bytes());
      if (first == end) return;
      for (auto stretch = first; stretch != end; ++stretch) {
        const Latest& earlier = written ? stretch->second.touched : stretch->second.written;
        for (size_t s = 0; s < stream_count; ++s) {
          if (s != own) conflicts[s] = std::max(conflicts[s], earlier[s]);
        }
        stretch->second.touched[own] = index;
      }
      if (!written) return;
      stretches_.erase(std::next(first), end);
      first->second = {};
      first->second.touched[own] = first->second.written[own] = index;
    });
    return conflicts;
  }

 private:
  struct Stretch {
    Latest touched{};
    Latest written{};
  };
  using Stretches = std::map<int64_t, Stretch>;  // by first byte; each ends where the next begins

  Stretches::iterator split_at(int64_t address) {
    const auto next = stretches_.upper_bound(address);
    return stretches_.try_emplace(next, address, std::prev(next)->second);
  }

  const Program& program_;
  Stretches stretches_{{INT64_MIN, {}}};
};

}  // namespace dpdemo
