#include "cli/int8_calibration.h"

#include "core/error.h"
#include "infer/fold.h"

namespace dpdemo {
namespace {

constexpr int64_t most_images = 256;
constexpr int64_t images_at_once = 4;  // all their activations come back to the host

Dataset open_calibration_data(const InferenceSetup& setup) {
  const SavedRun& run = setup.run;
  const bool named = setup.options.has("calibrate");
  DataRequest request = run.request_for(setup.options.text("calibrate", run.settings.data.source));
  request.needs_labels = !request.evaluate_only;  // the run's own test images stay held back
  request.evaluate_only = false;
  request.skip_bad = request.skip_bad || setup.options.toggle("skip-bad");
  try {
    return open_dataset(request);
  } catch (const Error& error) {
    if (named) throw;
    fail(error.kind(),
         "int8 needs some typical inputs once, and the run's own data cannot be read. Name a folder of them "
         "with --calibrate.\n  {}",
         error.what());
  }
}

Calibration calibrate(const InferenceSetup& setup) {
  const Dataset data = open_calibration_data(setup);
  const std::vector<int64_t> indexes =
      random_indexes(data.train->size(), std::min(most_images, data.train->size()));
  Target target = setup.target;
  target.batch = std::min(images_at_once, target.batch > 0 ? target.batch : images_at_once);
  Network network = stored_network(
      graph_for(setup.run.classifier(Precision::fp32), std::ssize(indexes), target), setup.run.weights());
  fold_batch_norms(network);

  const auto fill = [&](int64_t index, std::span<uint8_t> pixels) {
    data.train->read(indexes[index], pixels);
  };
  const bool noise = data.name == "synthetic";
  return {measure_ranges(std::move(network), target, std::ssize(indexes), fill),
          fmt::format("{} inputs of {}{}", indexes.size(), data.name,
                      noise ? ", which are noise: for real ones, add --calibrate PATH" : "")};
}

}  // namespace

std::vector<Range> int8_ranges(InferenceSetup& setup, const Graph& graph) {
  const std::filesystem::path path = setup.run.folder / "int8.json";
  std::vector<std::string>& notes = setup.overview.notes;
  std::optional<Calibration> calibration;
  if (!setup.options.has("calibrate")) calibration = read_calibration(path, setup.run.weights(), graph);
  if (!calibration) {
    calibration = calibrate(setup);
    try {
      write_calibration(path, setup.run.weights(), *calibration);
    } catch (const Error& error) {
      notes.push_back(fmt::format("The calibration could not be kept for next time: {}", error.what()));
    }
  }
  notes.push_back(fmt::format("int8 is calibrated on {}.", calibration->description));
  return calibration->ranges;
}

}  // namespace dpdemo
