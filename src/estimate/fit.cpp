#include "estimate/fit.h"

#include <Eigen/Cholesky>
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

using Misses =
    std::function<std::vector<double>(const Constants&)>;  // log(estimated / published), for each row

// Gauss-Newton on the logarithms of the `open` constants, which keeps them positive.
void least_squares(Constants& constants, const std::vector<double Constants::*>& open,
                   const Misses& misses_of) {
  constexpr double nudge = 1e-3;
  const auto misses_at = [&](const Constants& point) -> Eigen::VectorXd {
    const std::vector<double> misses = misses_of(point);
    return Eigen::VectorXd::Map(misses.data(), std::ssize(misses));
  };
  for (int round = 0; round < 30; ++round) {
    const Eigen::VectorXd misses = misses_at(constants);
    Eigen::MatrixXd slopes(misses.size(), std::ssize(open));
    for (int i = 0; i < std::ssize(open); ++i) {
      Constants nudged = constants;
      nudged.*open[i] *= std::exp(nudge);
      slopes.col(i) = (misses_at(nudged) - misses) / nudge;
    }
    Eigen::MatrixXd normal = slopes.transpose().lazyProduct(slopes);
    normal.diagonal() *= 1.01;  // a little damping, as the roofline has a corner
    const Eigen::LLT<Eigen::MatrixXd> factors(normal);
    const Eigen::VectorXd step = factors.solve(-slopes.transpose().lazyProduct(misses));
    expect(factors.info() == Eigen::Success && step.allFinite(),
           "the published rows determine every constant");
    for (int i = 0; i < std::ssize(open); ++i) constants.*open[i] *= std::exp(std::clamp(step[i], -0.5, 0.5));
    if (step.norm() < nudge) return;
  }
}

System system_of(const std::string& card, int gpus, Precision precision, const std::string& link,
                 const Constants& constants) {
  const std::optional<Wiring> wiring = parse_wiring(link);
  if (!wiring) fail(Failure::internal, "data/: there is no link '{}'", link);
  return card_system(std::vector(gpus, find_card(card)), precision, *wiring, constants);
}

// A bus bandwidth is the bytes that each card sends in an all-reduce, over its time.
std::vector<double> link_misses(const Constants& constants, const std::string& left_out) {
  constexpr auto all_reduce = Collective::Kind::all_reduce;
  std::vector<double> misses;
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
    std::vector<double> misses;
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
