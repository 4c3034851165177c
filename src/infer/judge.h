#pragma once

#include "data/dataset.h"
#include "infer/frechet.h"
#include "infer/runner.h"

// A classifier as the judge of a GAN: how far are its features of generated images from those of real ones?
namespace dpdemo {

// Beyond this, a covariance's eigenvalues take many minutes.
inline constexpr int64_t most_judged_features = 4096;

// How the judge sees a set of images.
struct Impression {
  Gaussian features;
  std::vector<int64_t> class_counts;  // the images that it puts in each class
};

// Real and generated images reach it by the same path: as bytes in the GAN's shape, resized to its own.
struct Judge {
  Network classifier;  // with its features as the second output
  Preprocessing input;
  ImageShape gan_shape;
  Target target;

  int64_t feature_count() const;
  Impression of_real(const Images& images, std::span<const int64_t> indexes) const;
  // The pictures of the seeds from 0 to count - 1.
  Impression of_generated(const Network& generator, int64_t count) const;
};

}  // namespace dpdemo
