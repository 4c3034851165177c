// Plans ResNet-18 for one card and for two, and fails unless the second card is estimated to help.
#include "backends/cuda/needs.h"
#include "core/error.h"
#include "estimate/card_system.h"
#include "estimate/replay.h"
#include "graph/gradient.h"
#include "models/models.h"
#include "parallel/planner.h"

namespace dpdemo {
namespace {

Graph network(const Workload& workload) {
  Graph graph{.workload = workload};
  graph.pixels = graph.add_tensor({DType::u8, {workload.images, 224, 224, 3}});
  graph.labels = graph.add_tensor({DType::i32, {workload.images}});
  graph.keys = graph.add_tensor({DType::u64, {workload.images}});
  graph.loss_scale = graph.add_tensor({DType::f32, {1}});
  const Tensor images =
      apply(graph, op::DecodeImages{}, {graph.pixels}, {DType::f32, graph.tensors[graph.pixels].shape});
  graph.result = cross_entropy(resnet18(Scope(), images, 10), {&graph, graph.labels}).id;
  differentiate(graph);
  return graph;
}

double images_per_second(int cards) {
  const Plan plan = outline_plan({.network = network,
                                  .layout = {.replicas = cards, .batch = 256},
                                  .backend = cuda_needs(Precision::fp32)});
  return estimate(plan, card_system(std::vector(cards, find_card("rtx3090")), Precision::fp32, {}))
      .images_per_second;
}

}  // namespace
}  // namespace dpdemo

int main() try {
  const double speedup = dpdemo::images_per_second(2) / dpdemo::images_per_second(1);
  fmt::print("two cards are {:.2f} times one (estimated)\n", speedup);
  return speedup > 1 && speedup < 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
