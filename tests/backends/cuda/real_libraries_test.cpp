// NVIDIA's own libraries, not the emulation. cuDNN plans for a card from a description of it.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <fstream>
#include <set>

#include "backends/cuda/conv_plan.h"
#include "core/error.h"
#include "core/units.h"
#include "models/gans.h"
#include "models/models.h"
#include "runtime/backend.h"

namespace dpdemo::cuda {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

constexpr int64_t workspace = 256 * MiB;
constexpr std::array passes{ConvPass::forward, ConvPass::input_grad, ConvPass::weight_grad};

Descriptor describe_card(const std::string& name) {
  std::string json;
  std::getline(std::ifstream(CARD_FILES "/" + name + ".json"), json);
  return Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
      .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(json), json.data())
      .finalize();
}

// A model's forward pass at its own resolution and its default batch, or StyleGAN2's published micro-batch.
Graph forward_pass(const Model& model, DType type) {
  const int64_t images = model.family == Model::Family::stylegan2 ? 4 : model.default_batch;
  Graph graph{{images, images}};
  graph.keys = graph.add_tensor({DType::u64, {images}});
  const auto input = [&](Shape shape) { return Tensor{&graph, graph.add_tensor({type, std::move(shape)})}; };
  const GanSize size{model.resolution, model.channels, 1, model.channel_base};
  switch (model.family) {
    case Model::Family::classifier:
      model.network({}, input({images, model.resolution, model.resolution, model.channels}), model.classes);
      break;
    case Model::Family::dcgan:
      dcgan_discriminator({}, dcgan_generator({}, input({images, dcgan_latent_size}), size), size);
      break;
    case Model::Family::stylegan2: {
      const std::vector styles(stylegan2_style_count(size), input({images, stylegan2_latent_size(size)}));
      stylegan2_discriminator({}, stylegan2_synthesis({}, styles, size), size);
    }
  }
  return graph;
}

// Each distinct convolution, in all three passes.
std::vector<ConvProblem> convolutions_of(const Model& model, DType type) {
  const Graph graph = forward_pass(model, type);
  std::vector<ConvProblem> problems;
  std::set<std::string> seen;
  const auto add = [&](const op::Slide& slide, TensorId x, TensorId w, TensorId y) {
    for (const ConvPass pass : passes) {
      const ConvProblem problem{
          pass, type, graph.tensors[x].shape, graph.tensors[w].shape, graph.tensors[y].shape, slide};
      if (seen.insert(to_string(problem)).second) problems.push_back(problem);
    }
  };
  for (const Node& node : graph.nodes) {
    if (const auto* conv = std::get_if<op::Conv>(&node.op)) add(*conv, node.in[0], node.in[1], node.out[0]);
    if (const auto* conv = std::get_if<op::ConvInputGrad>(&node.op))
      add(*conv, node.out[0], node.in[1], node.in[0]);
  }
  return problems;
}

