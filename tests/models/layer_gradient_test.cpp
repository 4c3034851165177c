// Layers are made of several operators, whose gradients meet. So a whole network is differentiated here, run
// by the fp64 reference, and compared with finite differences.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "core/random.h"
#include "graph/fuse.h"
#include "graph/gradient.h"
#include "models/models.h"
#include "tests/operators/reference.h"

namespace dpdemo::check {
namespace {

HostTensor noise(const TensorType& type, uint64_t key, double center, double spread) {
  HostTensor tensor{type, std::vector<double>(type.elements())};
  for (int64_t i = 0; i < type.elements(); ++i)
    tensor[i] = center + spread * (2 * random_uniform(key, i) - 1);
  return tensor;
}

// `values` is indexed by tensor, and brings the inputs and the variables.
HostTensors run_graph(const Graph& graph, HostTensors values, bool backward) {
  for (const Node& node : graph.nodes) {
    if (node.backward && !backward) break;
    HostTensors in;
    HostTensors out;
    for (const TensorId id : node.in) in.push_back(id == no_tensor ? HostTensor{} : values[id]);
    for (const TensorId id : node.out)
      out.push_back(id == no_tensor ? HostTensor{} : noise(graph.tensors[id], 0, 0, 0));
    out = reference(node.op, in, out);
    for (size_t i = 0; i < out.size(); ++i) {
      if (out[i]) values[node.out[i]] = std::move(out[i]);
    }
  }
  return values;
}

// With one image, a parameter that all images share is as large as the tensor that it is added to.
class LayerGradients : public testing::TestWithParam<int64_t> {};

TEST_P(LayerGradients, MatchFiniteDifferences) {
  const int64_t images = GetParam();
  Graph graph{.workload = {.images = images, .batch = images}};
  const Tensor x{&graph, graph.add_tensor({DType::f32, {images, 8, 8, 1}})};
  graph.labels = graph.add_tensor({DType::i32, {images}});
  graph.keys = graph.add_tensor({DType::u64, {images}});
  graph.loss_scale = graph.add_tensor({DType::f32, {1}});
  const Model model = find_model(SOURCE_FOLDER "/tests/models/every_layer.toml");
  graph.result = cross_entropy(model.network({}, x, model.classes), {&graph, graph.labels}).id;
  fuse(graph);
  differentiate(graph);

  HostTensors given(graph.tensors.size());
  given[x.id] = noise(x.type(), 0, 0, 1);
  given[graph.loss_scale] = {graph.tensors[graph.loss_scale], {1}};
  for (const TensorId counted : {graph.labels, graph.keys}) {
    given[counted] = {graph.tensors[counted], {1, 2, 3}};
    given[counted].values.resize(images);
  }
  for (const Variable& v : graph.variables)
    given[v.value] = noise(graph.tensors[v.value], v.value, v.center, std::fmax(v.spread, 0.3));
  const HostTensors values = run_graph(graph, given, /*backward=*/true);

  constexpr double nudge = 1e-6;
  for (const Variable& variable : graph.variables) {
    if (!variable.is_parameter()) continue;
    const HostTensor direction = noise(graph.tensors[variable.value], ~variable.value, 0, 1);
    const auto loss_at = [&](double step) {
      HostTensors moved = given;
      for (int64_t i = 0; i < direction.elements(); ++i) moved[variable.value][i] += step * direction[i];
      return run_graph(graph, moved, /*backward=*/false)[graph.result][0];
    };
    double slope = 0;
    for (int64_t i = 0; i < direction.elements(); ++i) slope += values[variable.change][i] * direction[i];
    EXPECT_NEAR(slope, (loss_at(nudge) - loss_at(-nudge)) / (2 * nudge), 2e-9) << variable.name;
    // Stochastic depth may well drop a single image's branch.
    if (images > 1) {
      EXPECT_GT(std::abs(slope), 1e-6) << variable.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Images, LayerGradients, testing::Values(1, 3));

TEST(StochasticDepth, DropsWholeSamplesInTrainingAndKeepsTheMean) {
  constexpr int64_t images = 2000;
  Graph graph{.workload = {.images = images, .batch = images}};
  const Tensor x{&graph, graph.add_tensor({DType::f32, {images, 2, 3}})};
  graph.keys = graph.add_tensor({DType::u64, {images}});
  const Tensor y = stochastic_depth(stochastic_depth(x, 0.5F), 0.75F);

  HostTensors given(graph.tensors.size());
  given[x.id] = noise(x.type(), 0, 1, 0);
  given[graph.keys] = {graph.tensors[graph.keys], std::vector<double>(images)};
  std::iota(given[graph.keys].values.begin(), given[graph.keys].values.end(), 0);
  const HostTensor result = run_graph(graph, given, /*backward=*/false)[y.id];
  for (int64_t i = 0; i < result.elements(); ++i) ASSERT_EQ(result[i], result[i / 6 * 6] == 0 ? 0 : 8) << i;
  // If the two layers drew the same numbers, it would be 2.
  EXPECT_NEAR(std::reduce(result.values.begin(), result.values.end()) / result.elements(), 1, 0.15);

  graph.workload.training = false;
  EXPECT_EQ(stochastic_depth(x, 0.5F).id, x.id);
}

}  // namespace
}  // namespace dpdemo::check
