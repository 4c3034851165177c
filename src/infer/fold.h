#pragma once

#include "infer/network.h"

namespace dpdemo {

// After training, a batch norm only scales and shifts each channel. Where it follows a convolution or a
// linear layer, the scale goes into that layer's weights, and the shift becomes its bias.
void fold_batch_norms(Network& network);

}  // namespace dpdemo
