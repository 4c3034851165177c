#pragma once

#include <array>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "backends/cuda/descriptor.h"
#include "core/tensor_type.h"
#include "graph/ops.h"

// From a convolution's shapes to cuDNN execution plans. Nothing here runs on a card, or needs one.
namespace dpdemo::cuda {

using op::ConvPass;

// All three passes are told in the forward pass's terms: each computes one of x, w and y from the other two.
struct ConvProblem {
  ConvPass pass = ConvPass::forward;
  DType type = DType::f32;
  Shape x;  // [N,H,W,C]
  Shape w;  // [K,R,S,C/G]
  Shape y;  // [N,P,Q,K]
  op::Slide slide;
  int64_t alignment = 32;  // of all three, in bytes; below 16, most engines drop out
};

// What a plan calls x, w and y when it is given their addresses.
inline constexpr std::array<int64_t, 3> conv_tensor_ids{'x', 'w', 'y'};

struct EngineRules {
  int64_t workspace_bytes = 0;
  bool allow_tf32 = false;
  bool deterministic = false;
};

std::string to_string(const ConvProblem& problem);
std::string to_string(const EngineRules& rules);

// The card to plan for: the one that a handle belongs to, or a CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR.
using PlanTarget = std::variant<cudnnHandle_t, Descriptor>;

struct ConvPlan {
  Descriptor plan;
  std::string
      engine;  // tells it from the problem's other plans, for as long as the card and cuDNN stay the same
  int64_t workspace_bytes = 0;
  std::vector<cudnnBackendNumericalNote_t> notes;
};

// In true fp32, the good engines for a forward pass or an input gradient copy x and y into the workspace, and
// the filter at up to so many times its size.
inline constexpr int64_t fp32_filter_copies = 4;

// cuDNN's ranking is a guess. It sometimes puts several engines with no tensor cores first.
inline constexpr size_t engines_to_time = 12;

// Up to `most` plans that obey the rules, in the order that cuDNN expects to be fastest first. Throws if
// there is none: Failure::memory if a larger workspace would help. With `only`, it plans just the engine of
// that name, and returns nothing if that fails.
std::vector<ConvPlan> plan_convolution(const PlanTarget& target, const ConvProblem& problem,
                                       const EngineRules& rules, size_t most, std::string_view only = {});

}  // namespace dpdemo::cuda
