#include "cli/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "cli/config_file.h"
#include "core/error.h"
#include "core/text.h"
#include "estimate/cards_file.h"
#include "links/cluster.h"

namespace dpdemo {
namespace {

template <class Enum>
std::optional<Enum> choose(const Options& options, const std::string& name) {
  const std::optional<int> index = options.choice(name);
  return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
}

// With no --gpus, the lists say how many devices there are.
int device_count(const Options& options) {
  size_t longest = 1;
  for (const char* name : {"devices", "cores", "memory", "card"})
    longest = std::max(longest, options.list(name).size());
  return static_cast<int>(
      options.integer("gpus", 1, most_devices).value_or(std::min<int64_t>(longest, most_devices)));
}

// One value stands for all devices.
std::vector<Options> per_device(const Options& options, const std::string& name, int devices) {
  std::vector<Options> items = options.list(name);
  if (items.size() == 1) items.resize(devices, items[0]);
  if (!items.empty() && std::ssize(items) != devices) {
    options.reject(name, fmt::format("{} values for {} device(s). Give one for all, or one for each.",
                                     items.size(), devices));
  }
  return items;
}

// DPDEMO_SHARED_NCCL=1 leaves ranks that share a card on NCCL, so that one card is enough to try it.
bool shared_nccl_wanted() {
  const char* value = std::getenv("DPDEMO_SHARED_NCCL");
  return value != nullptr && std::string_view(value) == "1";
}

Schedule read_schedule(const std::string& name) {
  if (!is_built_in("schedule", name)) {
    if (!std::filesystem::exists(name)) {
      fail(Failure::input, "--schedule: '{}' is not naive, gpipe or 1f1b, and there is no such file.", name);
    }
    return parse_schedule(read_text_file(name), name);
  }
  if (name == "naive") return {Schedule::Kind::naive, name};
  return {name == "gpipe" ? Schedule::Kind::gpipe : Schedule::Kind::alternating, name};
}

}  // namespace

std::vector<CardSpec> known_cards(const Options& options) {
  return options.has("cards-file") ? read_cards_file(options.text("cards-file")) : all_cards();
}

Settings::Settings(const Options& options) : model(find_model(options.text("model", "cnn"))) {
  read_layout(options, read_devices(options));
  read_training(options);
  read_optimizer(options);
  read_gan(options);
}

int Settings::read_devices(const Options& options) {
  const int devices = device_count(options);
  backend = choose<Backend>(options, "backend");
  share_gpu = options.toggle("share-gpu");
  for (const Options& item : options.list("devices")) {
    card_indices.push_back(static_cast<int>(item.integer("devices", 0, most_devices).value_or(0)));
  }
  const bool distinct = std::set(card_indices.begin(), card_indices.end()).size() == card_indices.size();
  // In a cluster the list is each machine's, so it may be shorter.
  const bool too_few = std::ssize(card_indices) < devices && Cluster::current() == nullptr;
  if (std::ssize(card_indices) > devices || (!share_gpu && !card_indices.empty() && (too_few || !distinct))) {
    options.reject(
        "devices",
        fmt::format("name {} different card(s), one for each of --gpus. --share-gpu allows fewer.", devices));
  }
  for (const Options& item : per_device(options, "cores", devices)) {
    cores.push_back(static_cast<int>(item.integer("cores", 1, 1024).value_or(1)));
  }
  for (const Options& item : per_device(options, "memory", devices))
    memory.push_back(item.bytes("memory").value_or(0));
  const std::vector<CardSpec> known = known_cards(options);
  for (const Options& item : per_device(options, "card", devices))
    cards.push_back(find_card(item.text("card"), known));

  const std::optional<Wiring> named = parse_wiring(options.text("link", "auto"));
  if (!named) {
    options.reject("link",
                   fmt::format("'{}' is not one of auto, nvlink, pcie, host. An estimate also takes a slot, "
                               "from pcie1x1 to pcie6x16.",
                               options.text("link")));
  }
  wiring = *named;
  device.route = wiring.slot ? Route::pcie : choose<Route>(options, "link").value_or(Route::automatic);
  link_speed = static_cast<double>(options.bytes("link-speed").value_or(0));
  if (link_speed > 0 && wiring.kind == Wiring::Kind::automatic) wiring.kind = Wiring::Kind::host;
  wiring.throttle = link_speed;
  if (link_speed > 0 || share_gpu) {
    if (device.route == Route::nvlink || device.route == Route::pcie) {
      options.reject("link", fmt::format("{} needs the host link. Leave out --link.",
                                         share_gpu ? "--share-gpu" : "--link-speed"));
    }
    if (link_speed > 0 || !shared_nccl_wanted()) device.route = Route::host;
  }
  device.deterministic = options.toggle("deterministic");
  device.cuda_graph = !options.toggle("no-cuda-graph");
  device.timeout_seconds = options.number("timeout", 0.001, 1e7).value_or(device.timeout_seconds);
  workspace_bytes = options.bytes("workspace").value_or(0);
  return devices;
}

void Settings::read_layout(const Options& options, int devices) {
  options.choice("mode");
  const std::optional<int64_t> stages = options.integer("stages", 1, most_devices);
  mode = options.text("mode", devices == 1 ? "single" : (stages.value_or(1) > 1 ? "model" : "data"));
  if (mode == "single" && devices > 1) {
    options.reject(
        "mode", fmt::format("single is for one device, not {}. Use --mode data, model or sharded.", devices));
  }
  layout.stages = static_cast<int>(stages.value_or(mode == "model" ? devices : 1));
  if (devices % layout.stages != 0) {
    options.reject(
        "stages",
        fmt::format("{} device(s) do not divide into pipelines of {}. Make --gpus a multiple of it.", devices,
                    layout.stages));
  }
  layout.replicas = devices / layout.stages;
  layout.sharded = mode == "sharded";
  layout.batch = options.integer("batch", 1, largest_batch).value_or(model.default_batch);
  layout.micro_batch = options.integer("micro-batch", 1, largest_batch).value_or(0);
  layout.sync_bn = options.toggle("sync-bn");
  layout.recompute = options.toggle("recompute");

  auto_shares = options.text("shares") == "auto";
  if (!auto_shares) {
    for (const Options& item : options.list("shares"))
      layout.shares.push_back(item.number("shares", 1e-6, 1e9).value_or(1));
    if (!layout.shares.empty() && std::ssize(layout.shares) != layout.replicas) {
      options.reject("shares",
                     fmt::format("{} shares for {} cop{} of the network. Give one for each.",
                                 layout.shares.size(), layout.replicas, layout.replicas == 1 ? "y" : "ies"));
    }
  }

  // These are passed over without a pipeline, so that one config can be tried in every mode.
  Schedule schedule = read_schedule(options.text("schedule", "1f1b"));
  if (layout.stages == 1) return;
  layout.schedule = std::move(schedule);
  for (const Options& item : options.list("split")) layout.split.push_back(item.text("split"));
  if (model.is_gan() && layout.stages == 2 && layout.split.empty()) layout.split = {"discriminator"};
}

void Settings::read_training(const Options& options) {
  data.source = options.text("data", default_data_source());
  data.resolution = static_cast<int>(options.integer("resolution", 1, 8192).value_or(0));
  data.channels = static_cast<int>(options.integer("channels", 1, 3).value_or(0));
  if (data.channels == 2) options.reject("channels", "give 1 for grey, or 3 for colour.");
  data.skip_bad = options.toggle("skip-bad");
  data.synthetic_shape = {model.resolution, model.resolution, model.channels};
  data.synthetic_classes = model.classes;
  precision = choose<Precision>(options, "precision");
  normalization = choose<Normalization>(options, "normalize").value_or(Normalization::unit);

  steps = options.integer("steps", 1, 1'000'000'000);
  epochs = options.integer("epochs", 1, 1'000'000).value_or(1);
  if (steps && options.has("epochs")) options.reject("epochs", "steps is given too. Keep one of them.");

  seed = options.integer("seed", 0, INT64_MAX).value_or(0);
  shuffle = !options.toggle("no-shuffle");
  gan.ada = options.text("augment") == "ada";  // it runs on the device, and the others as images are read
  if (!gan.ada) augment = choose<Augment>(options, "augment").value_or(Augment::none);
  init = options.text("init");
  for (const Options& item : options.list("freeze")) frozen.push_back(item.text("freeze"));
  baseline = !options.toggle("no-baseline");
}

// A GAN's defaults are its paper's.
void Settings::read_optimizer(const Options& options) {
  op::Adam defaults;
  double adam_rate = 1e-3;
  if (model.family == Model::Family::dcgan) {
    defaults.beta1 = 0.5;
    adam_rate = 2e-4;
  } else if (model.family == Model::Family::stylegan2) {
    defaults = {.beta1 = 0, .beta2 = 0.99};
    adam_rate = 2e-3;
  }
  const bool adam = options.choice("optimizer").value_or(model.is_gan() ? 1 : 0) == 1;
  rate = options.number("lr", 0, 1e30).value_or(adam ? adam_rate : model.default_sgd_rate);
  momentum = options.number("momentum", 0, 0.9999).value_or(defaults.beta1);
  weight_decay = options.number("weight-decay", 0, 1e3).value_or(adam || model.is_gan() ? 0 : 5e-4);
  optimizer = adam
                  ? Op{op::Adam{momentum, defaults.beta2, defaults.epsilon, static_cast<float>(weight_decay)}}
                  : Op{op::Sgd{static_cast<float>(momentum), static_cast<float>(weight_decay)}};
  rate_schedule = choose<RateSchedule>(options, "lr-schedule")
                      .value_or(model.is_gan() ? RateSchedule::constant : RateSchedule::one_cycle);
  loss_scale = static_cast<float>(options.number("loss-scale", 1, 0x1p40).value_or(65536));
}

void Settings::read_gan(const Options& options) {
  const bool styled = model.family == Model::Family::stylegan2;
  const auto only_if = [&](bool allowed, std::initializer_list<const char*> names, std::string_view what) {
    for (const char* name : names) {
      if (!allowed && options.has(name))
        options.reject(name, fmt::format("this is for {}. Leave it out, or change --model.", what));
    }
  };
  only_if(model.is_gan(), {"width", "sample-every", "ada-images"}, "GANs");
  only_if(model.is_gan() || !gan.ada, {"augment"}, "GANs");
  only_if(styled, {"r1-gamma", "average-images"}, "StyleGAN2");
  only_if(!model.is_gan(), {"freeze"}, "classifiers");
  only_if(!model.is_gan() || normalization == Normalization::unit, {"normalize"}, "classifiers");
  if (!model.is_gan()) return;

  gan.width = options.number("width", 1.0 / 512, 4).value_or(gan.width);
  gan.r1_gamma = options.number("r1-gamma", 0, 1e6).value_or(model.r1_gamma);
  gan.average_images = options.number("average-images", 1, 1e9).value_or(gan.average_images);
  gan.ada_images = options.number("ada-images", 1, 1e12).value_or(gan.ada_images);
  sample_every = options.integer("sample-every", 0, INT64_MAX);

  data.needs_labels = false;
  for (int side = 32; side <= model.resolution; side *= 2) data.sides.push_back(side);
  if (data.resolution != 0 && std::ranges::count(data.sides, data.resolution) == 0) {
    options.reject("resolution", fmt::format("{} makes images of {} pixels. Choose one of those.", model.name,
                                             fmt::join(data.sides, ", ")));
  }
}

}  // namespace dpdemo
