#include "train/classifier.h"

#include "graph/freeze.h"
#include "graph/fuse.h"
#include "graph/gradient.h"

namespace dpdemo {

Graph Classifier::operator()(const Workload& workload) const {
  Graph graph = with_inputs(workload, shape);
  const Tensor logits =
      model.network(Scope(), input_images(graph, normalization, activation_type(precision)), classes);
  graph.result =
      (workload.training ? cross_entropy(logits, {&graph, graph.labels}) : cast(logits, DType::f32)).id;

  freeze(graph, frozen);
  fuse(graph);
  if (workload.training) differentiate(graph);
  return graph;
}

}  // namespace dpdemo
