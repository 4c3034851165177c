#include "data/notes.h"

#include <fmt/core.h>

#include "core/units.h"

namespace dpdemo {

std::string counted(int64_t count, const std::string& noun) {
  return format_count(count) + ' ' + noun + (count == 1 ? "" : "s");
}

std::optional<std::string> slow_input_advice(const Dataset& data, double input_share, bool on_gpus) {
  // The share also counts the host's time between launches, which is all of it where reading is a copy.
  constexpr double least_share = 0.2;
  if (!(input_share >= least_share) || data.train->reads_quickly()) return std::nullopt;
  const ImageShape& shape = data.shape;
  const std::string lighten = data.preprocessing.kind == Preprocessing::Kind::audio
                                  ? "Save the recordings as WAV at a lower rate"
                                  : fmt::format("Save the images at about {}x{}", shape.height, shape.width);
  return fmt::format(
      "Input holds this run back: a device waits for its samples for {:.0f}% of each step (measured).\n"
      "{}, keep them on a local SSD, or {}.",
      100 * input_share, lighten, on_gpus ? "use a machine with more cores for each GPU" : "raise --cores");
}

}  // namespace dpdemo
