#include "lab/inference/saved_run.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "data/safetensors.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return a == b || fs::equivalent(a, b, ignored);
}

// dpdemo 0.1 kept the classes in summary.json, and the size of the images nowhere.
ModelCard card_of_release_0_1(const SavedRun& run, const SafetensorsReader& weights,
                              std::optional<int> resolution) {
  ModelCard card{.normalization = run.config.normalize};
  const fs::path summary = run.folder / "summary.json";
  try {
    nlohmann::json::parse(read_text_file(summary)).at("classes").get_to(card.classes);
  } catch (const nlohmann::json::exception&) {
    fail(Failure::input, "'{}' is damaged: it lists no classes. Copy the run's folder again.",
         summary.string());
  }

  // The first tensor is the first layer's, and a convolution's shows the channels.
  const Shape first = weights.tensors().empty() ? Shape{} : weights.tensors()[0].shape;
  const int side = resolution.value_or(run.config.resolution.value_or(0));
  if (side != 0) {
    const int64_t channels = first.size() == 4 ? first[1] : (first.size() == 2 ? first[1] / side / side : 1);
    card.preprocessing = {.shape = {side, side, channels == 3 ? 3 : 1}, .crop = false};
    card.preprocessing.early_reading = true;
    return card;
  }
  try {
    DataRequest request = data_request(run.config, run.model);
    request.early_reading = true;
    card.preprocessing = open_dataset(request).preprocessing;
  } catch (const Error& error) {
    fail(error.kind(),
         "'{}' does not say how large its images were, and its data is gone. Give their side with "
         "--resolution.\n  {}",
         run.folder.string(), error.what());
  }
  return card;
}

}  // namespace

SavedRun::SavedRun(const TrainedRun& run, std::optional<int> resolution)
    : folder(run.folder),
      config(run.config),
      model(find_model(config.model)),
      recipe(recipe_of(config, model)) {
  const SafetensorsReader file(weights());
  std::optional<ModelCard> stored = read_model_card(file.metadata(), weights().string());
  card = stored ? std::move(*stored) : card_of_release_0_1(*this, file, resolution);

  ImageShape& shape = card.preprocessing.shape;
  if (resolution && recipe->takes(Choice::other_resolution)) shape.height = shape.width = *resolution;
  if (!recipe->fits(card)) {
    fail(Failure::input,
         "{} is not for the {} that config.toml names beside it. Copy the run's folder again.",
         weights().string(), model.name);
  }
}

std::function<Graph(const Workload&)> SavedRun::classifier(Precision precision) const {
  if (draws_pictures()) {
    fail(Failure::input,
         "'{}' holds a GAN, and a classifier is needed here. `dpdemo generate` draws a GAN's pictures.",
         folder.string());
  }
  return recipe->trained(card, precision, /*truncation=*/1);
}

std::function<Graph(const Workload&)> SavedRun::generator(Precision precision, float truncation) const {
  if (!draws_pictures()) {
    fail(Failure::input,
         "'{}' holds a classifier, which draws no pictures. Use `dpdemo predict`, or train a GAN with "
         "--model dcgan.",
         folder.string());
  }
  return recipe->trained(card, precision, truncation);
}

bool SavedRun::is_own_data(const std::string& source, const std::string& labels) const {
  return (source.empty() || is_same_file(source, data_request(config, model).source)) &&
         (labels.empty() || is_same_file(labels, config.labels));
}

DataRequest SavedRun::request_for(const std::string& source, const std::string& labels) const {
  const bool own = is_own_data(source, labels);
  RunConfig asked = config;
  if (!source.empty()) asked.data = source;
  if (!own) asked.labels = labels;
  DataRequest request = data_request(asked, model);
  request.skip_bad = own && request.skip_bad;
  request.synthetic_shape = card.preprocessing.shape;
  if (!card.classes.empty()) request.synthetic_classes = static_cast<int>(card.classes.size());
  request.preprocessing = card.preprocessing;
  request.early_reading = own && card.preprocessing.early_reading;
  request.evaluate_only = !own && !draws_pictures();
  return request;
}

}  // namespace dpdemo
