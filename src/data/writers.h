#pragma once

#include <filesystem>
#include <span>

#include "core/tensor_type.h"
#include "data/preprocessing.h"

// Results in formats that other programs open. A failure throws an Error that names the file.
namespace dpdemo {

// A grey or RGB image, from bytes in H, W, C order.
std::string encode_png(ImageShape shape, std::span<const uint8_t> pixels);
void write_png(const std::filesystem::path& path, ImageShape shape, std::span<const uint8_t> pixels);

// A float32 array for numpy.load.
void write_npy(const std::filesystem::path& path, const Shape& shape, std::span<const float> values);

}  // namespace dpdemo
