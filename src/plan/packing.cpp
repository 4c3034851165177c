#include "plan/packing.h"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <set>

#include "core/random.h"

namespace dpdemo {
namespace {

// The blocks that are still to be laid. They form a k-d tree over (begin, end), stored in one array: the
// middle of each range is its root. So a search passes over whole ranges that cannot fit or are less urgent.
class Pile {
 public:
  static constexpr int none = -1;

  Pile(const std::vector<Block>& blocks, const std::vector<double>& urgency)
      : blocks_(blocks), urgency_(urgency), nodes_(blocks.size()), place_(blocks.size()) {
    for (int index = 0; index < size(); ++index) nodes_[index].block = index;
    build(0, size(), /*by_begin=*/true);
  }

  // Takes out the most urgent block that lies within the times given.
  int take(int begin, int end) {
    const int block = search(0, size(), {begin, end}, none);
    if (block != none) remove(0, size(), place_[block]);
    return block;
  }

 private:
  struct Node {
    int block = none;
    // Of the blocks that are left in this node's range:
    int most_urgent = none;
    int latest_begin = INT_MIN;
    int earliest_end = INT_MAX;
  };

  int size() const { return static_cast<int>(nodes_.size()); }
  int more_urgent(int a, int b) const {
    if (a == none || b == none) return std::max(a, b);
    return std::pair(urgency_[a], -a) > std::pair(urgency_[b], -b) ? a : b;
  }

  void build(int first, int end, bool by_begin) {
    if (first == end) return;
    const int middle = std::midpoint(first, end);
    std::ranges::nth_element(
        nodes_.begin() + first, nodes_.begin() + middle, nodes_.begin() + end, {},
        [&](const Node& node) { return by_begin ? blocks_[node.block].begin : blocks_[node.block].end; });
    place_[nodes_[middle].block] = middle;
    build(first, middle, !by_begin);
    build(middle + 1, end, !by_begin);
    sum_up(first, end);
  }

  void sum_up(int first, int end) {
    const int middle = std::midpoint(first, end);
    Node& node = nodes_[middle];
    const int block = node.block;
    node = block == none ? Node{} : Node{block, block, blocks_[block].begin, blocks_[block].end};
    for (const auto& [from, to] : {std::pair(first, middle), std::pair(middle + 1, end)}) {
      if (from == to) continue;
      const Node& child = nodes_[std::midpoint(from, to)];
      node.most_urgent = more_urgent(node.most_urgent, child.most_urgent);
      node.latest_begin = std::max(node.latest_begin, child.latest_begin);
      node.earliest_end = std::min(node.earliest_end, child.earliest_end);
    }
  }

  int search(int first, int end, const Block& room, int best) const {
    if (first == end) return best;
    const int middle = std::midpoint(first, end);
    const Node& node = nodes_[middle];
    if (node.latest_begin < room.begin || node.earliest_end > room.end) return best;
    if (more_urgent(node.most_urgent, best) == best) return best;
    const auto fits = [&](int block) {
      return blocks_[block].begin >= room.begin && blocks_[block].end <= room.end;
    };
    if (fits(node.most_urgent)) return node.most_urgent;
    if (node.block != none && fits(node.block)) best = more_urgent(best, node.block);
    return search(middle + 1, end, room, search(first, middle, room, best));
  }

  void remove(int first, int end, int place) {
    const int middle = std::midpoint(first, end);
    if (place < middle) remove(first, middle, place);
    if (place > middle) remove(middle + 1, end, place);
    if (place == middle) nodes_[middle].block = none;
    sum_up(first, end);
  }

  const std::vector<Block>& blocks_;
  const std::vector<double>& urgency_;
  std::vector<Node> nodes_;
  std::vector<int> place_;  // of each block in nodes_
};

// The top edge of the blocks that are laid: level stretches, each of which ends where the next begins.
class Wall {
 public:
  struct Stretch {
    int begin;
    int end;
    int64_t height;
  };

  Stretch lowest() const {
    const auto [height, begin] = *by_height_.begin();
    return {begin, heights_.upper_bound(begin)->first, height};
  }
  int64_t height_at(int time) const { return std::prev(heights_.upper_bound(time))->second; }

  // Raises all or a part of one stretch.
  void raise(int begin, int end, int64_t height) {
    const int64_t before = height_at(begin - 1);
    const int64_t after = height_at(end);
    mark(begin, height, before);
    mark(end, after, height);
  }

 private:
  void mark(int time, int64_t height, int64_t height_before) {
    if (const auto old = heights_.extract(time)) by_height_.erase({old.mapped(), time});
    if (height == height_before) return;
    heights_.emplace(time, height);
    by_height_.emplace(height, time);
  }

  static constexpr int64_t side = INT64_MAX;
  std::map<int, int64_t> heights_{{-1, side}, {0, 0}, {INT_MAX, side}};  // by the stretch's beginning
  std::set<std::pair<int64_t, int>> by_height_{{0, 0}};
};

// Lays the blocks like bricks, with time across and bytes upwards. It always works on the lowest level
// stretch of the wall, and lays there the most urgent block that fits. If none does, the stretch is
// given up.
std::vector<int64_t> build_wall(const std::vector<Block>& blocks, const std::vector<double>& urgency) {
  Pile pile(blocks, urgency);
  Wall wall;
  std::vector<int64_t> offsets(blocks.size());
  for (size_t laid = 0; laid < blocks.size();) {
    const Wall::Stretch floor = wall.lowest();
    const int next = pile.take(floor.begin, floor.end);
    if (next == Pile::none) {
      wall.raise(floor.begin, floor.end,
                 std::min(wall.height_at(floor.begin - 1), wall.height_at(floor.end)));
    } else {
      offsets[next] = floor.height;
      wall.raise(blocks[next].begin, blocks[next].end, floor.height + blocks[next].bytes);
      ++laid;
    }
  }
  return offsets;
}

}  // namespace

// Large, long-lived blocks go first, which suits a plain training step at once. A pipeline's micro-batches
// interleave, and may take more tries: each time, the blocks that stuck out become more urgent.
std::vector<int64_t> pack(const std::vector<Block>& blocks, const PackingGoal& goal) {
  std::vector<double> urgency;
  urgency.reserve(blocks.size());
  for (const Block& block : blocks)
    urgency.push_back(static_cast<double>(block.bytes) * (block.end - block.begin));

  std::vector<int64_t> best;
  int64_t best_height = INT64_MAX;
  const int64_t tries = std::max<int64_t>(1, 60'000 / (std::ssize(blocks) + 100));
  for (int attempt = 0; attempt < tries && best_height > goal.enough; ++attempt) {
    std::vector<int64_t> offsets = build_wall(blocks, urgency);
    int64_t height = 0;
    for (size_t index = 0; index < blocks.size(); ++index) {
      const int64_t top = offsets[index] + blocks[index].bytes;
      height = std::max(height, top);
      if (top > goal.aim) urgency[index] *= 1 + 3 * random_uniform(attempt, index);
    }
    if (height < best_height) {
      best_height = height;
      best = std::move(offsets);
    }
  }
  return best;
}

}  // namespace dpdemo
