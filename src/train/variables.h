#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/safetensors.h"
#include "runtime/executor.h"

// A variable's values in a file, where they have PyTorch's names and layouts, and on a device. Between the
// two they are fp32, in the device's order.
namespace dpdemo {

// The file's tensors for a variable. A batch norm's running statistics are two, one after the other.
std::vector<std::string> file_names(const Variable& variable);
std::string average_name(const Variable& variable);
// All that a model.safetensors holds.
std::vector<StoredTensor> file_tensors(const Graph& graph);

std::vector<float> read_variable(const Placement& placement, const SafetensorsReader& file,
                                 const std::vector<std::string>& names);
void write_variable(const Placement& placement, SafetensorsWriter& file,
                    const std::vector<std::string>& names, std::vector<float> values);

// Sets what the operators read, and this device's part of the master weights.
void write_weights(Executor& executor, const Placement& placement, std::span<const float> values);

}  // namespace dpdemo
