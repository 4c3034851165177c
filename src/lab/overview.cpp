#include <fmt/format.h>

#include <algorithm>

#include "data/summary.h"
#include "lab/config_text.h"
#include "lab/setup.h"

// What is to run and where, as every report opens with it.
namespace dpdemo {
namespace {

bool normalizes_single_values(const Plan& plan) {
  const Graph& graph = plan.graph;
  return plan.shards[0].series[0].wave.empty() && std::ranges::any_of(graph.nodes, [&](const Node& node) {
           return std::holds_alternative<op::BatchMoments>(node.op) &&
                  graph.tensors[node[op::BatchMoments::x]].rows() == 1;
         });
}

bool trains_batch_norms(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes, [](const Node& node) { return std::holds_alternative<op::BatchMoments>(node.op); });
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

Overview Setup::overview(const Plan& plan) const {
  const ImageShape& shape = data->shape;
  Overview overview{.backend = hardware.backend == Backend::cuda ? "cuda" : "cpu",
                    .emulated = hardware.emulated,
                    .shared = hardware.shared,
                    .mode = name_of(mode_of(config)),
                    .model = model.name,
                    .precision = std::string(name_of(hardware.precision)),
                    .parameters = plan.graph.parameter_count(),
                    .batch = plan.graph.workload.batch,
                    .data = data->name,
                    .image_shape = fmt::format("{}x{}x{}", shape.height, shape.width, shape.channels),
                    .training_images = data->train->size(),
                    .classes = recipe->card(*data).classes,
                    .wiring = hardware.wiring,
                    .notes = hardware.notes};
  describe_pipeline(overview, request.layout, plan);
  if (plan.learners.size() > 1) {
    overview.generator_parameters = plan.graph.parameter_count(generator_learner);
    overview.discriminator_parameters = plan.graph.parameter_count(discriminator_learner);
  }
  overview.notes.insert(overview.notes.end(), data->notes.begin(), data->notes.end());
  overview.frozen_parameters = plan.graph.parameter_count(Variable::frozen);
  std::ranges::copy(recipe->notes(*data), std::back_inserter(overview.notes));
  if (config.data.empty() && !config.resolution)
    std::ranges::copy(recipe->notes_on_default(*data), std::back_inserter(overview.notes));
  if (config.sync_bn && request.layout.replicas > 1 && !trains_batch_norms(plan.graph))
    overview.notes.emplace_back("--sync-bn is ignored: the network has no batch norm that learns.");
  if (normalizes_single_values(plan)) {
    overview.notes.emplace_back(
        "Warning: a batch norm sees one value per channel, so no gradient gets past it. Raise --batch or "
        "--micro-batch.");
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
                                .images = plan.shard_of(rank).images(),
                                .micro_batch = plan.shard_of(rank).largest(),
                                .micro_batches = plan.shard_of(rank).micro_batches()});
  }
  return overview;
}

DataSummary summarize_data(const Setup& setup) {
  const Dataset& data = *setup.data;
  DataSummary summary;
  DataSummary::Split training{"training", data.train->size(), data.origins.train};
  DataSummary::Split test{"test", data.test ? data.test->size() : 0, data.origins.test};
  if (setup.recipe->output() == Recipe::Output::classes) {
    summary.labels = data.origins.labels;
    for (const ClassCount& count : count_classes(data)) {
      training.class_counts.push_back(count.train);
      test.class_counts.push_back(count.test);
    }
  }
  summary.splits = {training};
  if (data.test) summary.splits.push_back(test);
  for (const LeftOut& some : data.left_out) summary.left_out.push_back({some.count, some.what, some.example});
  return summary;
}

std::vector<NamedBytes> named_bytes(const DevicePlan& device) {
  std::vector<NamedBytes> kinds;
  kinds.reserve(use_names.size());
  for (size_t use = 0; use < use_names.size(); ++use) kinds.push_back({use_names[use], device.bytes[use]});
  return kinds;
}

}  // namespace dpdemo
