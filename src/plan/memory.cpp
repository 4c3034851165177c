#include "plan/memory.h"

#include <algorithm>
#include <climits>
#include <numeric>

namespace dpdemo {
namespace {

// From one instruction to another, both included. A buffer that nothing touches has an empty one.
struct Life {
  int first = INT_MAX;
  int last = -1;
};

std::vector<Life> lives_of(const Program& program) {
  std::vector<Life> lives(program.buffers.size());
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    for_each_operand(program.instructions[index], [&](const View& view, bool /*written*/) {
      Life& life = lives[view.buffer];
      life = {std::min(life.first, index), std::max(index, program.buffers[view.buffer].held_until)};
    });
  }
  return lives;
}

std::vector<int64_t> live_bytes(const Program& program, const std::vector<Life>& lives) {
  std::vector<int64_t> growth(program.instructions.size() + 1);
  for (size_t index = 0; index < lives.size(); ++index) {
    const Buffer& buffer = program.buffers[index];
    if (buffer.lasting) {
      growth[0] += buffer.bytes;
    } else if (buffer.bytes > 0) {
      growth[lives[index].first] += buffer.bytes;
      growth[lives[index].last + 1] -= buffer.bytes;
    }
  }
  growth.pop_back();
  std::partial_sum(growth.begin(), growth.end(), growth.begin());
  return growth;
}

struct InPlace {
  int out;
  int in;
};

// The pairs that graph/ops.h allows.
std::vector<InPlace> in_place_pairs(const Op& op) {
  if (std::holds_alternative<op::Add>(op)) return {{0, 0}, {0, 1}};
  if (std::holds_alternative<op::MultiplyAdd>(op)) return {{0, 0}, {0, 2}};
  if (std::holds_alternative<op::BatchNormGrad>(op)) return {{0, 2}};
  if (std::holds_alternative<op::BatchNormSums>(op)) return {{3, 0}};
  if (std::holds_alternative<op::BatchNorm>(op) || std::holds_alternative<op::BiasAct>(op) ||
      std::holds_alternative<op::BiasActGrad>(op) || std::holds_alternative<op::Dropout>(op) ||
      std::holds_alternative<op::Map>(op)) {
    return {{0, 0}};
  }
  return {};
}

}  // namespace

// Besides saving memory, writing over an input that was just read keeps the work in the cache.
void work_in_place(Program& program) {
  const std::vector<Life> lives = lives_of(program);
  std::vector<int> home(program.buffers.size());
  std::iota(home.begin(), home.end(), 0);
  const auto temporary = [&](const View& view) { return view && !program.buffers[view.buffer].lasting; };

  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    Instruction& instruction = program.instructions[index];
    if (const auto* op = std::get_if<Op>(&instruction.action)) {
      for (const InPlace& pair : in_place_pairs(*op)) {
        const View& out = instruction.out[pair.out];
        const View& in = instruction.in[pair.in];
        if (!temporary(out) || !temporary(in) || lives[in.buffer].last != index) continue;
        if (in.dtype != out.dtype || in.shape != out.shape) continue;
        home[out.buffer] = home[in.buffer];
        program.buffers[out.buffer].bytes = 0;
        program.buffers[home[in.buffer]].held_until = program.buffers[out.buffer].held_until;
      }
    }
    for (std::vector<View>* views : {&instruction.in, &instruction.out}) {
      for (View& view : *views) {
        if (view) view.buffer = home[view.buffer];
      }
    }
  }
}

void assign_offsets(Program& program, const PackingGoal& goal) {
  const std::vector<Life> lives = lives_of(program);
  int64_t base = 0;
  std::vector<Buffer*> temporaries;
  std::vector<Block> blocks;
  for (size_t index = 0; index < lives.size(); ++index) {
    Buffer& buffer = program.buffers[index];
    if (buffer.lasting) base = buffer.offset + buffer.bytes;
    if (buffer.lasting || buffer.bytes == 0) continue;
    temporaries.push_back(&buffer);
    blocks.push_back({lives[index].first, lives[index].last + 1, buffer.bytes});
  }
  const std::vector<int64_t> offsets = pack(blocks, {goal.aim - base, goal.enough - base});
  for (size_t index = 0; index < offsets.size(); ++index) temporaries[index]->offset = base + offsets[index];
}

std::vector<int64_t> live_bytes(const Program& program) { return live_bytes(program, lives_of(program)); }

Peak find_peak(const Program& program) {
  const std::vector<Life> lives = lives_of(program);
  const std::vector<int64_t> live = live_bytes(program, lives);
  Peak peak{static_cast<int>(std::ranges::max_element(live) - live.begin())};
  for (size_t index = 0; index < lives.size(); ++index) {
    const Buffer& buffer = program.buffers[index];
    if (buffer.lasting || (lives[index].first <= peak.instruction && peak.instruction <= lives[index].last)) {
      peak.live[static_cast<size_t>(buffer.use)] += buffer.bytes;
    }
  }
  return peak;
}

}  // namespace dpdemo
