#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/text.h"
#include "estimate/fit.h"
#include "lab/setup.h"
#include "lab/studies.h"
#include "report/progress.h"

namespace dpdemo {
namespace {

// The plan that `dpdemo plan` makes for the run's settings.
Plan plan_of(const PublishedRun& run) {
  const RunConfig config{.gpus = run.gpus,
                         .cards = {run.card},
                         .batch = run.batch,
                         .micro_batch = run.micro_batch,
                         .model = run.model,
                         .data = "synthetic",
                         .resolution = run.resolution,
                         .precision = run.precision};
  return outline_plan(Setup(config, Purpose::study).request);
}

}  // namespace

PublishedFit fit_to_published_runs(const std::string& constants_file, std::FILE* out) {
  print(out, "Fitting the constants: once to all cards, and once without each.\n");
  std::vector<PublishedRun> runs = published_runs();
  for (PublishedRun& run : runs) run.plan = plan_of(run);
  Constants constants = fit_constants(runs);

  PublishedFit result;
  std::map<std::string, Constants> without;  // by the card that is left out
  for (const PublishedRun& run : runs) {
    const bool fitted = run.model == fitted_model;
    if (fitted && !without.contains(run.card)) without[run.card] = fit_constants(runs, run.card);
    const Constants& used = fitted ? without[run.card] : constants;
    const PublishedRun& one = baseline_of(run, runs);
    const double estimated = estimated_images_per_second(run, used);
    (fitted ? result.left_out : result.other_models)
        .push_back({fmt::format("{} at {}", run.model, run.resolution), run.card,
                    std::string(name_of(run.precision)), run.gpus, run.link, run.images_per_second, estimated,
                    run.images_per_second / one.images_per_second,
                    estimated / estimated_images_per_second(one, used)});
  }

  const std::vector<double> errors = errors_of(result.left_out);
  constants.median_error = median(errors);
  constants.worst_error = std::ranges::max(errors);
  for (const NamedConstant& constant : named_constants)
    result.constants.push_back({constant.name, constants.*constant.value, calibrated().*constant.value});
  if (!constants_file.empty()) write_text_file(constants_file, calibration_csv(constants));
  return result;
}

}  // namespace dpdemo
