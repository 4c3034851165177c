#include "models/models.h"

#include "core/error.h"
#include "models/network_file.h"
#include "models/pt2/import.h"

namespace dpdemo {
namespace {

Model stylegan2(std::string name, int channel_base, double r1_gamma) {
  return {.name = std::move(name),
          .resolution = 1024,
          .default_batch = 32,
          .default_sgd_rate = 0.001,
          .family = Model::Family::stylegan2,
          .channel_base = channel_base,
          .r1_gamma = r1_gamma};
}

}  // namespace

const std::vector<Model>& built_in_models() {
  static const std::vector<Model> models{
      {.name = "cnn", .network = cnn, .resolution = 28, .channels = 1, .classes = 10, .default_batch = 128},
      {.name = "resnet18", .network = resnet18},
      {.name = "resnet50", .network = resnet50},
      // The paper's rate: with no batch norm, it needs a lower one than the others.
      {.name = "vgg16", .network = vgg16, .default_batch = 32, .default_sgd_rate = 0.01},
      {.name = "mobilenet-v2", .network = mobilenet_v2},
      {.name = "vit-tiny", .network = vit_tiny, .default_sgd_rate = 0.002},
      {.name = "dcgan",
       .resolution = 64,
       .default_batch = 128,
       .default_sgd_rate = 0.001,
       .family = Model::Family::dcgan},
      stylegan2("stylegan2-e", 16384, 100),
      stylegan2("stylegan2-f", 32768, 10),
  };
  return models;
}

bool is_model_file(const std::string& name) { return is_network_file(name) || is_exported_network(name); }

Model find_model(const std::string& name) {
  if (is_exported_network(name)) return import_network(pt2::parse_archive(name, pt2::open_archive(name)));
  if (is_network_file(name)) return load_network_file(name);
  std::string names;
  for (const Model& model : built_in_models()) {
    if (model.name == name) return model;
    names += (names.empty() ? "" : ", ") + model.name;
  }
  fail(Failure::input,
       "--model: there is no model '{}'. Choose one of {}, a network file that ends in .toml, or a "
       "network from torch.export.save that ends in .pt2.",
       name, names);
}

}  // namespace dpdemo
