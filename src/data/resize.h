#pragma once

#include <span>

#include "data/preprocessing.h"

namespace dpdemo {

// Brings an image to `wanted.shape`. The filter is that of PyTorch's interpolate(mode="bilinear",
// antialias=True), rounded to the nearest byte. With `wanted.crop` the proportions stay, as with
// torchvision's Resize and CenterCrop. Grey becomes three equal channels, and colour becomes its luma.
void resize(std::span<const uint8_t> image, ImageShape shape, const Preprocessing& wanted,
            std::span<uint8_t> to);

}  // namespace dpdemo
