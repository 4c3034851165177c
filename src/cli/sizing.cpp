#include "cli/sizing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "plan/search.h"

namespace dpdemo {
namespace {

bool has_own_schedule(const Setup& setup) {
  return setup.request.layout.schedule.kind == Schedule::Kind::custom;
}

bool fits_with(const Setup& setup, const Changes& changes) {
  try {
    return rough_fullness(setup.with(changes).request) <= 1;
  } catch (const Error& error) {
    if (error.kind() != Failure::input) throw;
    return false;  // these flags do not go with the user's
  }
}

// Ways to need less memory with the same batch.
std::vector<Changes> savings(const Setup& setup) {
  const Layout& layout = setup.request.layout;
  std::vector<Changes> all;
  if (activation_type(setup.hardware.precision) == DType::f32) {
    all.push_back({{"precision", std::string(name_of(setup.hardware.narrow_precisions[0]))}});
  }
  if (!layout.recompute) all.push_back({{"recompute", "true"}});
  if (layout.stages > 1 && layout.schedule.kind == Schedule::Kind::gpipe)
    all.push_back({{"schedule", "1f1b"}});
  if (layout.replicas > 1 && !layout.sharded) all.push_back({{"mode", "sharded"}});
  if (layout.replicas > 1 && !setup.options.has("stages")) all.push_back({{"mode", "model"}});
  return all;
}

// More devices like these.
std::vector<Changes> more_devices(const Setup& setup) {
  std::vector<Changes> all;
  for (int devices = 2 * setup.request.layout.devices(); devices <= 16; devices *= 2) {
    all.push_back({{"gpus", std::to_string(devices)}, {"mode", "model"}});
  }
  return all;
}

std::vector<Changes> remedies(const Setup& setup) {
  std::vector<Changes> found;
  if (const int64_t size = fitting_micro_batch(setup); size > 0)
    found.push_back({{"micro-batch", std::to_string(size)}});
  Changes together;
  for (const Changes& changes : savings(setup)) {
    if (fits_with(setup, changes)) found.push_back(changes);
    if (changes[0].first != "mode") together.push_back(changes[0]);
  }
  if (!found.empty()) return found;

  // No one flag is enough.
  std::vector<Changes> last_resorts{together};
  if (setup.request.layout.replicas > 1) last_resorts.push_back({{"mode", "model"}});
  for (const Changes& changes : more_devices(setup)) last_resorts.push_back(changes);
  for (Changes changes : last_resorts) {
    if (fits_with(setup, changes)) return {changes};
    changes.emplace_back("micro-batch", "1");
    if (fits_with(setup, changes)) return {changes};
  }
  return {};
}

}  // namespace

Sizing::Sizing(const Setup& setup, Of what) : setup_(setup), what_(what) {
  const Layout& layout = setup.request.layout;
  if (what == Of::batch) {
    least_ = layout.replicas;
  } else if (has_own_schedule(setup)) {
    multiple_ = layout.replicas * int64_t{layout.schedule.micro_batches()};
  } else if (layout.stages == 1) {
    multiple_ = layout.replicas * 3;  // a first micro-batch, a further one and a last
  } else {
    // A pipeline's memory depends on the number of micro-batches, so that stays, if it fills the pipeline.
    const int64_t own = divide_batch(layout)[0].micro_batches();
    multiple_ = layout.replicas * std::clamp<int64_t>(own, layout.stages, 64 * layout.stages);
  }
}

Changes Sizing::changes(int64_t size) const {
  if (what_ == Of::batch) return {{"batch", std::to_string(size)}};
  return {{"batch", std::to_string(size * multiple_)}, {"micro-batch", std::to_string(size)}};
}

PlanRequest Sizing::request(int64_t size) const {
  PlanRequest request = setup_.request;
  request.layout.batch = size * multiple_;
  if (what_ == Of::micro_batch) request.layout.micro_batch = size;
  return request;
}

bool Sizing::fits(int64_t size) const { return rough_fullness(request(size)) <= 1; }

int64_t Sizing::largest() const {
  return largest_fitting(least_, most(), [&](int64_t size) { return rough_fullness(request(size)); });
}

int64_t fitting_micro_batch(const Setup& setup) {
  if (has_own_schedule(setup)) return 0;
  PlanRequest request = setup.request;
  int64_t images = 0;
  for (const Shard& shard : divide_batch(request.layout)) images = std::max(images, shard.images());
  const auto fits_in = [&](int64_t parts) {
    request.layout.micro_batch = divide_up(images, parts);
    return rough_fullness(request) <= 1;
  };
  // Few parts are quick to plan, so their number doubles until they fit, and then the gap is halved.
  int64_t too_few = 0;
  int64_t enough = 1;
  for (; !fits_in(enough); enough *= 2) {
    if (enough >= images) return 0;
    too_few = enough;
  }
  while (enough - too_few > 1) {
    const int64_t middle = (too_few + enough) / 2;
    (fits_in(middle) ? enough : too_few) = middle;
  }
  return divide_up(images, enough);
}

std::optional<Setup> accumulating(Setup setup) {
  if (rough_fullness(setup.request) <= 1) return setup;
  setup.request.layout.micro_batch = fitting_micro_batch(setup);
  if (setup.request.layout.micro_batch == 0) return std::nullopt;
  return setup;
}

std::optional<Setup> alone(const Setup& setup, int rank, int64_t batch) {
  Setup solo = setup;
  solo.hardware.devices = {setup.hardware.devices[rank]};
  PlanRequest& request = solo.request;
  request.layout = {
      .batch = batch, .micro_batch = setup.request.layout.micro_batch, .recompute = request.layout.recompute};
  request.capacities = {request.capacities[rank]};
  request.speeds.clear();
  request.evaluates = false;
  return accumulating(std::move(solo));
}

std::string explain_shortage(const Setup& setup, const Plan& plan) {
  const Layout& layout = setup.request.layout;
  const int rank = fullest_device(plan, setup.request.capacities);
  const DevicePlan& device = plan.devices[rank];
  const DeviceChoice& choice = setup.hardware.devices[rank];

  std::vector<NamedBytes> kinds = named_bytes(device);
  std::ranges::stable_sort(kinds, std::greater{}, &NamedBytes::bytes);
  std::vector<std::string> parts;
  for (const NamedBytes& kind : kinds) {
    if (kind.bytes > 0) parts.push_back(fmt::format("{} {}", kind.name, format_bytes(kind.bytes)));
  }
  std::string text = fmt::format("out of memory on device {} (capacity {}: {})\n  needs {} (planned): {}",
                                 rank, format_bytes(choice.capacity_bytes), choice.capacity_source,
                                 format_bytes(device.planned_bytes()), fmt::join(parts, ", "));

  if (!has_own_schedule(setup)) {
    const int64_t largest = largest_fitting(layout.replicas, layout.batch,
                                            [&, sizing = Sizing(setup, Sizing::Of::batch)](int64_t batch) {
                                              return rough_fullness(sizing.request(batch));
                                            });
    text += largest > 0 ? fmt::format("\n  largest batch that fits: {}", largest) : "\n  no batch fits";
    if (layout.stages == 1 && !layout.sharded && (largest == 0 || layout.replicas > 1)) {
      const auto bytes = [&](Use use) { return device.bytes[static_cast<size_t>(use)]; };
      text += fmt::format(
          "\n  in data mode every device holds a full copy of the weights, gradients and optimizer state "
          "({}), so "
          "memory does not add up across devices",
          format_bytes(bytes(Use::weights) + bytes(Use::gradients) + bytes(Use::optimizer)));
    }
  }

  std::vector<std::string> ways;
  for (const Changes& changes : remedies(setup)) ways.push_back(flags_text(changes));
  if (ways.empty())
    return text + "\n  no flag makes it fit: use a smaller --model or --resolution, or more memory";
  return text + fmt::format("\n  to keep --batch {}, add: {}", layout.batch, fmt::join(ways, ", or "));
}

Plan plan_within_memory(const Setup& setup) {
  Plan plan = make_plan(setup.request);
  if (fullness(plan, setup.request.capacities) > 1)
    throw Error(Failure::memory, explain_shortage(setup, plan));
  return plan;
}

}  // namespace dpdemo
