#pragma once

#include "core/toml_reader.h"
#include "models/layer_list.h"

// The types of layer that a network file may have, with their keys and defaults.
namespace dpdemo {

struct LayerType {
  std::string name;
  std::optional<LayerSpec::Kind> kind;  // none for a repeat, which leaves only its layers behind
  std::string stem;                     // of its automatic names: "bn" gives bn1, bn2, ...
  std::vector<std::string> keys;        // besides "type" and "name"
  // Fills in a layer from its own keys, if it has any. Its name and its body are not among them.
  std::function<void(const TomlReader& table, LayerSpec& layer)> read;
  std::vector<std::string> parts;  // the names below its own that it gives to layers inside it
};

const std::vector<LayerType>& layer_types();

}  // namespace dpdemo
