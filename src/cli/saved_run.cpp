#include "cli/saved_run.h"

#include <nlohmann/json.hpp>

#include "cli/config_file.h"
#include "core/error.h"
#include "core/text.h"
#include "data/safetensors.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

// The run's devices and layout have no bearing on its weights.
Options network_options(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) {
    fail(Failure::input,
         "'{}' is not a folder. Name the one that `dpdemo train` wrote, which holds model.safetensors.",
         folder.string());
  }
  for (const char* file : {"config.toml", "model.safetensors"}) {
    if (fs::exists(folder / file, ignored)) continue;
    fail(Failure::input, "'{}' has no {}. Name the folder of a run that has saved its weights.",
         folder.string(), file);
  }
  const Options all = read_config(folder / "config.toml");
  Options options;
  for (const char* name : {"model", "width", "seed", "data", "skip-bad", "resolution", "normalize"}) {
    if (all.has(name)) options.set(name, all.text(name), all.entries().at(name).origin);
  }
  return options;
}

// dpdemo 0.1 kept the classes in summary.json, and the size of the images nowhere.
ModelCard card_of_release_0_1(const SavedRun& run, const SafetensorsReader& weights, int resolution) {
  ModelCard card{.normalization = run.settings.normalization};
  const fs::path summary = run.folder / "summary.json";
  try {
    nlohmann::json::parse(read_text_file(summary)).at("classes").get_to(card.classes);
  } catch (const nlohmann::json::exception&) {
    fail(Failure::input, "'{}' is damaged: it lists no classes. Copy the run's folder again.",
         summary.string());
  }

  // The first tensor is the first layer's, and a convolution's shows the channels.
  const Shape first = weights.tensors().empty() ? Shape{} : weights.tensors()[0].shape;
  const int side = resolution != 0 ? resolution : run.settings.data.resolution;
  if (side != 0) {
    const int64_t channels = first.size() == 4 ? first[1] : (first.size() == 2 ? first[1] / side / side : 1);
    card.preprocessing = {.shape = {side, side, channels == 3 ? 3 : 1}, .crop = false};
    return card;
  }
  try {
    card.preprocessing = open_dataset(run.settings.data).preprocessing;
  } catch (const Error& error) {
    fail(error.kind(),
         "'{}' does not say how large its images were, and its data is gone. Give their side with "
         "--resolution.\n  {}",
         run.folder.string(), error.what());
  }
  return card;
}

}  // namespace

SavedRun::SavedRun(fs::path run_folder, int resolution)
    : folder(std::move(run_folder)), settings(network_options(folder)) {
  const SafetensorsReader file(weights());
  std::optional<ModelCard> stored = read_model_card(file.metadata(), weights().string());
  card = stored ? std::move(*stored) : card_of_release_0_1(*this, file, resolution);

  ImageShape& shape = card.preprocessing.shape;
  if (resolution != 0) shape.height = shape.width = resolution;
  const bool fits = settings.model.is_gan() ? std::ranges::count(settings.data.sides, shape.height) > 0 &&
                                                  shape.width == shape.height
                                            : !card.classes.empty();
  if (!fits) {
    fail(Failure::input,
         "{} is not for the {} that config.toml names beside it. Copy the run's folder again.",
         weights().string(), settings.model.name);
  }
}

Classifier SavedRun::classifier(Precision precision) const {
  if (settings.model.is_gan()) {
    fail(Failure::input,
         "'{}' holds a GAN, and a classifier is needed here. `dpdemo generate` draws a GAN's pictures.",
         folder.string());
  }
  return {settings.model, card.preprocessing.shape, static_cast<int>(card.classes.size()), card.normalization,
          precision};
}

Gan SavedRun::generator(Precision precision, float truncation) const {
  if (!settings.model.is_gan()) {
    fail(Failure::input,
         "'{}' holds a classifier, which draws no pictures. Use `dpdemo predict`, or train a GAN with "
         "--model dcgan.",
         folder.string());
  }
  Gan gan(settings.model, card.preprocessing.shape.height, card.preprocessing.shape.channels, settings.gan);
  gan.precision = precision;
  gan.truncation = truncation;
  return gan;
}

DataRequest SavedRun::request_for(const std::string& source) const {
  std::error_code ignored;
  const bool own = source == settings.data.source || fs::equivalent(source, settings.data.source, ignored);
  DataRequest request = settings.data;
  request.source = source;
  request.skip_bad = own && request.skip_bad;
  request.synthetic_shape = card.preprocessing.shape;
  if (!card.classes.empty()) request.synthetic_classes = static_cast<int>(card.classes.size());
  request.preprocessing = card.preprocessing;
  request.evaluate_only = !own && !settings.model.is_gan();
  return request;
}

}  // namespace dpdemo
