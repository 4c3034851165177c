#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "data/safetensors.h"
#include "plan/state.h"
#include "train/inputs.h"

namespace dpdemo {

// Weights to start from, saved by dpdemo, torchvision or timm. It shows them under torchvision's names.
class InitFile {
 public:
  explicit InitFile(const std::filesystem::path& path);

  const SafetensorsReader& reader() const { return reader_; }
  // Without PyTorch's num_batches_tracked, which we have no use for.
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  // Whether it has the variable in the right shape.
  bool supplies(const Variable& variable) const;
  std::vector<float> read(const Placement& placement, std::vector<std::string> names) const;

 private:
  SafetensorsReader reader_;
  std::map<std::string, StoredTensor> tensors_;  // each with the name that it has in the file
};

// Fails with Failure::input, naming the tensor, unless the file has just the network's tensors. Only the last
// layer may differ, in its number of classes, and then starts afresh. Returns sentences that tell the user
// what is loaded.
std::vector<std::string> check_init_file(const std::filesystem::path& path, const Graph& graph,
                                         Normalization normalization);

}  // namespace dpdemo
