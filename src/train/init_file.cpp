#include "train/init_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/units.h"
#include "train/model_card.h"
#include "train/variables.h"

namespace dpdemo {
namespace {

// timm has names of its own for VGG's last three layers. It keeps two of them as convolutions, whose numbers
// are in the same order as a linear layer's.
std::pair<std::string, Shape> as_in_torchvision(const StoredTensor& tensor) {
  for (const auto& [theirs, ours] : {std::pair<std::string, std::string>{"pre_logits.fc1", "classifier.0"},
                                     {"pre_logits.fc2", "classifier.3"},
                                     {"head.fc", "classifier.6"}}) {
    if (!is_within(tensor.name, theirs)) continue;
    Shape shape = tensor.shape;
    if (shape.size() == 4) shape = {shape[0], shape[1] * shape[2] * shape[3]};
    return {ours + tensor.name.substr(theirs.size()), shape};
  }
  return {tensor.name, tensor.shape};
}

bool differ_only_at(const Shape& stored, Shape wanted, size_t axis) {
  if (stored.size() != wanted.size() || axis >= wanted.size() || stored == wanted) return false;
  wanted[axis] = stored[axis];
  return stored == wanted;
}

// The shapes that the file should have. They are the network's, but for the file's number of classes.
std::vector<StoredTensor> expected_tensors(const InitFile& file, const Graph& graph) {
  std::vector<StoredTensor> tensors = file_tensors(graph);
  const auto head = std::ranges::find(graph.variables, std::ssize(graph.layers) - 1, &Variable::layer);
  if (head == graph.variables.end() || !file.tensors().contains(head->name)) return tensors;
  const Shape& stored = file.tensors().at(head->name).shape;
  if (!differ_only_at(stored, head->file_shape, 0)) return tensors;
  for (const Variable& variable : std::span(head, graph.variables.end())) {
    for (const std::string& name : file_names(variable)) {
      std::ranges::find(tensors, name, &StoredTensor::name)->shape[0] = stored[0];
    }
  }
  return tensors;
}

std::string advice_for(const StoredTensor& stored, const StoredTensor& wanted, const Graph& graph) {
  const bool first_filter = wanted.name == graph.variables[0].name && wanted.shape.size() == 4;
  if (first_filter && differ_only_at(stored.shape, wanted.shape, 1)) {
    if (stored.shape[1] == 3)
      return "The weights are for colour images. Add --channels 3 to read the data as colour.";
    if (stored.shape[1] == 1)
      return "The weights are for grey images. Add --channels 1 to read the data as grey.";
  }
  return "Is it for the same --model and --resolution?";
}

// Weights expect the numbers that they were trained on.
std::string normalization_advice(const InitFile& file, const std::string& path, const Graph& graph,
                                 Normalization used) {
  if (const std::optional<ModelCard> card = read_model_card(file.reader().metadata(), path)) {
    if (card->normalization == used) return "";
    return fmt::format("These weights were trained with --normalize {}, which this run does not use.",
                       name_of(card->normalization));
  }
  const bool foreign = !file.reader().metadata().contains(format_key);
  if (!foreign || used == Normalization::imagenet || graph.tensors[graph.pixels].channels() != 3) return "";
  return "If these weights were trained on ImageNet, as torchvision's and timm's are, add --normalize "
         "imagenet.";
}

}  // namespace

InitFile::InitFile(const std::filesystem::path& path) : reader_(path) {
  const bool timm_vgg =
      std::ranges::count(reader_.tensors(), "pre_logits.fc1.weight", &StoredTensor::name) > 0 &&
      !reader_.metadata().contains(format_key);
  for (const StoredTensor& tensor : reader_.tensors()) {
    if (tensor.name.ends_with(".num_batches_tracked")) continue;
    const auto [name, shape] = timm_vgg ? as_in_torchvision(tensor) : std::pair(tensor.name, tensor.shape);
    tensors_[name] = {tensor.name, shape};
  }
}

bool InitFile::supplies(const Variable& variable) const {
  const auto found = tensors_.find(file_names(variable)[0]);
  return found != tensors_.end() && found->second.shape == variable.file_shape;
}

std::vector<float> InitFile::read(const Placement& placement, std::vector<std::string> names) const {
  for (std::string& name : names) name = tensors_.at(name).name;
  return read_variable(placement, reader_, names);
}

std::vector<std::string> check_init_file(const std::filesystem::path& path, const Graph& graph,
                                         Normalization normalization) {
  const InitFile file(path);
  std::map<std::string, StoredTensor> unused = file.tensors();
  for (const StoredTensor& wanted : expected_tensors(file, graph)) {
    const auto entry = unused.extract(wanted.name);
    if (entry.empty()) {
      fail(Failure::input, "--init: {} has no tensor '{}'. Is it for the same --model?", path.string(),
           wanted.name);
    }
    const StoredTensor& stored = entry.mapped();
    if (stored.shape != wanted.shape) {
      fail(Failure::input, "--init: '{}' is [{}] in {}, but the network needs [{}]. {}", stored.name,
           fmt::join(stored.shape, ","), path.string(), fmt::join(wanted.shape, ","),
           advice_for(stored, wanted, graph));
    }
  }
  if (!unused.empty()) {
    fail(Failure::input, "--init: the network has no place for '{}' in {}. Is it for the same --model?",
         unused.begin()->second.name, path.string());
  }

  int64_t parameters = 0;
  std::set<std::string> types;
  const Variable* replaced = nullptr;
  for (const Variable& variable : graph.variables) {
    if (!variable.is_parameter()) continue;
    if (file.supplies(variable)) {
      parameters += graph.tensors[variable.value].elements();
      types.insert(file.reader().dtype(file.tensors().at(variable.name).name));
    } else if (variable.learner == Variable::frozen) {
      fail(Failure::input,
           "--freeze: '{}' starts afresh, since {} is for another number of classes. Leave it free to learn.",
           variable.name, path.string());
    } else {
      replaced = &variable;
    }
  }

  std::vector<std::string> notes{fmt::format("Loaded {} of {} parameters from {} ({}).",
                                             format_count(parameters), format_count(graph.parameter_count()),
                                             path.string(), fmt::join(types, ", "))};
  if (replaced != nullptr) {
    notes.push_back(fmt::format(
        "The file's '{}' is for {} classes and the data has {}, so that layer starts afresh.",
        graph.layers.back(), file.tensors().at(replaced->name).shape[0], replaced->file_shape[0]));
  }
  if (std::string advice = normalization_advice(file, path.string(), graph, normalization); !advice.empty())
    notes.push_back(advice);
  return notes;
}

}  // namespace dpdemo
