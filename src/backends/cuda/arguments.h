#pragma once

#include "kernels/kernels.h"
#include "runtime/backend.h"

// From an operator's operands and settings to a kernel's arguments.
namespace dpdemo::cuda::arguments {

inline kernels::Data data(const Array& array) { return {array.data}; }
inline float* floats(const Array& array) { return array.as<float>(); }
inline uint8_t* bytes(const Array& array) { return array.as<uint8_t>(); }
inline StepState* state(const Array& array) { return array.as<StepState>(); }
inline int size(const Array& array, int axis) { return static_cast<int>(array.shape.at(axis)); }

inline kernels::Matrix matrix(const Array& array) {
  return {array.dtype, array.rows(), static_cast<int>(array.channels())};
}

inline kernels::Pooling pooling(const Array& x, const Array& y) {
  return {x.dtype, x.shape.at(0), size(x, 3), size(x, 1), size(x, 2), size(y, 1), size(y, 2)};
}

inline kernels::Broadcast broadcast(const Array& array) {
  if (!array) return {};
  return {data(array), array.dtype, kernels::sizes_of(array)};
}

inline kernels::Parameters parameters(const Array& gradients, const Array& weights, const Array& working) {
  return {weights.elements(), floats(gradients), floats(weights), data(working),
          working ? working.dtype : DType::f32};
}

inline kernels::Window window(const op::Slide& slide, op::Pair size) {
  return {{size.h, slide.stride.h, slide.padding.h}, {size.w, slide.stride.w, slide.padding.w}};
}

}  // namespace dpdemo::cuda::arguments
