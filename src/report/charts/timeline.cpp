#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "report/charts/ruler.h"

namespace dpdemo::chart {
namespace {

constexpr double left = 150;
constexpr double right = wide - 2 * margin;
constexpr double name_height = 22;
constexpr double lane_height = 20;
constexpr double memory_height = 52;
constexpr double thin = 3;  // pixels; anything narrower is not told from its neighbours

// In pixels. However many spans there are, a lane has about one block for every `thin` pixels at most.
std::vector<Span> blocks_of(const Lane& lane, const Ruler& time) {
  std::vector<Span> blocks;
  for (const Span& span : lane.spans) {
    const Span next{time(span.start), time(span.end), span.kind, span.label};
    if (blocks.empty() || next.start - blocks.back().end > 1) {
      blocks.push_back(next);
      continue;
    }
    Span& last = blocks.back();
    const bool alike = last.kind == next.kind && last.label == next.label;
    if (!alike && last.end - last.start >= thin) {
      blocks.push_back(next);
      continue;
    }
    if (next.end - next.start > last.end - last.start) last = {last.start, last.end, next.kind, next.label};
    last.end = next.end;
  }
  return blocks;
}

void draw_lane(Canvas& canvas, const Lane& lane, const Ruler& time, double top) {
  const double middle = top + lane_height / 2;
  canvas.text({left - 8, middle}, shortened(lane.name, left - 8 - margin), Anchor::end);
  for (const Span& block : blocks_of(lane, time)) {
    const double width = block.end - block.start;
    const double bottom = top + lane_height - 1;
    canvas.box({block.start, top + 1, block.start + std::max(width, 0.8), bottom}, palette(block.kind),
               width > thin ? block.label : "");
    // A white seam would look like a wait.
    if (width > 2 * thin) canvas.box({block.start, top + 1, block.start + 1, bottom}, "#0005");
    if (block.label.empty() || text_width(block.label) + 2 > width) continue;
    canvas.text({block.start + width / 2, middle}, block.label, Anchor::middle,
                block.kind == 0 ? R"( fill="#fff")" : R"( fill="#000")");
  }
}

// A step for each column of pixels, at the highest value in it, so that no peak is lost.
std::vector<Point> outline(const std::vector<Point>& memory, const Ruler& time, const Ruler& size) {
  std::vector<Point> pixels{{left, size(0)}};
  for (size_t index = 0; index < memory.size();) {
    const double x = std::round(time(memory[index].x));
    double highest = 0;
    for (; index < memory.size() && std::round(time(memory[index].x)) == x; ++index)
      highest = std::max(highest, memory[index].y);
    for (const double y : {size(highest), size(memory[index - 1].y)}) {
      if (std::abs(y - pixels.back().y) >= 0.2) pixels.insert(pixels.end(), {{x, pixels.back().y}, {x, y}});
    }
  }
  pixels.insert(pixels.end(), {{right, pixels.back().y}, {right, size(0)}});
  return pixels;
}

void draw_memory(Canvas& canvas, const Track& track, const Ruler& time, Ruler size, double top) {
  const double bottom = top + memory_height;
  size.place(bottom, top + 8);
  canvas.line({{left - 4, top + 8}, {right, top + 8}}, faint);
  canvas.polygon(outline(track.memory, time, size), "#b4bcc6");
  canvas.text({left - 8, top + 9}, size.with_unit(size.highest()), Anchor::end, R"( fill="#555")");
  canvas.text({left - 8, bottom - 3}, "0", Anchor::end, R"( fill="#555")");
  canvas.text({left - 8, top + memory_height / 2 + 3}, "memory (planned)", Anchor::end);
}

double height_of(const Track& track) {
  return name_height + lane_height * static_cast<double>(track.lanes.size()) +
         (track.memory.empty() ? 0 : memory_height) + 6;
}

}  // namespace

std::string draw(const Figure& figure, const Timeline& timeline) {
  std::vector<double> ends;
  std::vector<double> sizes;
  std::vector<bool> used(timeline.kinds.size());
  double height = 0;
  for (const Track& track : timeline.tracks) {
    height += height_of(track);
    std::ranges::transform(track.memory, std::back_inserter(sizes), &Point::y);
    for (const Lane& lane : track.lanes) {
      if (!lane.spans.empty()) ends.push_back(lane.spans.back().end);
      for (const Span& span : lane.spans) used.at(span.kind) = true;
    }
  }
  std::vector<Key> legend;
  for (size_t kind = 0; kind < used.size(); ++kind) {
    if (used[kind]) legend.push_back({timeline.kinds[kind], static_cast<int>(kind)});
  }

  Canvas canvas(figure, wide, legend);
  Ruler time({"time", seconds}, ends, false, 12);
  const Ruler size({"memory", bytes}, sizes, false);
  time.place(left, right);
  double top = canvas.top();
  time.draw_below(canvas, {left, top, right, top + height});
  for (const Track& track : timeline.tracks) {
    canvas.text({margin, top + 10}, shortened(track.name, wide / 2), Anchor::start, R"( font-weight="bold")");
    double level = top + name_height;
    for (const Lane& lane : track.lanes) {
      draw_lane(canvas, lane, time, level);
      level += lane_height;
    }
    if (!track.memory.empty()) draw_memory(canvas, track, time, size, level);
    top += height_of(track);
  }
  return canvas.finish(top + below_axis);
}

}  // namespace dpdemo::chart
