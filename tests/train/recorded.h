#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "core/random.h"
#include "data/safetensors.h"
#include "tests/support/program.h"

// The C++ side of what the PyTorch scripts make from the hash in core/random.h.
namespace dpdemo::test {

inline uint64_t key_of(uint64_t seed, const std::string& name) {
  for (const unsigned char letter : name) seed = random_bits(seed, letter);
  return seed;
}

// A tensor in two numbers.
struct Digest {
  double length = 0;
  double projection = 0;  // its values summed with random signs: an error of length e moves this by about e
};

// Of `values` less `start`, if that is given.
inline Digest digest(uint64_t seed, const std::string& name, const std::vector<float>& values,
                     const std::vector<float>& start = {}) {
  const uint64_t key = key_of(seed, "signs of " + name);
  double squares = 0;
  double projection = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double change = double{values[i]} - (start.empty() ? 0 : start.at(i));
    squares += change * change;
    projection += random_uniform(key, i) < 0.5F ? -change : change;
  }
  return {std::sqrt(squares), projection};
}

// Writes the IDX folder "images", of noise, with labels that count down from 9.
inline void write_hashed_images(const Scratch& scratch, const Shape& shape, uint64_t key) {
  const auto header = [](const Shape& sizes) {
    std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
    for (const int64_t size : sizes) {
      for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
    }
    return bytes;
  };
  const int64_t count = TensorType{DType::u8, shape}.elements();
  std::string pixels = header(shape);
  std::string labels = header({shape[0]});
  for (int64_t i = 0; i < count; ++i) pixels += static_cast<char>(random_bits(key, i) >> 56);
  for (int64_t i = 0; i < shape[0]; ++i) labels += static_cast<char>(9 - i % 10);
  scratch.write("images/train-images-idx3-ubyte", pixels);
  scratch.write("images/train-labels-idx1-ubyte", labels);
}

// Writes "start.safetensors".
inline void write_start(const Scratch& scratch, const std::vector<StoredTensor>& tensors,
                        const Weights& values) {
  const std::filesystem::path path = scratch.path() / "start.safetensors";
  SafetensorsWriter::create(path, tensors, {});
  SafetensorsWriter file(path);
  for (const StoredTensor& tensor : tensors) file.write(tensor.name, values.at(tensor.name));
  file.close();
}

}  // namespace dpdemo::test
