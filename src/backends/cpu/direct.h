#pragma once

#include <memory>

#include "backends/cpu/convolution.h"

// A convolution or its input gradient, straight from the images, with no copy and no product with a zero.
//
// Outputs that use the same taps of the filter are made together. Near an edge those are the taps that miss
// the padding. In a strided input gradient, which is a GAN's transposed convolution, they are the taps that
// miss the zeros which the usual formulation puts between the pixels.
namespace dpdemo::cpu {

// For fp32 operands. Returns null for the shapes and processors that oneDNN serves better.
std::shared_ptr<ConvolutionPrimitive> make_direct_convolution(const Convolution& conv, int64_t images);

}  // namespace dpdemo::cpu
