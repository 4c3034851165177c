#pragma once

#include "report/charts/canvas.h"

namespace dpdemo::chart {

// An axis fitted to its values: its unit, its ticks, and the pixel of each value.
class Ruler {
 public:
  // Covers the `values` that it can show. With `rounded`, it goes on to the next tick at each end.
  Ruler(const Axis& axis, const std::vector<double>& values, bool rounded, int most_ticks = 6);

  // The pixels of its two ends.
  void place(double from, double to);
  double operator()(double value) const;
  bool shows(double value) const;

  std::string title() const;                  // "memory (GiB)"
  std::string with_unit(double value) const;  // "1.5 GiB"
  double highest() const { return high_ * divisor_; }
  double widest_label() const;

  // The grid within `area`, with the labels and the title outside it.
  void draw_below(Canvas& canvas, const Box& area) const;
  void draw_left(Canvas& canvas, const Box& area) const;

 private:
  void choose_unit(double largest);
  void fit_linear(bool rounded, int most_ticks);
  void fit_log(bool rounded, int most_ticks);

  Axis axis_;
  double divisor_ = 1;  // from a value to the unit shown, in which the rest are
  double low_ = 0;
  double high_ = 0;
  std::vector<double> ticks_;
  double from_ = 0;
  double to_ = 1;
};

// The room that draw_below needs.
inline constexpr double below_axis = 48;

}  // namespace dpdemo::chart
