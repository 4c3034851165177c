#pragma once

#include <vector>

#include "models/gans.h"
#include "models/models.h"
#include "parallel/request.h"

namespace dpdemo {

// The learners of a GAN's plan.
enum GanLearner { generator_learner, discriminator_learner };

// What the user may set, with the papers' values.
struct GanOptions {
  double width = 1;
  double r1_gamma = 10;
  double average_images = 10'000;  // the half-life of the averaged generator
  double style_mixing = 0.9;       // the share of the training images that take their styles from two latents
  bool ada = false;
  double ada_images = 500'000;  // in which the probability of augmentation can go from 0 to 1
  std::optional<double> clamp;

  // Only fp16 needs one.
  double clamp_in(Precision precision) const {
    return clamp.value_or(precision == Precision::fp16 ? 256 : 0);
  }
};

// The recipe for training a generator against a discriminator.
struct Gan {
  Gan(const Model& model, int resolution, int channels, const GanOptions& chosen);

  // `optimizer` is the one that a run with no lazy regularisation would use.
  std::vector<Learner> learners(const Op& optimizer, int64_t batch) const;
  std::vector<Phase> phases() const;
  // For training: the graph of one phase. Otherwise the generator alone, from keys to f32 images.
  Graph operator()(const Workload& workload) const;

  bool styled;  // StyleGAN2 rather than DCGAN
  GanSize size;
  GanOptions options;
  Precision precision = Precision::fp32;

  // For the generator alone.
  float truncation = 1;  // draws w, or DCGAN's z, towards its mean by this factor
  int sample_side = 0;   // if not 0, larger images are averaged down to this
};

}  // namespace dpdemo
