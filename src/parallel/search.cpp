#include <algorithm>

#include "parallel/planner.h"

namespace dpdemo {

int64_t largest_fitting(int64_t least, int64_t most, const std::function<double(int64_t)>& fullness) {
  int64_t fitting = least;
  int64_t failing = most + 1;
  const auto probe = [&](int64_t n) {
    const double result = fullness(n);
    (result <= 1 ? fitting : failing) = n;
    return result;
  };
  const auto gap = [&] { return failing - fitting; };
  const double at_least = probe(least);
  if (at_least > 1) return 0;

  // A few guesses, each where the line through the first point and the latest one reaches the capacity.
  auto guess = static_cast<double>(64 * least);
  bool overshot = false;
  for (int round = 0; round < 4 && gap() > 1; ++round) {
    const auto n = static_cast<int64_t>(
        std::clamp(guess, static_cast<double>(fitting + 1), static_cast<double>(failing - 1)));
    const double rise = probe(n) - at_least;
    overshot = n == failing;
    guess = rise > 0 ? static_cast<double>(least) + static_cast<double>(n - least) * (1 - at_least) / rise
                     : 16 * static_cast<double>(n);
  }
  // Then strides that double, away from the last guess, until halving the gap is quicker.
  for (int64_t stride = 1; gap() > 1; stride *= 2) {
    const int64_t step = std::min(stride, gap() / 2);
    probe(overshot ? failing - step : fitting + step);
  }
  return fitting;
}

}  // namespace dpdemo
