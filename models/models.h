#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/layers.h"

namespace dpdemo {

// Each maps images [N,H,W,C] to logits [N,classes].
Tensor cnn(const Scope& net, Tensor x, int classes);
Tensor resnet18(const Scope& net, Tensor x, int classes);
Tensor resnet50(const Scope& net, Tensor x, int classes);
Tensor vgg16(const Scope& net, Tensor x, int classes);

struct Model {
  enum class Family { classifier, dcgan, stylegan2 };

  std::string name;
  // A classifier's. The GANs' networks are in models/gans.h.
  std::function<Tensor(const Scope& net, Tensor x, int classes)> network;

  // Its own input, which `--data synthetic` imitates.
  int resolution = 224;
  int channels = 3;
  int classes = 1000;

  int64_t default_batch = 64;
  double default_sgd_rate = 0.05;

  Family family = Family::classifier;
  int channel_base = 0;  // StyleGAN2's
  double r1_gamma = 0;
};

const std::vector<Model>& built_in_models();

// A built-in model, or the network file of that name if it ends in .toml. Fails with Failure::input.
Model find_model(const std::string& name);

}  // namespace dpdemo
