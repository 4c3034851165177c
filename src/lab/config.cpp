#include "lab/config.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "estimate/cards_file.h"

namespace dpdemo {

Schedule schedule_of(const RunConfig& config) {
  const std::string& name = config.schedule;
  if (name.empty()) return {};
  if (const std::optional<Schedule> known = named_schedule(name)) return *known;
  if (!std::filesystem::exists(name)) {
    fail(Failure::input,
         "--schedule: '{}' is not naive, gpipe, 1f1b, interleaved or zero-bubble, and there is no such file.",
         name);
  }
  return parse_schedule(read_text_file(name), name);
}

int device_count(const RunConfig& config) {
  const std::pair<const char*, size_t> lists[]{
      {"--cores", config.cores.size()}, {"--memory", config.memory.size()}, {"--card", config.cards.size()}};
  size_t longest = std::max<size_t>(config.devices.size(), 1);
  for (const auto& list : lists) longest = std::max(longest, list.second);
  const int count = config.gpus.value_or(static_cast<int>(std::min<size_t>(longest, most_devices)));
  for (const auto& [flag, size] : lists) {
    if (size > 1 && size != static_cast<size_t>(count))
      fail(Failure::input, "{}: {} values for {} device(s). Give one for all, or one for each.", flag, size,
           count);
  }
  return count;
}

Mode mode_of(const RunConfig& config) {
  const int devices = device_count(config);
  if (config.mode == Mode::single && devices > 1)
    fail(Failure::input,
         "--mode: single is for one device, not {}. Use --mode data, sharded, model, tensor or auto.",
         devices);
  if (config.mode) return *config.mode;
  if (devices == 1) return Mode::single;
  if (config.zero) return Mode::sharded;
  if (config.stages > 1) return Mode::model;
  return config.tensor == devices ? Mode::tensor : Mode::data;
}

// Model mode and tensor mode each take all the devices that the other's flag leaves.
int stage_count(const RunConfig& config) {
  const int left = std::max(1, device_count(config) / config.tensor.value_or(1));
  return config.stages.value_or(mode_of(config) == Mode::model ? left : 1);
}

int tensor_size(const RunConfig& config) {
  const int left = std::max(1, device_count(config) / config.stages.value_or(1));
  return config.tensor.value_or(mode_of(config) == Mode::tensor ? left : 1);
}

Layout layout_of(const RunConfig& config, const Model& model) {
  const int devices = device_count(config);
  const Mode mode = mode_of(config);
  const int stages = stage_count(config);
  const int tensor = tensor_size(config);
  if (devices % stages != 0) {
    fail(Failure::input,
         "--stages: {} device(s) do not divide into pipelines of {}. Make --gpus a multiple of it.", devices,
         stages);
  }
  if (devices % (stages * tensor) != 0) {
    fail(Failure::input,
         "--tensor: {} device(s) do not divide into {}groups of {}. Make --gpus a multiple of {}.", devices,
         stages > 1 ? fmt::format("pipelines of {} ", stages) : "", tensor, stages * tensor);
  }
  Layout layout{.replicas = devices / (stages * tensor),
                .stages = stages,
                .tensor = tensor,
                .zero = mode == Mode::sharded ? config.zero.value_or(1) : 0,
                .batch = config.batch.value_or(model.default_batch),
                .micro_batch = config.micro_batch.value_or(0),
                .shares = config.shares.parts,
                .sync_bn = config.sync_bn,
                .recompute = config.recompute,
                .link_type = config.link_precision == LinkPrecision::bf16 ? DType::bf16 : DType::f32,
                .buckets = config.buckets.count,
                .buckets_by_link = config.buckets.automatic};
  if (mode != Mode::automatic && !layout.shares.empty() && std::ssize(layout.shares) != layout.replicas) {
    fail(Failure::input, "--shares: {} shares for {} cop{} of the network. Give one for each.",
         layout.shares.size(), layout.replicas, layout.replicas == 1 ? "y" : "ies");
  }

  // These are passed over without a pipeline, so that one config can be tried in every mode.
  Schedule schedule = schedule_of(config);
  if (stages == 1) return layout;
  layout.schedule = std::move(schedule);
  layout.split = config.split;
  if (stages == 2 && layout.split.empty() && layout.schedule.kind != Schedule::Kind::interleaved)
    layout.split = recipe_of(config, model)->defaults().two_stage_split;
  return layout;
}

DataRequest data_request(const RunConfig& config, const Model& model) {
  if (config.channels == 2) fail(Failure::input, "--channels: give 1 for grey, or 3 for colour.");
  DataRequest request{.source = config.data};
  if (config.data.empty()) request.source = model.classifies() ? default_data_source() : "synthetic";
  request.resolution = config.resolution.value_or(0);
  request.channels = config.channels.value_or(0);
  request.skip_bad = config.skip_bad;
  request.labels = config.labels;
  return recipe_of(config, model)->suit(request);
}

GanOptions gan_options(const RunConfig& config, const Model& model) {
  const GanOptions usual;
  return {.width = config.width.value_or(usual.width),
          .r1_gamma = config.r1_gamma.value_or(model.r1_gamma),
          .average_images = config.average_images.value_or(usual.average_images),
          .style_mixing = config.style_mixing.value_or(usual.style_mixing),
          .ada = config.augment == Augmentation::ada,
          .ada_images = config.ada_images.value_or(usual.ada_images),
          // A run that has no clamp among its settings goes on with none.
          .clamp = config.resume.empty() ? config.clamp : config.clamp.value_or(0)};
}

Optimization optimization_of(const RunConfig& config, const Model& model) {
  const RecipeDefaults usual = recipe_of(config, model)->defaults();
  const op::Adam& adam = usual.adam;
  Optimization chosen{.optimizer =
                          config.optimizer.value_or(usual.uses_adam ? Optimizer::adam : Optimizer::sgd)};
  const bool sgd = chosen.optimizer == Optimizer::sgd;
  chosen.rate = config.lr.value_or(sgd ? usual.sgd_rate : usual.adam_rate);
  chosen.momentum = config.momentum.value_or(adam.beta1);
  const bool decoupled = chosen.optimizer == Optimizer::adamw;
  chosen.weight_decay = config.weight_decay.value_or(sgd ? usual.sgd_weight_decay : (decoupled ? 0.01 : 0));
  // One cycle begins with a warm-up of its own.
  const bool warms_twice = config.warmup > 0 && usual.schedule == RateSchedule::one_cycle;
  chosen.schedule = config.lr_schedule.value_or(warms_twice ? RateSchedule::cosine : usual.schedule);
  const auto most_norm = static_cast<float>(config.clip_grad);
  const auto decay = static_cast<float>(chosen.weight_decay);
  chosen.update = sgd ? Op{op::Sgd{static_cast<float>(chosen.momentum), decay, most_norm}}
                      : Op{op::Adam{chosen.momentum, adam.beta2, adam.epsilon, decay, decoupled, most_norm}};
  return chosen;
}

std::shared_ptr<const Recipe> recipe_of(const RunConfig& config, const Model& model) {
  std::shared_ptr<const Recipe> recipe =
      make_recipe(model, {config.normalize, config.freeze, gan_options(config, model), config.sample_every,
                          config.eval_every, static_cast<float>(config.label_smoothing),
                          config.augment == Augmentation::random_resized_crop});
  // To pass over one of these would be to train something else than was asked for.
  const auto check = [&](std::string_view flag, Choice choice, bool given) {
    if (given && !recipe->takes(choice))
      fail(Failure::input, "{}: this is for {}. Leave it out, or change --model.", flag, who_takes(choice));
  };
  check("--width", Choice::width, config.width.has_value());
  check("--sample-every", Choice::samples, config.sample_every.has_value());
  check("--ada-images", Choice::ada, config.ada_images.has_value());
  check("--augment", Choice::ada, config.augment == Augmentation::ada);
  check("--r1-gamma", Choice::stylegan2, config.r1_gamma.has_value());
  check("--average-images", Choice::stylegan2, config.average_images.has_value());
  check("--freeze", Choice::freeze, !config.freeze.empty());
  check("--normalize", Choice::normalize, !config.normalize.is_unit());
  check("--label-smoothing", Choice::label_smoothing, config.label_smoothing > 0);
  check("--augment", Choice::random_crops, config.augment == Augmentation::random_resized_crop);
  check("--eval-every", Choice::evaluations, config.eval_every.has_value());
  check("--patience", Choice::evaluations, config.patience > 0);
  check("--style-mixing", Choice::stylegan2, config.style_mixing.has_value());
  check("--clamp", Choice::stylegan2, config.clamp.has_value());
  return recipe;
}

std::vector<CardSpec> known_cards(const RunConfig& config) {
  return config.cards_file.empty() ? all_cards() : read_cards_file(config.cards_file);
}

bool is_built_in_data(const std::string& name) {
  return name == "fashion-mnist" || name == "shapes" || name == "synthetic";
}

bool is_built_in_cache(const std::string& name) { return name == "auto" || name == "off"; }

bool is_built_in_labels(const std::string& name) { return name == "folders" || name == "names"; }

bool is_built_in_schedule(const std::string& name) { return named_schedule(name).has_value(); }

}  // namespace dpdemo
