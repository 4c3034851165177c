#include "report/charts/ruler.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/units.h"

namespace dpdemo::chart {
namespace {

constexpr double slack = 1e-9;  // for values that rounding has moved off a tick

std::string number_text(double value, int digits = 4) {
  const double size = std::abs(value);
  return size >= 1000 && size < 1e9 ? format_count(std::llround(value))
                                    : fmt::format("{:.{}g}", value, digits);
}

// 1, 2 or 5 times a power of ten.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least * (1 - slack)) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Ruler::Ruler(const Axis& axis, const std::vector<double>& values, bool rounded, int most_ticks)
    : axis_(axis), low_(axis.log ? INFINITY : 0) {
  for (const std::vector<double>* list : {&values, &axis.ticks}) {
    for (const double value : *list) {
      if (!shows(value)) continue;
      low_ = std::min(low_, value);
      high_ = std::max(high_, value);
    }
  }
  if (axis.log && low_ > high_) low_ = high_ = 1;
  if (low_ == high_) high_ = axis.log ? 2 * low_ : 1;
  choose_unit(std::max(high_, -low_));
  low_ /= divisor_;
  high_ /= divisor_;
  for (const double tick : axis.ticks) {
    if (shows(tick)) ticks_.push_back(tick / divisor_);
  }
  if (!ticks_.empty()) return;
  axis.log ? fit_log(rounded, most_ticks) : fit_linear(rounded, most_ticks);
}

void Ruler::choose_unit(double largest) {
  using Units = std::vector<std::pair<const char*, double>>;
  Units units;
  if (axis_.unit == bytes) units = {{"bytes", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
  if (axis_.unit == seconds) units = {{"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  if (axis_.unit == share) units = {{"%", 0.01}};
  for (const auto& [name, size] : units) {
    if (largest < 2 * size && size != units[0].second) break;
    axis_.unit = name;
    divisor_ = size;
  }
}

void Ruler::fit_linear(bool rounded, int most_ticks) {
  const double step = round_step(std::max((high_ - low_) / most_ticks, axis_.whole ? 1.0 : 1e-300));
  if (rounded) {
    low_ = step * std::floor(low_ / step + slack);
    high_ = step * std::ceil(high_ / step - slack);
  }
  for (auto index = std::lround(std::ceil(low_ / step - slack)); index <= high_ / step + slack; ++index)
    ticks_.push_back(step * static_cast<double>(index));
}

void Ruler::fit_log(bool rounded, int most_ticks) {
  const double decades = std::log10(high_ / low_);
  const int stride = std::max(1, static_cast<int>(std::ceil(decades / (most_ticks + 1))));
  const std::vector<double> factors = decades < 2.5 ? std::vector<double>{1, 2, 5} : std::vector<double>{1};
  const auto first = static_cast<int>(std::floor(std::log10(low_) + slack));
  for (int power = first; ticks_.empty() || ticks_.back() < high_; power += stride) {
    for (const double factor : factors) ticks_.push_back(factor * std::pow(10, power));
  }
  const double below = *(std::ranges::upper_bound(ticks_, low_ * (1 + 10 * slack)) - 1);
  const double above = *std::ranges::lower_bound(ticks_, high_ * (1 - slack));
  if (rounded || decades < 1) {
    low_ = below;
    high_ = std::max(above, 2 * below);
  }
  std::erase_if(ticks_, [&](double tick) { return tick < low_ * (1 - slack) || tick > high_ * (1 + slack); });
}

void Ruler::place(double from, double to) {
  from_ = from;
  to_ = to;
}

bool Ruler::shows(double value) const {
  return std::abs(value) < 1e100 && (!axis_.log || value > 1e-100);  // false for NaN too
}

double Ruler::operator()(double value) const {
  value = std::clamp(value / divisor_, low_, high_);
  const double along =
      axis_.log ? std::log(value / low_) / std::log(high_ / low_) : (value - low_) / (high_ - low_);
  return from_ + along * (to_ - from_);
}

std::string Ruler::title() const {
  return fmt::format("{} ({}{})", axis_.quantity, axis_.unit, axis_.log ? ", log scale" : "");
}

std::string Ruler::with_unit(double value) const {
  const std::string number = number_text(value / divisor_, 3);
  return divisor_ == 1 ? number : number + (axis_.unit == "%" ? "" : " ") + axis_.unit;
}

double Ruler::widest_label() const {
  double widest = 0;
  for (const double tick : ticks_) widest = std::max(widest, text_width(number_text(tick)));
  return widest;
}

void Ruler::draw_below(Canvas& canvas, const Box& area) const {
  double free_from = 0;
  for (const double tick : ticks_) {
    const double x = (*this)(tick * divisor_);
    canvas.line({{x, area.top}, {x, area.bottom + 4}}, faint);
    const std::string label = number_text(tick);
    if (x - text_width(label) / 2 < free_from) continue;
    canvas.text({x, area.bottom + 14}, label, Anchor::middle);
    free_from = x + text_width(label) / 2 + 4;
  }
  canvas.line({{area.left, area.bottom}, {area.right, area.bottom}}, palette(grey));
  canvas.axis_title({(area.left + area.right) / 2, area.bottom + 33}, title());
}

void Ruler::draw_left(Canvas& canvas, const Box& area) const {
  for (const double tick : ticks_) {
    const double y = (*this)(tick * divisor_);
    canvas.line({{area.left - 4, y}, {area.right, y}}, faint);
    canvas.text({area.left - 7, y}, number_text(tick), Anchor::end);
  }
  canvas.axis_title({margin + 4, (area.top + area.bottom) / 2}, title(), true);
}

}  // namespace dpdemo::chart
