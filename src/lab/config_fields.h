#pragma once

#include <string_view>

#include "lab/config.h"

// The one list of a configuration's fields under their flags' names. src/cli reads flags and config files by
// it, and config_text.cpp writes them.
namespace dpdemo::field {

// How a value is spelled. A vector is a list of such values with commas between.
struct Whole {
  int64_t least, most;
};
struct Real {
  double least, most;
};
struct Size {};
struct BitRate {};
struct Text {};
struct Path {};
struct Word {
  std::string_view words;  // in the order of the enum, with "auto" last for no value
};
struct Switch {
  bool sets = true;  // what the flag makes of the field
};
struct Special {};

inline constexpr Word modes{"single|data|model|sharded|tensor|auto"};
inline constexpr Word frameworks{"dpdemo|pytorch"};
inline constexpr Word links{"auto|nvlink|pcie|host"};

// Calls visit(name, field, spelling) for each field.
template <class Config, class Visit>
void for_each(Config& config, const Visit& visit) {
  visit("gpus", config.gpus, Whole{1, most_devices});
  visit("devices", config.devices, Whole{0, most_devices});
  visit("share-gpu", config.share_gpu, Switch{});
  visit("backend", config.backend, Word{"cuda|cpu|auto"});
  visit("cores", config.cores, Whole{1, 1024});
  visit("memory", config.memory, Size{});
  visit("card", config.cards, Text{});
  visit("cards-file", config.cards_file, Path{});
  visit("link", config.link, Special{});
  visit("link-speed", config.link_speed, Size{});
  visit("gpus-per-node", config.gpus_per_node, Whole{1, most_devices});
  visit("network", config.network, BitRate{});
  visit("framework", config.framework, frameworks);
  visit("workspace", config.workspace, Size{});
  visit("fuse", config.fuse, Word{"on|off"});
  visit("deterministic", config.deterministic, Switch{});
  visit("no-cuda-graph", config.cuda_graph, Switch{false});
  visit("timeout", config.timeout, Real{0.001, 1e7});

  visit("mode", config.mode, Special{});
  visit("zero", config.zero, Whole{1, 3});
  visit("tensor", config.tensor, Whole{1, most_devices});
  visit("batch", config.batch, Whole{1, largest_batch});
  visit("micro-batch", config.micro_batch, Whole{1, largest_batch});
  visit("shares", config.shares, Special{});
  visit("stages", config.stages, Whole{1, most_devices});
  visit("schedule", config.schedule, Path{});
  visit("split", config.split, Text{});
  visit("link-precision", config.link_precision, Word{"fp32|bf16"});
  visit("buckets", config.buckets, Special{});
  visit("sync-bn", config.sync_bn, Switch{});
  visit("recompute", config.recompute, Switch{});

  visit("model", config.model, Path{});
  visit("data", config.data, Path{});
  visit("labels", config.labels, Path{});
  visit("skip-bad", config.skip_bad, Switch{});
  visit("cache", config.cache, Path{});
  visit("resolution", config.resolution, Whole{1, 8192});
  visit("channels", config.channels, Whole{1, 3});
  visit("steps", config.steps, Whole{1, 1'000'000'000});
  visit("epochs", config.epochs, Whole{1, 1'000'000});
  visit("precision", config.precision, Word{"fp32|tf32|fp16|bf16|auto"});
  visit("loss-scale", config.loss_scale, Real{1, 0x1p40});
  visit("optimizer", config.optimizer, Word{"sgd|adam|adamw"});
  visit("lr", config.lr, Real{0, 1e30});
  visit("momentum", config.momentum, Real{0, 0.9999});
  visit("weight-decay", config.weight_decay, Real{0, 1e3});
  visit("lr-schedule", config.lr_schedule, Word{"constant|cosine|one-cycle"});
  visit("warmup", config.warmup, Whole{0, 1'000'000'000});
  visit("clip-grad", config.clip_grad, Real{0, 1e9});
  visit("label-smoothing", config.label_smoothing, Real{0, 1});
  visit("eval-every", config.eval_every, Whole{0, INT64_MAX});
  visit("patience", config.patience, Whole{0, 1'000'000'000});
  visit("seed", config.seed, Whole{0, INT64_MAX});
  visit("no-shuffle", config.shuffle, Switch{false});
  visit("augment", config.augment, Word{"none|flip|crop-flip|random-resized-crop|ada"});
  visit("normalize", config.normalize, Special{});
  visit("init", config.init, Path{});
  visit("freeze", config.freeze, Text{});

  visit("width", config.width, Real{1.0 / 512, 4});
  visit("r1-gamma", config.r1_gamma, Real{0, 1e6});
  visit("average-images", config.average_images, Real{1, 1e9});
  visit("style-mixing", config.style_mixing, Real{0, 1});
  visit("ada-images", config.ada_images, Real{1, 1e12});
  visit("clamp", config.clamp, Real{0, 65504});
  visit("sample-every", config.sample_every, Whole{0, INT64_MAX});

  visit("checkpoint-every", config.checkpoint_every, Whole{0, INT64_MAX});
  visit("checkpoint-minutes", config.checkpoint_minutes, Real{0, 1e6});
  visit("no-baseline", config.baseline, Switch{false});
  visit("out", config.out, Path{});
  visit("resume", config.resume, Path{});
  visit("profile", config.profile, Switch{});
  visit("trace", config.trace, Switch{});
}

}  // namespace dpdemo::field
