#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/layers.h"

namespace dpdemo {

// Each maps images [N,H,W,C] to logits [N,classes].
Tensor cnn(const Scope& net, Tensor x, int classes);
Tensor resnet18(const Scope& net, Tensor x, int classes);
Tensor resnet50(const Scope& net, Tensor x, int classes);
Tensor vgg16(const Scope& net, Tensor x, int classes);
Tensor mobilenet_v2(const Scope& net, Tensor x, int classes);
Tensor vit_tiny(const Scope& net, Tensor x, int classes);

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

  // Of a network from PyTorch, which takes images of its example's size and no others.
  struct Import {
    int width = 0;  // `resolution` is the height
    bool classifies = true;
    std::vector<std::string> notes;  // for the user
  };
  std::optional<Import> imported;

  bool classifies() const { return !imported || imported->classifies; }
};

const std::vector<Model>& built_in_models();

// Whether the name is a path: of a network file (.toml), or of a network that PyTorch has exported (.pt2).
bool is_model_file(const std::string& name);
// Fails with Failure::input.
Model find_model(const std::string& name);

}  // namespace dpdemo