void expect_plans(const Descriptor& card, const ConvProblem& problem, Precision precision) {
  SCOPED_TRACE(to_string(problem));
  const EngineRules rules{workspace, precision == Precision::tf32};
  bool tensor_cores = false;
  for (const ConvPlan& plan : plan_convolution(card, problem, rules, engines_to_time)) {
    EXPECT_LE(plan.workspace_bytes, workspace);
    EXPECT_THAT(plan.notes, Not(Contains(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)));
    tensor_cores |= testing::Value(plan.notes, Contains(CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
  }
  // With few channels, other engines may be better. So they may with TF32, which is slow on a GeForce.
  if (precision == Precision::fp32 ||
      (precision != Precision::tf32 && std::min(problem.x[3], problem.y[3]) >= 8)) {
    EXPECT_EQ(tensor_cores, precision != Precision::fp32);
  }
  const ConvPlan repeatable = plan_convolution(card, problem, {workspace, rules.allow_tf32, true}, 1).at(0);
  EXPECT_THAT(repeatable.notes, Not(Contains(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)));
}

void expect_every_model_plans(const std::string& card_name, const std::vector<Precision>& precisions) {
  const Descriptor card = describe_card(card_name);
  for (const Model& model : built_in_models()) {
    for (const Precision precision : precisions) {
      SCOPED_TRACE(fmt::format("{} in {}", model.name, name_of(precision)));
      const std::vector<ConvProblem> problems = convolutions_of(model, activation_type(precision));
      EXPECT_FALSE(problems.empty());
      for (const ConvProblem& problem : problems) expect_plans(card, problem, precision);
    }
  }
}

const std::vector all_precisions{Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};

TEST(RealCudnn, PlansEveryModelForSm75) {
  expect_every_model_plans("t4", {Precision::fp32, Precision::fp16});
}
TEST(RealCudnn, PlansEveryModelForSm86) { expect_every_model_plans("rtx3090", all_precisions); }
TEST(RealCudnn, PlansEveryModelForSm90) { expect_every_model_plans("h100", all_precisions); }

ConvProblem small(DType type) {
  return {ConvPass::forward, type, {8, 14, 14, 64}, {64, 3, 3, 64}, {8, 14, 14, 64}, {1, 1}};
}

testing::Matcher<std::function<void()>> fails_with(Failure kind, const std::string& text) {
  return testing::Throws<Error>(testing::AllOf(testing::Property(&Error::kind, kind),
                                               testing::Property(&Error::what, HasSubstr(text))));
}

TEST(RealCudnn, Tf32UnlocksTheTensorCores) {
  const auto plans = plan_convolution(describe_card("h100"), small(DType::f32), {workspace, true}, 1);
  EXPECT_THAT(plans.at(0).notes, Contains(CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
}

// The planner lends a large batch's first layer 16 bytes a pixel, and half the usual workspace.
TEST(RealCudnn, ALargeFirstLayerGetsTensorCoresWithTheLentWorkspace) {
  constexpr int64_t images = 1024;
  for (const char* card : {"t4", "rtx3090", "h100"}) {
    for (ConvPass pass : {ConvPass::forward, ConvPass::weight_grad}) {
      const ConvProblem stem{pass,  DType::f16, {images, 224, 224, 3}, {64, 7, 7, 3}, {images, 112, 112, 64},
                             {2, 3}};
      const auto plans =
          plan_convolution(describe_card(card), stem, {16 * images * 224 * 224 + workspace / 2}, 1);
      EXPECT_THAT(plans.at(0).notes, Contains(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) << card;
    }
  }
}

// Of the engines for fp32, only the slow reference is noted for its strict NaNs. A T4 has one that copies
// nothing.
TEST(RealCudnn, AnFp32InputGradientHasGoodEnginesOnlyWithRoomForItsCopies) {
  for (const char* card : {"rtx3090", "h100"}) {
    for (const Shape& x : {Shape{64, 56, 56, 64}, Shape{1, 1024, 1024, 32}, Shape{4, 64, 64, 512}}) {
      const TensorType images{DType::f32, x};
      const TensorType filter{DType::f32, {x[3], 3, 3, x[3]}};
      const auto best_with = [&](int64_t bytes) {
        const ConvProblem problem{ConvPass::input_grad, DType::f32, x, filter.shape, x, {1, 1}};
        return plan_convolution(describe_card(card), problem, {bytes}, 1).at(0).notes;
      };
      EXPECT_THAT(best_with(2 * images.bytes() + fp32_filter_copies * filter.bytes()),
                  Not(Contains(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP)))
          << card;
      EXPECT_THAT(best_with(images.bytes()), Contains(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP)) << card;
    }
  }
}

TEST(RealCudnn, PlansAnEngineAgainByItsName) {
  const Descriptor card = describe_card("h100");
  const std::vector<ConvPlan> plans = plan_convolution(card, small(DType::bf16), {workspace}, 4);
  ASSERT_EQ(plans.size(), 4);
  EXPECT_NE(plans[2].engine, plans[3].engine);
  EXPECT_EQ(plan_convolution(card, small(DType::bf16), {workspace}, 1, plans[3].engine).at(0).engine,
            plans[3].engine);
  EXPECT_TRUE(plan_convolution(card, small(DType::bf16), {workspace}, 1, "engine 9999").empty());
}

// Some engine needs no workspace for any shape that we know of, so this asks for less than none.
TEST(RealCudnn, TooSmallAWorkspaceNamesTheFlag) {
  EXPECT_THAT([] { plan_convolution(describe_card("h100"), small(DType::f16), {-1}, 1); },
              fails_with(Failure::memory, "--workspace"));
}

TEST(RealCudnn, Bf16OnAnOlderCardSuggestsFp16) {
  EXPECT_THAT([] { plan_convolution(describe_card("t4"), small(DType::bf16), {workspace}, 1); },
              fails_with(Failure::device, "--precision fp16"));
}

TEST(RealCudnn, ShapesThatDoNotGoTogetherAreRefused) {
  ConvProblem grouped = small(DType::f32);
  grouped.w[3] = 32;
  EXPECT_THAT([&] { plan_convolution(describe_card("h100"), grouped, {workspace}, 1); },
              fails_with(Failure::internal, "channels"));
  ConvProblem wrong_output = small(DType::f32);
  wrong_output.y[1] = 13;
  EXPECT_THAT([&] { plan_convolution(describe_card("h100"), wrong_output, {workspace}, 1); },
              fails_with(Failure::device, "CUDNN_STATUS"));
}

TEST(RealModule, LoadsAndFindsCardsOrSaysWhyNot) {
  void* module = dlopen(REAL_MODULE, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(module, nullptr) << dlerror();
  EXPECT_EQ(dlsym(module, "dpdemo_emulated"), nullptr);
  const auto entry = reinterpret_cast<decltype(&dpdemo_cuda_backend)>(dlsym(module, "dpdemo_cuda_backend"));
  ASSERT_NE(entry, nullptr);
  const CudaSurvey found = entry()->survey({});
  EXPECT_THAT(found.versions, HasSubstr("cuDNN 9."));
  if (found.cards.empty()) {
    EXPECT_THAT(found.problem, HasSubstr("--backend cpu"));
    EXPECT_THAT([&] { entry()->open({}); }, fails_with(Failure::device, found.problem));
  }
}

}  // namespace
}  // namespace dpdemo::cuda
