#pragma once

#include "models/models.h"
#include "models/pt2/archive.h"

namespace dpdemo {

// Whether the name ends in .pt2, in any case.
bool is_exported_network(const std::filesystem::path& path);

// A network that PyTorch has exported, with its weights, as docs/pytorch.md describes. All that it cannot run
// is refused here, with Failure::input.
Model import_network(pt2::Exported exported);

}  // namespace dpdemo
