#include "cli/setup.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "train/evaluation.h"

namespace dpdemo {
namespace {

// Enough for cuDNN's fast engines on the built-in networks.
constexpr int64_t cuda_workspace_bytes = 256 * MiB;

// A rank loads and saves one tensor at a time, and may hold two copies of it.
int64_t staging_bytes(const Graph& graph) {
  int64_t most = 0;
  for (const Variable& variable : graph.variables)
    most = std::max(most, graph.tensors[variable.value].elements());
  return 2 * most * size_of(DType::f32);
}

// The part of a request that says what is trained, and how.
PlanRequest recipe_for(const Settings& settings, const Dataset& data, Precision precision) {
  if (!settings.model.is_gan()) {
    return {.network = Classifier{settings.model, data.shape, static_cast<int>(data.classes.size()),
                                  settings.normalization, precision, settings.frozen},
            .learners = {{settings.optimizer}},
            .evaluates = data.test != nullptr};
  }
  if (data.shape.channels != 1 && data.shape.channels != 3) {
    fail(Failure::input, "a GAN makes grey or colour images, and {} has {} channels. Use other --data.",
         data.name, data.shape.channels);
  }
  Gan gan(settings.model, data.shape.height, data.shape.channels, settings.gan);
  gan.precision = precision;
  gan.sample_side = largest_sample_side;
  // The batch that a search tries may differ from this one, which changes no size.
  return {.network = gan,
          .learners = gan.learners(settings.optimizer, settings.layout.batch),
          .phases = gan.phases(),
          .evaluates = settings.sample_every != 0};
}

bool normalizes_single_values(const Plan& plan) {
  const Graph& graph = plan.graph;
  return plan.devices[0].shard.series[0].wave.empty() &&
         std::ranges::any_of(graph.nodes, [&](const Node& node) {
           return std::holds_alternative<op::BatchMoments>(node.op) && graph.tensors[node.in[0]].rows() == 1;
         });
}

void describe_pipeline(Overview& overview, const Layout& layout, const Plan& plan) {
  const auto stages = static_cast<double>(layout.stages);
  overview.stages = layout.stages;
  overview.schedule = layout.schedule.name;
  if (layout.schedule.kind == Schedule::Kind::naive) {
    overview.idle_formula = "(K-1)/K";
    overview.ideal_idle_share = (stages - 1) / stages;
  } else {
    overview.idle_formula = "(K-1)/(M+K-1)";
    overview.ideal_idle_share = (stages - 1) / (static_cast<double>(plan.round_size) + stages - 1);
  }
}

}  // namespace

void suit_to_hardware(PlanRequest& request, const Settings& settings, const Hardware& hardware) {
  request.workspace_bytes = settings.workspace_bytes;
  request.on_host = hardware.backend == Backend::cpu;
  if (request.workspace_bytes == 0 && hardware.backend == Backend::cuda) {
    // In fp32 cuDNN copies a whole image in and out, and the filter. At 1024 pixels, StyleGAN2's image alone
    // fills the usual workspace.
    request.workspace_bytes = cuda_workspace_bytes + (hardware.precision == Precision::fp32 ? MiB : 0);
    request.pads_channels = true;
  }
  for (const DeviceChoice& device : hardware.devices) {
    request.capacities.push_back(device.capacity_bytes);
    request.speeds.push_back(device.nominal_speed);
  }
}

Setup::Setup(Options given, Purpose for_what, std::shared_ptr<Shared> shared)
    : options(std::move(given)), purpose(for_what), settings(options), shared_(std::move(shared)) {
  divide_batch(settings.layout);  // so that a bad batch is refused before any data is read
  auto& dataset = shared_->datasets[fmt::format("{}\n{}\n{}", settings.data.source, settings.data.resolution,
                                                options.text("model"))];
  if (!dataset) dataset = std::make_shared<const Dataset>(open_dataset(settings.data));
  data = dataset;

  hardware = choose_hardware(settings, shared_->machine, purpose,
                             staging_bytes(recipe_for(settings, *data, Precision::fp32).network({})));

  request = recipe_for(settings, *data, hardware.precision);
  request.layout = settings.layout;
  request.dynamic_loss_scale = hardware.precision == Precision::fp16;
  suit_to_hardware(request, settings, hardware);
}

Setup Setup::with(const Changes& changes) const {
  Options changed = options;
  for (const auto& [name, value] : changes) changed.set(name, value);
  return {changed, purpose, shared_};
}

int64_t Setup::steps() const {
  return settings.steps.value_or(divide_up(settings.epochs * data->train->size(), request.layout.batch));
}

Job Setup::job(const Plan& plan) const {
  Job job{.data = *data,
          .plan = plan,
          .cuda = hardware.backend == Backend::cuda,
          .link_speed = settings.link_speed,
          .steps = steps(),
          .schedule = settings.rate_schedule,
          .rate = settings.rate,
          .loss_scale = request.dynamic_loss_scale ? settings.loss_scale : 1,
          .dynamic_loss_scale = request.dynamic_loss_scale,
          .seed = settings.seed,
          .shuffle = settings.shuffle,
          .augment = settings.augment};
  if (settings.model.is_gan())
    job.sample_every = settings.sample_every.value_or(std::max<int64_t>(job.steps / 10, 100));
  for (const DeviceChoice& device : hardware.devices) job.devices.push_back(device.options);
  return job;
}

Overview Setup::overview(const Plan& plan) const {
  const ImageShape& shape = data->shape;
  Overview overview{.backend = hardware.backend == Backend::cuda ? "cuda" : "cpu",
                    .emulated = hardware.emulated,
                    .shared = hardware.shared,
                    .mode = settings.mode,
                    .model = settings.model.name,
                    .precision = std::string(name_of(hardware.precision)),
                    .parameters = plan.graph.parameter_count(),
                    .batch = plan.graph.workload.batch,
                    .data = data->name,
                    .image_shape = fmt::format("{}x{}x{}", shape.height, shape.width, shape.channels),
                    .training_images = data->train->size(),
                    .classes = data->classes,
                    .wiring = hardware.wiring,
                    .notes = hardware.notes};
  describe_pipeline(overview, request.layout, plan);
  if (settings.model.is_gan()) {
    overview.classes.clear();
    overview.generator_parameters = plan.graph.parameter_count(generator_learner);
    overview.discriminator_parameters = plan.graph.parameter_count(discriminator_learner);
  }
  overview.notes.insert(overview.notes.end(), data->notes.begin(), data->notes.end());
  overview.frozen_parameters = plan.graph.parameter_count(Variable::frozen);
  if (!settings.model.is_gan() && !options.has("data") && !options.has("resolution") &&
      settings.model.resolution > 2 * shape.height) {
    overview.notes.push_back(
        fmt::format("These images are small for {0}. --data synthetic gives it its own {1}x{1}.",
                    settings.model.name, settings.model.resolution));
  }
  if (normalizes_single_values(plan)) {
    overview.notes.emplace_back(
        "Warning: a batch norm sees one value per channel, so no gradient gets past it. Raise --batch or "
        "--micro-batch.");
  }
  if (request.layout.stages == 1 && (options.has("schedule") || options.has("split"))) {
    overview.notes.emplace_back("--schedule and --split have no effect without a pipeline (--mode model).");
  }

  for (size_t rank = 0; rank < plan.devices.size(); ++rank) {
    const DevicePlan& device = plan.devices[rank];
    const DeviceChoice& choice = hardware.devices[rank];
    overview.devices.push_back({.name = choice.name,
                                .capacity_bytes = choice.capacity_bytes,
                                .capacity_source = choice.capacity_source,
                                .planned_bytes = device.planned_bytes(),
                                .arena_bytes = device.arena_bytes,
                                .live_bytes = device.live_bytes,
                                .bytes = named_bytes(device),
                                .peak_at = device.peak_at,
                                .stage = device.stage,
                                .first_layer = plan.graph.layers[plan.cuts[device.stage]],
                                .last_layer = plan.graph.layers[plan.cuts[device.stage + 1] - 1],
                                .images = device.shard.images(),
                                .micro_batch = device.shard.largest(),
                                .micro_batches = device.shard.micro_batches()});
  }
  return overview;
}

std::string flags_text(const Changes& changes) {
  std::vector<std::string> flags;
  for (const auto& [name, value] : changes) {
    flags.push_back(value == "true" ? "--" + name
                                    : fmt::format("--{}{}{}", name, value == "false" ? '=' : ' ', value));
  }
  return fmt::format("{}", fmt::join(flags, " "));
}

std::vector<NamedBytes> named_bytes(const DevicePlan& device) {
  std::vector<NamedBytes> kinds;
  kinds.reserve(use_names.size());
  for (size_t use = 0; use < use_names.size(); ++use) kinds.push_back({use_names[use], device.bytes[use]});
  return kinds;
}

}  // namespace dpdemo
