#include "report/json.h"

#include "report/json_parts.h"

namespace dpdemo {
namespace {

Json bytes_json(const std::vector<NamedBytes>& kinds) {
  Json json = Json::object();
  for (const NamedBytes& kind : kinds) json[kind.name] = kind.bytes;
  return json;
}

Json ceiling_json(const Ceiling& ceiling) {
  Json json = overview_json(ceiling.overview, ceiling.by_allocation ? "measured" : "planned");
  const auto when = [](bool condition, int64_t value) { return condition ? Json(value) : Json(); };
  json["max_batch"] = when(!ceiling.of_micro_batch, ceiling.largest);
  json["recommended_batch"] = when(!ceiling.of_micro_batch, ceiling.recommended);
  json["max_micro_batch"] = when(ceiling.of_micro_batch, ceiling.largest);
  json["recommended_micro_batch"] = when(ceiling.of_micro_batch, ceiling.recommended);
  json["ceiling"] = ceiling.by_allocation ? "hardware" : "plan";
  if (ceiling.planned_largest) json["planned_ceiling"] = *ceiling.planned_largest;
  json["verified"] = ceiling.verified;
  json["proof"] = ceiling.proof;
  json["measured_peak_bytes"] = or_null(ceiling.measured_peak_bytes);
  if (ceiling.largest == 0) json["shortage"] = ceiling.shortage;
  json["curve"] = Json::array();
  for (const MemoryPoint& point : ceiling.curve) {
    json["curve"].push_back({{ceiling.of_micro_batch ? "micro_batch" : "batch", point.size},
                             {"planned_bytes", point.planned_bytes},
                             {"fits", point.planned_bytes <= point.capacity_bytes},
                             {"bytes", bytes_json(point.bytes)}});
  }
  return json;
}

Json profile_json(const Profile& profile) {
  const auto timed = [&](const auto& value) { return profile.timed ? Json(value) : Json(); };
  const auto list = [&](const std::vector<OperatorProfile>& entries) {
    Json rows = Json::array();
    for (const OperatorProfile& entry : entries) {
      rows.push_back({{"name", entry.name},
                      {"calls", entry.calls},
                      {"seconds", timed(entry.seconds)},
                      {"flops", entry.flops},
                      {"bytes", entry.bytes},
                      {"roofline_share", timed(entry.roofline_share())},
                      {"limit", timed(entry.limit())}});
      if (!entry.place.empty()) rows.back().update({{"place", entry.place}, {"operands", entry.operands}});
    }
    return rows;
  };
  Json json{{"steps", profile.steps},
            {"convolution_seconds", timed(profile.convolution_seconds())},
            {"convolution_share", timed(profile.convolution_share())}};
  for (const DeviceProfile& device : profile.devices) {
    json["devices"].push_back({{"matrix_flops_per_second", timed(device.ceilings.matrix[0].flops_per_second)},
                               {"memory_bytes_per_second", timed(device.ceilings.memory_bytes_per_second)},
                               {"step_seconds", timed(device.step_seconds)},
                               {"convolution_seconds", timed(device.convolution_seconds)},
                               {"link_seconds", timed(device.link_seconds)},
                               {"input_seconds", timed(device.input_seconds)},
                               {"gap_seconds", timed(device.gap_seconds)},
                               {"operators", list(device.operators)},
                               {"instructions", list(device.instructions)}});
  }
  return json;
}

const char* name_of(Failure kind) {
  switch (kind) {
    case Failure::input: return "input";
    case Failure::memory: return "out_of_memory";
    case Failure::device: return "device";
    case Failure::diverged: return "diverged";
    case Failure::interrupted: return "interrupted";
    case Failure::internal: break;
  }
  return "internal";
}

void add_estimate(Json& json, const SpeedEstimate& estimate) {
  json["link"] = estimate.link;
  json["step_seconds"] = estimate.step_seconds;
  json["images_per_second"] = estimate.images_per_second;
  json["speedup"] = or_null(estimate.speedup.value);
  json["speedup_reason"] = estimate.speedup.value ? Json() : Json(estimate.speedup.reason);
  json["baseline_images_per_second"] =
      estimate.speedup.value ? Json(estimate.speedup.baseline_images_per_second) : Json();
  json["steps"] = estimate.steps;
  json["training_seconds"] = estimate.training_seconds();
  json["calibration"] = calibration_note(estimate.error);
  for (size_t rank = 0; rank < estimate.devices.size(); ++rank) {
    const EstimatedSplit& split = estimate.devices[rank];
    json["devices"][rank]["step_split"] = {
        {"compute", split.compute}, {"link", split.link}, {"bubble", split.bubble}};
  }
}

}  // namespace

// File names need not be valid UTF-8.
std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

Json overview_json(const Overview& overview, const char* basis) {
  Json json{{"schema", json_schema},
            {"basis", basis},
            {"backend", overview.backend},
            {"emulated", overview.emulated},
            {"shared", overview.shared},
            {"mode", overview.mode},
            {"gpus", overview.devices.size()},
            {"stages", overview.stages},
            {"model", overview.model},
            {"data", overview.data},
            {"precision", overview.precision},
            {"batch", overview.batch},
            {"parameters", overview.parameters}};
  if (overview.frozen_parameters > 0) json["frozen_parameters"] = overview.frozen_parameters;
  if (overview.generator_parameters > 0) {
    json["generator_parameters"] = overview.generator_parameters;
    json["discriminator_parameters"] = overview.discriminator_parameters;
  }
  if (overview.stages > 1) {
    json["schedule"] = overview.schedule;
    json["ideal_idle_share"] = overview.ideal_idle_share;
  }
  if (!overview.wiring.empty()) json["wiring"] = overview.wiring;
  for (const DeviceSummary& device : overview.devices) {
    json["devices"].push_back({{"name", device.name},
                               {"capacity_bytes", device.capacity_bytes},
                               {"capacity_source", device.capacity_source},
                               {"planned_bytes", device.planned_bytes},
                               {"bytes", bytes_json(device.bytes)},
                               {"arena_bytes", device.arena_bytes},
                               {"live_bytes", device.live_bytes},
                               {"peak_at", device.peak_at},
                               {"stage", device.stage},
                               {"first_layer", device.first_layer},
                               {"last_layer", device.last_layer},
                               {"images", device.images},
                               {"micro_batch", device.micro_batch},
                               {"micro_batches", device.micro_batches}});
  }
  return json;
}

Json calibration_note(const EstimateError& error) {
  return {{"on", "published PyTorch runs of ResNet-50"},
          {"median_error", error.median},
          {"worst_error", error.worst}};
}

std::string train_json(const TrainResult& result) {
  Json json = overview_json(result.overview, "measured");
  json["link"] = result.link;
  json["steps"] = result.steps;
  json["resumed_after_step"] = result.resumed_after > 0 ? Json(result.resumed_after) : Json();
  json["skipped_steps"] = result.skipped_steps;
  json["loss_scale"] = or_null(result.loss_scale);
  json["loss"] = result.loss;
  for (const auto& [name, loss] : result.phase_losses) json[name + "_loss"] = loss;
  json["accuracy"] = result.evaluations.empty() ? Json() : Json(result.evaluations.back().accuracy);
  json["evaluated"] = result.evaluations.empty() ? 0 : result.evaluations.back().images;
  json["evaluations"] = Json::array();
  for (const AccuracyAt& at : result.evaluations)
    json["evaluations"].push_back({{"step", at.step}, {"accuracy", at.accuracy}});
  json["images_per_second"] = or_null(result.images_per_second);

  const Speedup& speedup = result.speedup;
  json["speedup"] = or_null(speedup.value);
  json["speedup_reason"] = speedup.value ? Json() : Json(speedup.reason);
  json["efficiency"] = or_null(result.efficiency());
  json["baseline_images_per_second"] = speedup.value ? Json(speedup.baseline_images_per_second) : Json();
  if (result.overview.stages > 1) json["idle_share"] = or_null(result.idle_share());

  for (size_t rank = 0; rank < result.devices.size(); ++rank) {
    const DeviceMeasurement& measured = result.devices[rank];
    Json& device = json["devices"][rank];
    device["measured_peak_bytes"] = measured.peak_bytes;
    device["measured_peak_source"] = measured.peak_source;
    device["throttled"] = measured.throttled;
    const std::optional<StepSplit>& split = measured.split;
    device["step_split"] =
        split ? Json{{"compute", split->compute}, {"link", split->link}, {"input", split->input}} : Json();
  }
  if (result.profile) json["profile"] = profile_json(*result.profile);
  json["out"] = result.folder;
  json["classes"] = result.overview.classes;
  return dump(json);
}

std::string plan_json(const PlanResult& result) {
  Json json = overview_json(result.overview, result.estimate ? "estimated" : "planned");
  json["fits"] = result.fits;
  if (!result.fits) json["shortage"] = result.shortage;
  if (result.estimate) add_estimate(json, *result.estimate);
  for (const LayerSummary& layer : result.layers) {
    json["layers"].push_back({{"name", layer.name},
                              {"stage", layer.stage},
                              {"output", layer.output},
                              {"parameters", layer.parameters},
                              {"saved_bytes", layer.saved_bytes},
                              {"flops_per_image", layer.flops_per_image}});
  }
  if (!result.programs.empty()) json["programs"] = result.programs;
  return dump(json);
}

std::string ceilings_json(const std::vector<Ceiling>& ceilings) {
  Json json = ceiling_json(ceilings[0]);
  for (const Ceiling& ceiling : ceilings) {
    if (ceiling.flags.empty()) continue;
    json["comparison"].push_back(ceiling_json(ceiling));
    json["comparison"].back()["flags"] = ceiling.flags;
  }
  return dump(json);
}

std::string error_json(const Error& error) {
  return dump({{"schema", json_schema},
               {"basis", error.kind() == Failure::memory ? "planned" : "measured"},
               {"error", {{"kind", name_of(error.kind())}, {"message", error.what()}}}});
}

}  // namespace dpdemo
