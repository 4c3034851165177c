#include "train/published_names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"

namespace dpdemo {
namespace {

using ByName = std::map<std::string, StoredTensor>;

// Replaces a run of a name's dotted parts, wherever it stands. Returns whether it was there.
bool replace_parts(std::string& name, const std::string& from, const std::string& to) {
  const size_t at = ("." + name).find("." + from);
  if (at != std::string::npos) name.replace(at, from.size(), to);
  return at != std::string::npos;
}

// DataParallel, torch.compile, FSDP and activation checkpointing each add a part, to a network or within it.
void unwrap(std::string& name) {
  for (const char* wrapper :
       {"module.", "_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."}) {
    while (replace_parts(name, wrapper, "")) continue;
  }
}

// timm has names of its own for VGG's last three layers. It keeps two of them as convolutions, whose numbers
// are in the same order as a linear layer's.
void from_timms_vgg(std::string& name, Shape& shape) {
  const bool renamed = replace_parts(name, "pre_logits.fc1.", "classifier.0.") ||
                       replace_parts(name, "pre_logits.fc2.", "classifier.3.") ||
                       replace_parts(name, "head.fc.", "classifier.6.");
  if (renamed && shape.size() == 4) shape = {shape[0], shape[1] * shape[2] * shape[3]};
}

// "resnet.encoder.stages.0.layers.1.layer.2.normalization.bias" is "layer1.1.bn3.bias".
void from_hugging_faces_resnet(std::string& name) {
  replace_parts(name, "resnet.embedder.", "embedder.");
  replace_parts(name, "resnet.encoder.", "encoder.");
  replace_parts(name, "embedder.embedder.convolution.", "conv1.");
  replace_parts(name, "embedder.embedder.normalization.", "bn1.");
  replace_parts(name, "shortcut.convolution.", "downsample.0.");
  replace_parts(name, "shortcut.normalization.", "downsample.1.");
  replace_parts(name, "classifier.1.", "fc.");
  for (int index = 0; index < 4; ++index) {
    replace_parts(name, fmt::format("layer.{}.convolution.", index), fmt::format("conv{}.", index + 1));
    replace_parts(name, fmt::format("layer.{}.normalization.", index), fmt::format("bn{}.", index + 1));
    replace_parts(name, fmt::format("encoder.stages.{}.layers.", index), fmt::format("layer{}.", index + 1));
  }
}

ByName in_torchvisions_words(const std::vector<StoredTensor>& stored, const std::set<std::string>& wanted) {
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(stored, [&](const StoredTensor& one) { return one.name.ends_with(end); });
  };
  const bool timms_vgg = has("pre_logits.fc1.weight");
  const bool hugging_faces_resnet = has("embedder.convolution.weight");

  ByName tensors;
  for (StoredTensor tensor : stored) {
    if (tensor.name.ends_with(".num_batches_tracked")) continue;  // PyTorch's, which we have no use for
    std::string name = tensor.name;
    if (!wanted.contains(name)) {
      unwrap(name);
      if (timms_vgg) from_timms_vgg(name, tensor.shape);
      if (hugging_faces_resnet) from_hugging_faces_resnet(name);
    }
    // Two tensors that come to one name must not hide each other.
    while (tensors.contains(name)) name += " again";
    tensors[name] = std::move(tensor);
  }
  return tensors;
}

// Training scripts keep a moving average (EMA) of the network beside the network.
bool is_average(const std::string& prefix) { return prefix.find("ema") != std::string::npos; }

// For each prefix, how many of the wanted names follow it in the file.
std::map<std::string, size_t> count_prefixes(const ByName& tensors, const std::set<std::string>& wanted) {
  std::map<std::string, size_t> counts{{"", 0}};
  for (const auto& entry : tensors) {
    const std::string& name = entry.first;
    size_t start = 0;
    do {
      if (wanted.contains(name.substr(start))) ++counts[name.substr(0, start)];
      start = name.find_first_of("./_:", start) + 1;
    } while (start > 0);
  }
  return counts;
}

[[noreturn]] void fail_to_choose(const std::filesystem::path& path, const ByName& tensors,
                                 const std::vector<std::string>& prefixes) {
  // The last one's names may start otherwise in the file, where they still have their wrappers.
  const std::string& example = prefixes.back();
  std::string start = tensors.lower_bound(example)->second.name;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(example)) start.erase(std::ranges::mismatch(start, tensor.name).in1, start.end());
  }
  fail(Failure::input,
       "--init: {} holds {} such networks, under '{}'. Keep the one that you mean, and give the new file to "
       "--init. For '{}':\n  {}",
       path.string(), prefixes.size(), fmt::join(prefixes, "' and '"), example,
       extraction_command(path, start));
}

std::string find_prefix(const SafetensorsReader& file, const ByName& tensors,
                        const std::set<std::string>& wanted) {
  const std::map<std::string, size_t> counts = count_prefixes(tensors, wanted);
  const size_t most =
      std::ranges::max_element(counts, {}, &std::pair<const std::string, size_t>::second)->second;
  // Only the last layer's weight and bias may be missing. Fewer names are another network's, and may match by
  // chance: every block of a ResNet has a conv1.
  const bool whole = most + 2 >= wanted.size();
  if (!whole && counts.at("") > 0) return "";
  std::vector<std::string> best;
  for (const auto& [prefix, count] : counts) {
    if (count == most) best.push_back(prefix);
  }
  if (!std::ranges::all_of(best, is_average)) std::erase_if(best, is_average);
  if (whole && best.size() > 1) fail_to_choose(file.path(), tensors, best);
  return best[0];
}

}  // namespace

Renamed under_our_names(const SafetensorsReader& file, const std::set<std::string>& wanted) {
  ByName all = in_torchvisions_words(file.tensors(), wanted);
  Renamed renamed{.prefix = find_prefix(file, all, wanted)};
  for (const auto& [name, tensor] : all) {
    if (!name.starts_with(renamed.prefix)) continue;
    const std::string rest = name.substr(renamed.prefix.size());
    if (!wanted.contains(rest) && is_average(rest.substr(0, rest.find('.')))) {
      renamed.outside.insert(tensor.name);
    } else {
      renamed.tensors[rest] = tensor;
    }
  }
  for (const auto& [name, tensor] : all) {
    if (name.starts_with(renamed.prefix)) continue;
    // A wrapper may have the last layer beside the rest: "model.fc.weight" with
    // "model.backbone.conv1.weight".
    const size_t outer = renamed.prefix.rfind('.', renamed.prefix.size() - 2) + 1;
    const bool beside =
        name.starts_with(renamed.prefix.substr(0, outer)) && wanted.contains(name.substr(outer));
    if (!beside || !renamed.tensors.try_emplace(name.substr(outer), tensor).second)
      renamed.outside.insert(tensor.name);
  }
  return renamed;
}

}  // namespace dpdemo
