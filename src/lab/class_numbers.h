#pragma once

#include "lab/config.h"

namespace dpdemo {

// Data has a class for each label that occurs. But a small set may lack some of the numbers that its starting
// weights were trained on. If their last layer has a row for every number up to the largest label, this makes
// each label the number of its class, so that the layer is kept. All processes call it together.
void keep_class_numbers(Dataset& data, const RunConfig& config, const Model& model);

}  // namespace dpdemo
