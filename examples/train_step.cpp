// dpdemo as a library: write a network, plan its training step for two devices, and run that plan.
#include <fmt/core.h>

#include "backends/cpu/needs.h"
#include "core/error.h"
#include "graph/layers.h"
#include "train/job.h"
#include "train/recipe.h"

using namespace dpdemo;

namespace {

// From images [N,H,W,C] to logits [N,classes]. The gradients are derived from this.
Tensor network(const Scope& net, Tensor x, int classes) {
  x = max_pool(relu(batch_norm(net["bn1"], conv(net["conv1"], x, {.out = 8}))));
  x = max_pool(relu(batch_norm(net["bn2"], conv(net["conv2"], x, {.out = 16}))));
  return linear(net["fc"], x, {.out = classes});
}

// Trains from the seed's first weights, and gives the loss of the last step.
float loss_after(int64_t steps, Job job) {
  job.steps = steps;
  const JobResult result = run_job(job);  // forks a process for each device
  return result.ranks[result.lead].loss;
}

int run() {
  const Dataset data = open_dataset({.source = "shapes"});
  const std::shared_ptr<const Recipe> recipe = make_recipe({.name = "example", .network = network});

  // Data parallelism: each of two replicas has all the weights, and takes half of the batch.
  constexpr int64_t batch = 32;
  PlanRequest request = recipe->request(data, Precision::fp32, op::Sgd{.momentum = 0.9F}, batch);
  request.layout = {.replicas = 2, .batch = batch};
  request.backend = cpu_needs();
  request.evaluates = false;

  // A plan is plain data, so the memory and every instruction are known before anything runs.
  const Plan plan = make_plan(request);
  const DevicePlan& first = plan.devices[0];
  fmt::print("Each device needs {} bytes (planned). The step of device 0:\n{}\n", first.planned_bytes(),
             to_string(first.step[0].program));

  Job job{.data = data, .plan = plan};
  job.recipe = recipe;
  job.devices.resize(2);  // CPU devices, unless their options say otherwise
  job.rate = 0.02;
  const float before = loss_after(1, job);
  const float after = loss_after(150, job);
  fmt::print("The loss went from {:.3f} to {:.3f} (measured).\n", before, after);
  return after < before / 2 ? 0 : 1;
}

}  // namespace

int main() {
  try {
    return run();
  } catch (const Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return static_cast<int>(error.kind());
  }
}
