// The optimizer. One launch unscales the gradients, updates all weights and writes their 16-bit copy.
// The rate and the loss scale come from device memory: a CUDA graph would freeze them if they were arguments.
#include "kernels/launch.cuh"

namespace dpdemo::kernels {

__global__ void check_finite_kernel(int64_t count, const float* values, StepState* state) {
  with_own_pack(count, [&](int64_t at, auto width) {
    const Floats pack = load_floats(values + at, width);
    bool finite = true;
    for (int i = 0; i < pack_size; ++i) finite &= std::isfinite(pack[i]);
    if (!finite) state->overflow = 1;  // threads may race here, but they all write the same
  });
}

cudaError_t check_finite(const Queue& queue, int64_t count, const float* values, StepState* state) {
  return launch(check_finite_kernel, queue, one_pack_each(count), count, values, state);
}

// All buffers: [count]
template <class T>
__global__ void sgd_kernel(int64_t count, const float* gradients, float* weights, float* velocity, T* working,
                           const StepState* state, SgdRule rule) {
  if (state->overflow != 0) return;
  const SgdStep step(rule, *state);
  with_own_pack(count, [&](int64_t at, auto width) {
    const Floats g = load_floats(gradients + at, width);
    Floats w = load_floats(weights + at, width);
    Floats v = velocity != nullptr ? load_floats(velocity + at, width) : Floats{};
    for (int i = 0; i < pack_size; ++i) step.apply(g[i], w[i], v[i]);
    store(weights + at, w, width);
    if (velocity != nullptr) store(velocity + at, v, width);
    if (working != nullptr) store(working + at, w, width);
  });
}

cudaError_t sgd(const Queue& queue, const Parameters& p, float* velocity, const StepState* state,
                SgdRule rule) {
  return with_type(p.working_type, [&]<class T>() {
    return launch(sgd_kernel<T>, queue, one_pack_each(p.count), p.count, p.gradients, p.weights, velocity,
                  p.working, state, rule);
  });
}

// All buffers: [count]
template <class T>
__global__ void adam_kernel(int64_t count, const float* gradients, float* weights, float* first_moment,
                            float* second_moment, T* working, const StepState* state, AdamRule rule) {
  if (state->overflow != 0) return;
  const AdamStep step(rule, *state);
  with_own_pack(count, [&](int64_t at, auto width) {
    const Floats g = load_floats(gradients + at, width);
    Floats w = load_floats(weights + at, width);
    Floats m = load_floats(first_moment + at, width);
    Floats v = load_floats(second_moment + at, width);
#pragma unroll
    for (int i = 0; i < pack_size; ++i) step.apply(g[i], w[i], m[i], v[i]);
    store(weights + at, w, width);
    store(first_moment + at, m, width);
    store(second_moment + at, v, width);
    if (working != nullptr) store(working + at, w, width);
  });
}

cudaError_t adam(const Queue& queue, const Parameters& p, float* first_moment, float* second_moment,
                 const StepState* state, AdamRule rule) {
  return with_type(p.working_type, [&]<class T>() {
    return launch(adam_kernel<T>, queue, one_pack_each(p.count), p.count, p.gradients, p.weights,
                  first_moment, second_moment, p.working, state, rule);
  });
}

template <class T>
__global__ void move_average_kernel(int64_t count, const T* target, float* average, const StepState* state,
                                    float momentum) {
  if (state->overflow != 0) return;
  with_own_pack(count, [&](int64_t at, auto width) {
    const Floats goal = load_floats(target + at, width);
    Floats values = load_floats(average + at, width);
    for (int i = 0; i < pack_size; ++i) values[i] = moved_average(values[i], goal[i], momentum);
    store(average + at, values, width);
  });
}

cudaError_t move_average(const Queue& queue, DType type, int64_t count, Data target, float* average,
                         const StepState* state, float momentum) {
  return with_type(type, [&]<class T>() {
    return launch(move_average_kernel<T>, queue, one_pack_each(count), count, target, average, state,
                  momentum);
  });
}

__global__ void finish_step_kernel(StepState* state, bool dynamic_scale, int growth_interval) {
  finish_step(*state, dynamic_scale, growth_interval);
}

cudaError_t finish_step(const Queue& queue, StepState* state, bool dynamic_scale, int growth_interval) {
  return launch(finish_step_kernel, queue, Grid{dim3(1), dim3(1)}, state, dynamic_scale, growth_interval);
}

}  // namespace dpdemo::kernels
