#include "models/network_file.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/error.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "models/layer_types.h"

namespace dpdemo {
namespace {

using Kind = LayerSpec::Kind;

constexpr int newest_format = 1;
constexpr int most_layers = 5000;
constexpr int deepest_nesting = 8;
constexpr int largest_resolution = 8192;
constexpr size_t longest_name = 64;

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

const LayerType& read_type(const TomlReader& table) {
  const std::optional<std::string> name = table.text("type");
  std::string names;
  for (const LayerType& type : layer_types()) {
    if (name && type.name == lower_case(*name)) return type;  // PyTorch's users write "ReLU"
    names += (names.empty() ? "" : ", ") + type.name;
  }
  if (name && lower_case(*name) == "flatten")
    table.refuse("type", "a linear layer flattens its input itself. Remove this layer.");
  const std::string problem = name ? fmt::format("unknown layer type '{}'", *name) : "a layer needs a 'type'";
  table.refuse("type", fmt::format("{}. The types are {}.", problem, names));
}

std::optional<std::string> read_name(const TomlReader& table) {
  std::optional<std::string> name = table.text("name");
  if (!name) return name;
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  const std::vector<std::string> parts = split(*name, '.');
  if (name->size() > longest_name || !std::all_of(name->begin(), name->end(), allowed) ||
      std::find(parts.begin(), parts.end(), "") != parts.end()) {
    table.refuse("name",
                 fmt::format("a name is up to {} ASCII letters, digits and underscores, with any dots "
                             "between them, such as \"stem\" or \"layer2.0\"",
                             longest_name));
  }
  return name;
}

// The children of one PyTorch module. Their automatic names are counted by kind (conv1, bn1, conv2), or
// by position as in nn.Sequential (0, 1, 2).
struct Module {
  Scope scope;
  bool by_position = false;
  std::map<std::string, int> counts;

  // Layers with a name of their own are counted too, so that naming one does not rename the others.
  std::string next_name(const std::string& stem) {
    if (by_position) return std::to_string(counts[""]++);
    return stem.empty() ? "" : stem + std::to_string(++counts[stem]);
  }
};

// Writes out the repeats and names the layers. It checks the limits as it goes, so that a huge repeat is
// refused as quickly as a small one is read.
class LayerReader {
 public:
  std::vector<LayerSpec> read_network(const TomlReader& file) {
    std::vector<LayerSpec> layers;
    Module root;
    read_list(file, root, 0, layers);
    if (layers.back().kind != Kind::linear) {
      fail(Failure::input, R"({}: the last layer must give a score per class. Add {{ type = "linear" }}.)",
           layers.back().place);
    }
    require_widths(layers, &layers.back());
    return layers;
  }

 private:
  void read_list(const TomlReader& owner, Module& module, int depth, std::vector<LayerSpec>& layers) {
    const std::vector<TomlReader> tables = owner.tables("layers");
    if (tables.empty()) owner.refuse("layers", "expected 'layers', a list of at least one layer");
    if (depth > deepest_nesting) {
      owner.refuse("", fmt::format("blocks and repeats may be nested at most {} deep", deepest_nesting));
    }
    for (const TomlReader& table : tables) {
      if (depth == 0) outermost_place_ = table.place();
      const LayerType& type = read_type(table);
      std::vector<std::string> keys{"type", "name"};
      keys.insert(keys.end(), type.keys.begin(), type.keys.end());
      table.allow_only(keys, type.name);
      if (type.kind) {
        layers.push_back(read_layer(table, type, module, depth));
      } else {
        read_repeat(table, module, depth, layers);
      }
    }
  }

  LayerSpec read_layer(const TomlReader& table, const LayerType& type, Module& module, int depth) {
    count(*type.kind);
    LayerSpec layer{.kind = *type.kind, .place = table.place(), .out = table.integer("out", 1, widest_layer)};
    if (type.read) type.read(table, layer);
    const std::string name = read_name(table).value_or(module.next_name(type.stem));
    if (!name.empty()) layer.scope = claim(module.scope[name], table);
    for (const std::string& part : type.parts) claim(layer.scope[part], table);

    Module inside{layer.scope};
    if (layer.kind == Kind::residual || (layer.kind == Kind::branch && table.has("layers")))
      read_list(table, inside, depth + 1, layer.body);
    if (layer.kind == Kind::concat) read_branches(table, inside, depth, layer.body);
    return layer;
  }

