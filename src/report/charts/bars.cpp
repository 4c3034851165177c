#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "report/charts/ruler.h"

namespace dpdemo::chart {
namespace {

constexpr double widest_narrow_name = 230;
constexpr double widest_name = 520;
constexpr double widest_note = 180;

// Where each part begins and ends. Those below 0 go left from it.
std::vector<std::pair<double, double>> stretches(const Bar& bar) {
  std::vector<std::pair<double, double>> parts;
  parts.reserve(bar.values.size());
  double left = 0;
  double right = 0;
  for (const double value : bar.values) {
    double& end = value < 0 ? left : right;
    const double begin = end;
    if (std::isfinite(value)) end += value;
    parts.emplace_back(std::min(begin, end), std::max(begin, end));
  }
  return parts;
}

std::vector<double> extremes(const Bars& bars) {
  std::vector<double> values;
  std::ranges::transform(bars.guides, std::back_inserter(values), &Guide::value);
  for (const Bar& bar : bars.bars) {
    for (const auto& [begin, end] : stretches(bar)) values.insert(values.end(), {begin, end});
  }
  // Or the shortest bar could have no length.
  if (bars.axis.log) {
    for (const Bar& bar : bars.bars) {
      if (!bar.values.empty()) values.push_back(bar.values[0] / 1.5);
    }
  }
  return values;
}

std::string note_of(const Bar& bar, const Ruler& ruler) {
  if (!bar.note.empty()) return shortened(bar.note, widest_note);
  const double total = std::accumulate(bar.values.begin(), bar.values.end(), 0.0);
  return !bar.values.empty() && std::isfinite(total) ? ruler.with_unit(total) : "";
}

// Returns the pixel at which it ends.
double draw_bar(Canvas& canvas, const Bars& bars, const Bar& bar, const Ruler& ruler, double top,
                double bottom) {
  double last = ruler(0);
  for (size_t part = 0; const auto& [begin, end] : stretches(bar)) {
    const std::string& name = part < bars.parts.size() ? bars.parts[part] : bar.name;
    if (end > begin) {
      canvas.box({ruler(begin), top, ruler(end), bottom}, palette(static_cast<int>(part)),
                 fmt::format("{}: {}", name, ruler.with_unit(bar.values[part])));
    }
    last = std::max(last, ruler(end));
    ++part;
  }
  return last;
}

}  // namespace

std::string draw(const Figure& figure, const Bars& bars) {
  Ruler ruler(bars.axis, extremes(bars), false, 5);
  double names = 0;
  double notes = margin;
  for (const Bar& bar : bars.bars) {
    names = std::max(names, std::min(text_width(bar.name), widest_name));
    notes = std::max(notes, text_width(note_of(bar, ruler)) + 6);
  }
  std::vector<Key> legend;
  legend.reserve(bars.parts.size());
  for (const std::string& part : bars.parts) legend.push_back({part, static_cast<int>(legend.size())});
  Canvas canvas(figure, names > widest_narrow_name ? wide : narrow, legend);

  const double row = bars.bars.size() > 12 ? 19 : (bars.bars.size() > 4 ? 28 : 40);
  const double top = canvas.top() + guide_room * static_cast<double>(bars.guides.size());
  const Box area{margin + names + 8, top, canvas.width() - margin - notes,
                 top + row * static_cast<double>(bars.bars.size())};
  ruler.place(area.left, area.right);
  ruler.draw_below(canvas, area);
  for (double middle = top + row / 2; const Bar& bar : bars.bars) {
    const double end = draw_bar(canvas, bars, bar, ruler, middle - 0.36 * row, middle + 0.36 * row);
    canvas.text({area.left - 8, middle}, shortened(bar.name, widest_name), Anchor::end);
    canvas.label({end + 6, middle}, note_of(bar, ruler), Anchor::start);
    middle += row;
  }
  for (double level = canvas.top(); const Guide& guide : bars.guides) {
    if (ruler.shows(guide.value)) canvas.upright_guide({ruler(guide.value), level}, area.bottom, guide.name);
    level += guide_room;
  }
  return canvas.finish(area.bottom + below_axis);
}

}  // namespace dpdemo::chart
