// The GANs' gradients against finite differences, and against what scripts/stylegan2_reference.py recorded
// from PyTorch's autograd in fp64.
#include <gmock/gmock.h>

#include <cstring>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/needs.h"
#include "core/random.h"
#include "links/channels.h"
#include "links/host_link.h"
#include "parallel/planner.h"
#include "runtime/executor.h"
#include "tests/operators/reference.h"
#include "tests/train/recorded.h"
#include "train/gan.h"

namespace dpdemo::test {
namespace {

using check::HostTensor;
using check::HostTensors;

constexpr int64_t batch = 8;

Gan small_gan(const std::string& model, int side, bool ada = false) {
  return {find_model(model), side, 3, {.width = model == "dcgan" ? 1.0 / 16 : 1.0 / 64, .ada = ada}};
}

uint64_t sample_key(int64_t position) {
  return random_bits(random_bits(random_key(0, Draw::samples), position), 0);
}

// In the file's layout.
std::vector<float> starting_values(const Variable& variable) {
  const std::string& name = variable.name;
  std::vector<float> values(TensorType{DType::f32, variable.file_shape}.elements());
  if (name == "discriminator.augmentation") return {0.8F};
  const double spread = (variable.file_shape.size() > 1 ? 1.75 : 0.25) *
                        (name.find(".mapping.fc") != std::string::npos ? 100 : 1);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(spread * (2.0 * random_uniform(key_of(0, name), i) - 1) +
                                   (name.ends_with("affine.bias") ? 1 : 0));
  }
  return values;
}

// Where element `index` of a tensor of this shape is in a file.
size_t file_index(const Shape& shape, size_t index) {
  if (shape.size() != 4) return index;
  const size_t pixels = shape[1] * shape[2];
  const size_t channels = shape[3];
  return (index / channels / pixels * channels + index % channels) * pixels + index / channels % pixels;
}

// ---- Finite differences, in fp64 ----

// Runs the graph's nodes up to the one that writes `last`, or all of them.
void interpret(const Graph& graph, HostTensors& values, TensorId last = no_tensor) {
  for (const Node& node : graph.nodes) {
    HostTensors in;
    HostTensors out;
    for (TensorId id : node.in) in.push_back(id == no_tensor ? HostTensor{} : values[id]);
    for (TensorId id : node.out) {
      out.push_back(id == no_tensor
                        ? HostTensor{}
                        : HostTensor{graph.tensors[id], std::vector<double>(graph.tensors[id].elements())});
    }
    out = check::reference(node.op, in, std::move(out));
    for (size_t i = 0; i < out.size(); ++i) {
      if (node.out[i] != no_tensor) values[node.out[i]] = std::move(out[i]);
    }
    if (last != no_tensor && node.out[0] == last) return;
  }
}

HostTensors inputs_of(const Graph& graph) {
  HostTensors values(graph.tensors.size());
  const auto fill = [&](TensorId id, const auto& value_at) {
    values[id] = {graph.tensors[id], std::vector<double>(graph.tensors[id].elements())};
    for (size_t i = 0; i < values[id].values.size(); ++i)
      values[id].values[i] = static_cast<double>(value_at(i));
  };
  fill(graph.pixels, [](size_t i) { return random_bits(1, i) >> 56; });
  fill(graph.keys, [](size_t i) { return sample_key(i) >> 12; });  // as many bits as a double holds
  fill(graph.loss_scale, [](size_t /*i*/) { return 1; });
  for (const Variable& variable : graph.variables) {
    const std::vector<float> start = starting_values(variable);
    fill(variable.value, [&](size_t i) { return start[i % start.size()]; });
  }
  return values;
}

// Moves each parameter in a random direction. The step is tiny, since a penalty jumps where a ReLU flips.
void expect_gradients_match_differences(const Gan& gan, int phase) {
  const Graph graph = gan({4, 4, true, phase});
  const HostTensors start = inputs_of(graph);
  HostTensors all = start;
  interpret(graph, all);

  int moved = 0;
  for (const Variable& variable : graph.variables) {
    if (!variable.is_parameter() || variable.learner != gan.phases()[phase].learner) continue;
    constexpr double step = 1e-8;
    const auto direction = [&](size_t i) { return 2.0 * random_uniform(key_of(1, variable.name), i) - 1; };
    const auto loss_at = [&](double distance) {
      HostTensors values = start;
      for (size_t i = 0; i < values[variable.value].values.size(); ++i)
        values[variable.value][i] += distance * direction(i);
      interpret(graph, values, graph.result);
      return values[graph.result][0];
    };
    double slope = 0;
    for (size_t i = 0; variable.change != no_tensor && i < all[variable.change].values.size(); ++i) {
      slope += all[variable.change][i] * direction(i);
    }
    const double noise = 3e-7 * all[graph.result][0];
    EXPECT_NEAR(slope, (loss_at(step) - loss_at(-step)) / (2 * step), 1e-5 * std::abs(slope) + noise)
        << gan.phases()[phase].name << ": " << variable.name;
    moved += std::abs(slope) > 100 * noise ? 1 : 0;
  }
  EXPECT_GE(moved, 3) << "so the comparison says little";
}

TEST(GanGradients, StyleGan2WithAugmentationMatchesFiniteDifferences) {
  for (int phase = 0; phase < 5; ++phase)
    expect_gradients_match_differences(small_gan("stylegan2-f", 8, true), phase);
}

TEST(GanGradients, DcganMatchesFiniteDifferences) {
  for (int phase = 0; phase < 3; ++phase) expect_gradients_match_differences(small_gan("dcgan", 16), phase);
}

// An image that switches to its second latent at any depth has done so by the last style.
TEST(StyleMixing, MixesTheShareOfImagesThatIsAskedFor) {
  constexpr int64_t images = 1000;
  for (const double share : {0.0, 0.3, 0.9, 1.0}) {
    Gan gan = small_gan("stylegan2-f", 8);
    gan.options.style_mixing = share;
    const Graph graph = gan({images, images, true, 0});
    TensorId switched = no_tensor;
    for (const Node& node : graph.nodes) {
      const auto* map = std::get_if<op::Map>(&node.op);
      if (map != nullptr && map->function == op::Function::step) switched = node.out[0];
    }
    ASSERT_NE(switched, no_tensor);
    HostTensors values = inputs_of(graph);
    interpret(graph, values, switched);
    const auto mixed = static_cast<double>(std::ranges::count(values[switched].values, 1.0));
    EXPECT_NEAR(mixed, share * images, 3 * std::sqrt(share * (1 - share) * images));
  }
}

// ---- PyTorch ----

// Each tensor's error, as a share of its length in the record.
void expect_as_recorded(const std::string& part, const std::function<Digest(const std::string&)>& digest_of,
                        double tolerance) {
  const auto record =
      nlohmann::json::parse(read_file(source_path("tests/train/stylegan2_record.json"))).at(part);
  ASSERT_GT(record.size(), 20);
  double worst = 0;
  for (const auto& entry : record.items()) {
    const Digest got = digest_of(entry.key());
    const double length = entry.value()[0];
    const double error = std::hypot(got.length - length, got.projection - entry.value()[1].get<double>());
    EXPECT_LE(error, tolerance * length) << part << ": " << entry.key();
    if (length > 0) worst = std::max(worst, error / length);
  }
  testing::Test::RecordProperty("worst error of " + part, fmt::format("{:.1e}", worst));
}

// Plans just these phases, runs them on a CPU device, and reads the sums.
Weights planned_gradients(const std::vector<int>& phases) {
  const Gan gan = small_gan("stylegan2-f", 32);
  PlanRequest request{.layout = {.batch = batch}, .learners = {{}, {}}, .phases = {}, .backend = cpu_needs()};
  request.network = [&](Workload workload) {
    workload.phase = phases[workload.phase];
    return gan(workload);
  };
  for (int phase : phases) request.phases.push_back(gan.phases()[phase]);
  const Plan plan = make_plan(request);
  const State& state = plan.devices[0].state;
  const int learner = request.phases[0].learner;

  Channels channels(1);
  HostLink host(channels, 0);
  const std::unique_ptr<Device> device = open_cpu_device({});
  Executor executor(*device, plan.devices[0]);
  executor.connect(host, plan.groups);
  const StepState step_state;
  executor.write(state.learners[learner].step_state, std::as_bytes(std::span(&step_state, 1)));
  for (const auto& [index, placement] : state.placements) {
    const std::vector<float> start = starting_values(placement.variable);
    std::vector<float> values(start.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = start[file_index(placement.value.shape, i)];
    executor.write(placement.value, std::as_bytes(std::span(values)));
  }

  const auto fill = [&](Port port, std::span<std::byte> bytes) {
    std::ranges::fill(bytes, std::byte{0});  // also the learning rate
    if (port != Port::samples) return;
    for (int64_t i = 0; i < batch; ++i) reinterpret_cast<uint64_t*>(bytes.data())[i] = sample_key(i);
    const std::span pixels = bytes.subspan(state.inbox.pixels_offset);
    for (size_t i = 0; i < pixels.size(); ++i)
      pixels[i] = static_cast<std::byte>(random_bits(key_of(0, "images"), i) >> 56);
  };
  executor.run(plan.devices[0].prime, fill);
  for (const Repeat& repeat : plan.devices[0].step) executor.run(repeat.program, fill);
  executor.drain();

  const auto read = [&](const View& view) {
    std::vector<float> values(view.elements());
    executor.read(view, std::as_writable_bytes(std::span(values)));
    std::vector<float> as_in_files(values.size());
    for (size_t i = 0; i < values.size(); ++i) as_in_files[file_index(view.shape, i)] = values[i];
    return as_in_files;
  };
  Weights sums{{"loss", read(state.learners[learner].loss)}};
  for (const auto& [index, placement] : state.placements) sums[placement.variable.name] = read(placement.sum);
  return sums;
}

// fp32 is within 1e-5, unless its rounding flips one of a million leaky ReLUs, as it may on another
// processor.
TEST(GanGradients, AllFourLossesMatchPyTorch) {
  const std::map<std::string, std::vector<int>> losses{
      {"generator", {0}}, {"path_length", {1}}, {"discriminator", {2, 3}}, {"r1", {4}}};
  for (const auto& loss : losses) {
    const Weights sums = planned_gradients(loss.second);
    expect_as_recorded(
        loss.first, [&](const std::string& name) { return digest(0, name, sums.at(name)); }, 1e-2);
  }
}

// Five steps with both penalties, lazy Adam, the running means and the averaged generator.
void expect_training_as_recorded(const std::string& flags, const std::string& environment) {
  const Scratch scratch;
  write_hashed_images(scratch, {5 * batch, 32, 32, 3}, key_of(0, "images"));
  std::vector<StoredTensor> tensors;
  Weights start;
  for (const Variable& variable : small_gan("stylegan2-f", 32)({}).variables) {
    for (const std::string prefix : {"", "average."}) {
      if (!prefix.empty() && !variable.averaged) continue;
      tensors.push_back({prefix + variable.name, variable.file_shape});
      start[prefix + variable.name] = starting_values(variable);
    }
  }
  write_start(scratch, tensors, start);
  const Trained run = train(
      scratch,
      "--model stylegan2-f --width 0.015625 --data images --init start.safetensors --no-shuffle --batch 8 "
      "--steps 5 --average-images 16 --precision fp32 --sample-every 0 " +
          flags,
      environment);
  expect_as_recorded(
      "training",
      [&](const std::string& name) { return digest(0, name, run.weights.at(name), start.at(name)); }, 2e-2);
}

TEST(GanTraining, MatchesPyTorchOnTheCpu) { expect_training_as_recorded("--backend cpu --cores 1", ""); }

TEST(SlowGanTraining, MatchesPyTorchOnEmulatedCuda) {
  if (emulated_cuda().empty()) GTEST_SKIP() << "built without the CUDA Toolkit";
  expect_training_as_recorded("--backend cuda --workspace 8MiB --deterministic", emulated_cuda());
}

}  // namespace
}  // namespace dpdemo::test