  // A branch with no layers passes its input on.
  void read_branches(const TomlReader& concat, Module& module, int depth, std::vector<LayerSpec>& branches) {
    const LayerType branch{"a branch", Kind::branch, "branch", {"name", "layers"}};
    const std::vector<TomlReader> tables = concat.tables("branches");
    if (tables.size() < 2) {
      concat.refuse("branches",
                    "expected 'branches', a list of at least two, such as [{}, { layers = [...] }]");
    }
    for (const TomlReader& table : tables) {
      table.allow_only(branch.keys, branch.name);
      branches.push_back(read_layer(table, branch, module, depth));
    }
  }

  // Without a name, a repeat is the same as writing its layers out. With one, it is an nn.Sequential.
  void read_repeat(const TomlReader& table, Module& module, int depth, std::vector<LayerSpec>& layers) {
    const std::optional<int> times = table.integer("times", 1, most_layers);
    if (!times) table.refuse("", "a repeat needs 'times'");
    const std::optional<std::string> name = read_name(table);
    Module sequence{.by_position = true};
    if (name) sequence.scope = claim(module.scope[*name], table);
    for (int pass = 0; pass < *times; ++pass) read_list(table, name ? sequence : module, depth + 1, layers);
  }

  Scope claim(const Scope& scope, const TomlReader& table) {
    const auto [first, is_new] = places_by_name_.emplace(scope.name(), table.place("name"));
    if (!is_new) {
      table.refuse("name", fmt::format("the name '{}' is taken already, at {}. Inside a repeat, leave the "
                                       "layers unnamed.",
                                       scope.name(), first->second));
    }
    return scope;
  }

  void count(Kind kind) {
    if ((kind == Kind::conv || kind == Kind::linear) && ++weighted_layers_ > most_weighted_layers) {
      fail(Failure::input, "{}: this takes the network past the limit of {} conv and linear layers",
           outermost_place_, most_weighted_layers);
    }
    if (++layers_ > most_layers) {
      fail(Failure::input, "{}: this takes the network past the limit of {} layers", outermost_place_,
           most_layers);
    }
  }

  static void require_widths(const std::vector<LayerSpec>& layers, const LayerSpec* last) {
    for (const LayerSpec& layer : layers) {
      if ((layer.kind == Kind::conv || layer.kind == Kind::linear) && !layer.out && &layer != last) {
        fail(Failure::input,
             "{}: {} needs 'out', its number of outputs. Only the last layer follows the data.", layer.place,
             layer.scope.name());
      }
      require_widths(layer.body, last);
    }
  }

  std::map<std::string, std::string> places_by_name_;
  std::string outermost_place_;  // of the entry being read: a limit is a repeat's fault, not one layer's
  int layers_ = 0;
  int weighted_layers_ = 0;
};

// In TOML, a key written below a [header] belongs to that header's table.
std::optional<TomlReader> read_section(const TomlReader& file, const std::string& name,
                                       const std::vector<std::string>& keys) {
  std::optional<TomlReader> section = file.table(name);
  if (!section) return section;
  if (section->has("layers")) {
    section->refuse("layers",
                    fmt::format("TOML reads 'layers' as a part of [{}]. Move it above that.", name));
  }
  section->allow_only(keys, name);
  return section;
}

}  // namespace

bool is_network_file(const std::filesystem::path& path) { return lower_case(path.extension()) == ".toml"; }

Model load_network_file(const std::filesystem::path& path) {
  const TomlReader file = TomlReader::open(path);
  // First, as a newer format may well have keys that are unknown here.
  const int format = file.integer("format", 1, 999).value_or(1);
  if (format > newest_format) {
    file.refuse("format", fmt::format("this network is in format {}, and this dpdemo reads up to format {}. "
                                      "Use a newer dpdemo.",
                                      format, newest_format));
  }
  file.allow_only({"format", "input", "defaults", "layers"}, "a network file");

  Model model{.name = path.stem().string()};
  if (const auto input = read_section(file, "input", {"channels", "resolution", "classes"})) {
    model.channels = input->integer("channels", 1, 4).value_or(model.channels);
    model.resolution = input->integer("resolution", 1, largest_resolution).value_or(model.resolution);
    model.classes = input->integer("classes", 2, widest_layer).value_or(model.classes);
  }
  if (const auto defaults = read_section(file, "defaults", {"batch", "lr"})) {
    model.default_batch = defaults->integer("batch", 1, 1 << 20).value_or(model.default_batch);
    model.default_sgd_rate = defaults->number("lr").value_or(model.default_sgd_rate);
    if (!(model.default_sgd_rate > 0 && model.default_sgd_rate <= 100)) {
      defaults->refuse("lr", "'lr' must be above 0 and at most 100");
    }
  }
  // A network file is always the whole model, so its names start at the root.
  model.network = [layers = LayerReader().read_network(file)](const Scope& /*root*/, Tensor x, int classes) {
    return apply_network(layers, x, classes);
  };
  return model;
}

}  // namespace dpdemo
