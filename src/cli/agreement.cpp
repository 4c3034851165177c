#include "cli/agreement.h"

#include <algorithm>

#include "core/random.h"
#include "core/text.h"
#include "links/cluster.h"

namespace dpdemo {
namespace {

// A line for each thing that must be the same. Paths may differ from machine to machine.
std::string describe(const Setup& setup, const Plan& plan) {
  std::string lines = fmt::format("version {}\n", DPDEMO_VERSION);
  for (const Flag& flag : all_flags()) {
    if (flag.type == Flag::Type::path) continue;
    std::string value = setup.options.text(flag.name, "left out");
    std::ranges::replace(value, '\n', ' ');
    lines += fmt::format("--{} {}\n", flag.name, value);
  }

  const Images& images = *setup.data->train;
  uint64_t labels = 0;
  for (int64_t i = 0; i < images.size(); i += 1 + images.size() / 1000)
    labels = random_bits(labels, images.label(i));
  lines += fmt::format("{} training images in {} classes, whose labels hash to {:016x}\n", images.size(),
                       setup.data->classes.size(), labels);
  lines += fmt::format("{} test images\n", setup.data->test ? setup.data->test->size() : 0);

  lines += fmt::format("{} parameters\n", plan.graph.parameter_count());
  for (const DevicePlan& device : plan.devices) {
    size_t instructions = 0;
    for (const Program* program : device.programs()) instructions += program->instructions.size();
    lines += fmt::format("a plan of {} instructions in {} bytes\n", instructions, device.arena_bytes);
  }
  return lines;
}

}  // namespace

void require_agreement(const Setup& setup, const Plan& plan) {
  Cluster* cluster = Cluster::current();
  if (cluster == nullptr) return;
  const std::vector<std::string> all = cluster->gather(describe(setup, plan));
  const std::vector<std::string> first = split(all[0], '\n');
  for (int rank = 1; rank < cluster->size(); ++rank) {
    const std::vector<std::string> other = split(all[rank], '\n');
    const auto differing = std::ranges::mismatch(first, other);
    if (differing.in1 == first.end() || differing.in2 == other.end()) continue;
    fail(
        Failure::input,
        "the processes disagree: {} has {}, and {} has {}. Give every machine the same dpdemo, flags, config "
        "file and data.",
        cluster->name_of(0), *differing.in1, cluster->name_of(rank), *differing.in2);
  }
}

}  // namespace dpdemo
