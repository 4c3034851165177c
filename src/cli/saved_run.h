#pragma once

#include <filesystem>

#include "cli/settings.h"
#include "train/model_card.h"

namespace dpdemo {

// A run's folder, opened to use its network. It needs config.toml and model.safetensors.
class SavedRun {
 public:
  // A `resolution` other than 0 replaces the one that a classifier was trained at. Fails with Failure::input.
  explicit SavedRun(std::filesystem::path run_folder, int resolution = 0);

  std::filesystem::path weights() const { return folder / "model.safetensors"; }
  Classifier classifier(Precision precision) const;
  Gan generator(Precision precision, float truncation) const;

  // Asks for `source`, prepared as the training data was. If that is the run's own data, it is split as it
  // was then, and otherwise not at all.
  DataRequest request_for(const std::string& source) const;

  std::filesystem::path folder;
  Settings settings;  // only those of the network and its data
  ModelCard card;
};

}  // namespace dpdemo
