#include <algorithm>

#include "cli/ceilings.h"
#include "cli/commands.h"
#include "core/error.h"
#include "report/progress.h"

namespace dpdemo {
namespace {

// The one that was asked for, or all that the devices have.
std::vector<Precision> precisions_of(const Setup& setup) {
  const Hardware& hardware = setup.hardware;
  if (setup.options.has("precision")) return {hardware.precision};
  std::vector<Precision> precisions{Precision::fp32};
  // Cards got tf32 and bf16 together.
  if (hardware.backend == Backend::cuda &&
      std::ranges::count(hardware.narrow_precisions, Precision::bf16) > 0)
    precisions.push_back(Precision::tf32);
  precisions.insert(precisions.end(), hardware.narrow_precisions.begin(), hardware.narrow_precisions.end());
  return precisions;
}

}  // namespace

Answer bench_command(const Options& options, std::FILE* out) {
  const std::string& subject = options.operands.at(0);
  if (subject != "device" && subject != "link")
    fail(Failure::input,
         "bench measures a device or a link, not '{}'. Write `dpdemo bench device` or `dpdemo bench link`.",
         subject);

  Options chosen = options;
  chosen.set("data", "synthetic");  // a setup has data, and this takes no reading
  const bool counted = options.has("gpus") || options.has("devices") || options.list("cores").size() > 1;
  if (subject == "link" && !counted) chosen.set("gpus", "2");
  const Setup setup(chosen, Purpose::run);
  const Hardware& hardware = setup.hardware;
  if (subject == "link" && hardware.devices.size() < 2)
    fail(Failure::input, "a link joins two devices or more, and this is one. Use --gpus 2.");
  for (const std::string& note : hardware.notes) print(out, note + "\n");

  BenchResult result{hardware.backend == Backend::cuda ? "cuda" : "cpu", hardware.emulated, hardware.shared};
  if (subject == "link") {
    result.link = measure_link(setup, Effort::full);
  } else {
    result.devices = measure_devices(setup, precisions_of(setup), Effort::full);
  }
  return {bench_text(result), bench_json(result)};
}

}  // namespace dpdemo
