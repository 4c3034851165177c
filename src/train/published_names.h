#pragma once

#include <map>
#include <set>
#include <string>

#include "data/safetensors.h"

// dpdemo's tensors have torchvision's names. People publish the same tensors under others.
namespace dpdemo {

struct Renamed {
  // By our name. Each keeps the name that it has in the file.
  std::map<std::string, StoredTensor> tensors;
  // What the network's names start with in the file, apart from wrappers such as "module.".
  std::string prefix;
  // The file's names of the tensors outside that prefix, and of a moving average within it.
  std::set<std::string> outside;
};

// Finds the network that has the `wanted` names in a file. It knows the names of timm and of Hugging Face's
// ResNets, PyTorch's wrappers, and any prefix. Fails with Failure::input if the file holds several such
// networks.
Renamed under_our_names(const SafetensorsReader& file, const std::set<std::string>& wanted);

}  // namespace dpdemo
