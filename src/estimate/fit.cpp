#include "estimate/fit.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/error.h"
#include "estimate/card_system.h"
#include "estimate/replay.h"
#include "estimate/table_row.h"

namespace dpdemo {
namespace {

constexpr std::string_view runs_csv =
#include "published_runs_csv.inc"
    ;
constexpr std::string_view links_csv =
#include "published_links_csv.inc"
    ;

using Vector = std::vector<double>;
using Misses = std::function<Vector(const Constants&)>;  // log(estimated / published), for each row

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Gauss-Jordan elimination, on rows that end with their right-hand side. The matrix is positive definite.
Vector solve(std::vector<Vector> rows) {
  for (size_t pivot = 0; pivot < rows.size(); ++pivot) {
    for (size_t row = 0; row < rows.size(); ++row) {
      const double factor = row == pivot ? 0 : rows[row][pivot] / rows[pivot][pivot];
      for (size_t column = 0; column <= rows.size(); ++column)
        rows[row][column] -= factor * rows[pivot][column];
    }
  }
  Vector solution;
  for (size_t row = 0; row < rows.size(); ++row) solution.push_back(rows[row].back() / rows[row][row]);
  return solution;
}

// Gauss-Newton on the logarithms of the `open` constants, which keeps them positive.
void least_squares(Constants& constants, const std::vector<double Constants::*>& open,
                   const Misses& misses_of) {
  constexpr double nudge = 1e-3;
  for (int round = 0; round < 30; ++round) {
    const Vector misses = misses_of(constants);
    std::vector<Vector> slopes;
    for (const auto constant : open) {
      Constants nudged = constants;
      nudged.*constant *= std::exp(nudge);
      Vector& slope = slopes.emplace_back(misses_of(nudged));
      for (size_t row = 0; row < slope.size(); ++row) slope[row] = (slope[row] - misses[row]) / nudge;
    }
    std::vector<Vector> equations(open.size());
    for (size_t i = 0; i < open.size(); ++i) {
      for (const Vector& slope : slopes) equations[i].push_back(dot(slopes[i], slope));
      equations[i][i] *= 1.01;  // a little damping, as the roofline has a corner
      equations[i].push_back(-dot(slopes[i], misses));
    }
    const Vector step = solve(equations);
    expect(std::isfinite(dot(step, step)), "the published rows determine every constant");
    for (size_t i = 0; i < open.size(); ++i) constants.*open[i] *= std::exp(std::clamp(step[i], -0.5, 0.5));
    if (dot(step, step) < nudge * nudge) return;
  }
}

System system_of(const std::string& card, int gpus, Precision precision, const std::string& link,
                 const Constants& constants) {
  const std::optional<Wiring> wiring = parse_wiring(link);
  if (!wiring) fail(Failure::internal, "data/: there is no link '{}'", link);
  return card_system(std::vector(gpus, find_card(card)), precision, *wiring, constants);
}

// A bus bandwidth is the bytes that each card sends in an all-reduce, over its time.
Vector link_misses(const Constants& constants, const std::string& left_out) {
  constexpr auto all_reduce = Collective::Kind::all_reduce;
  Vector misses;
  for (const TableRow& row : TableRow::read_all(links_csv)) {
    if (row.text("card") == left_out) continue;
    const int gpus = row.integer("gpus");
    const double bytes = row.number("bytes");
    Group everyone(gpus);
    std::iota(everyone.begin(), everyone.end(), 0);
    const System system = system_of(row.text("card"), gpus, Precision::fp32, row.text("link"), constants);
    const double rate =
        bytes_on_the_wire(all_reduce, bytes, gpus) / seconds_for(all_reduce, bytes, everyone, system);
    misses.push_back(std::log(rate / (1e9 * row.number("bus_gb_s"))));
  }
  return misses;
}

Precision precision_named(const std::string& name) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
    if (name_of(precision) == name) return precision;
  }
  fail(Failure::internal, "data/: there is no precision '{}'", name);
}

}  // namespace

std::vector<PublishedRun> published_runs() {
  std::vector<PublishedRun> runs;
  for (const TableRow& row : TableRow::read_all(runs_csv)) {
    runs.push_back({row.text("model"), row.integer("resolution"), row.text("card"),
                    precision_named(row.text("precision")), row.integer("gpus"), row.text("link"),
                    row.integer("batch"), row.integer("micro_batch"), row.number("images_per_second")});
  }
  return runs;
}

const PublishedRun& baseline_of(const PublishedRun& run, const std::vector<PublishedRun>& runs) {
  const auto found = std::ranges::find_if(runs, [&](const PublishedRun& other) {
    return other.gpus == 1 && other.model == run.model && other.resolution == run.resolution &&
           other.card == run.card && other.precision == run.precision;
  });
  expect(found != runs.end(), "every published run has one on a single card beside it");
  return *found;
}

double estimated_images_per_second(const PublishedRun& run, const Constants& constants) {
  return estimate(run.plan, system_of(run.card, run.gpus, run.precision, run.link, constants))
      .images_per_second;
}

Constants fit_constants(const std::vector<PublishedRun>& runs, const std::string& left_out) {
  const auto miss = [](const PublishedRun& run, const Constants& constants) {
    return std::log(estimated_images_per_second(run, constants) / run.images_per_second);
  };
  const auto run_misses = [&](const Constants& constants, bool of_speedups) {
    Vector misses;
    for (const PublishedRun& run : runs) {
      if (run.model != fitted_model || run.card == left_out || (run.gpus > 1) != of_speedups) continue;
      misses.push_back(miss(run, constants) - (of_speedups ? miss(baseline_of(run, runs), constants) : 0));
    }
    return misses;
  };

  Constants fitted;
  least_squares(fitted,
                {&Constants::nvlink_efficiency, &Constants::pcie_efficiency, &Constants::hop_microseconds},
                [&](const Constants& constants) { return link_misses(constants, left_out); });
  least_squares(
      fitted,
      {&Constants::arithmetic_efficiency, &Constants::bandwidth_efficiency, &Constants::values_per_cycle},
      [&](const Constants& constants) { return run_misses(constants, /*of_speedups=*/false); });
  least_squares(fitted, {&Constants::pace_loss},
                [&](const Constants& constants) { return run_misses(constants, /*of_speedups=*/true); });
  return fitted;
}

}  // namespace dpdemo
