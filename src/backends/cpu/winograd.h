#pragma once

#include <optional>
#include <span>

#include "backends/cpu/convolution.h"
#include "backends/cpu/streams.h"

namespace dpdemo::cpu {

// Whether the shapes suit the method.
bool suits_winograd(const Convolution& conv);

// A 3x3 convolution with a quarter of the multiplications, or a larger one of stride 2 with two fifths or
// fewer. Returns nothing when the shapes do not suit the method or the workspace is too small for it. The
// choice never depends on timing, so runs repeat exactly.
std::optional<Work> prepare_winograd(const Convolution& conv, std::span<std::byte> workspace);

}  // namespace dpdemo::cpu
