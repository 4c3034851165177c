// What a GPU's step costs beside its convolutions, counted from the plan.
#include "backends/cuda/needs.h"
#include "tests/plan/helpers.h"

namespace dpdemo::test {
namespace {

Program gpu_step(const std::string& model, Precision precision,
                 const Op& optimizer = op::Sgd{.momentum = 0.9F}) {
  PlanRequest request = request_for(model, {.replicas = 2, .batch = 64}, precision);
  request.learners = {{optimizer}};
  request.backend = cuda_needs(precision);
  return make_plan(request).devices[0].step.at(0).program;
}

TEST(Work, CountsProductsAndEveryByteThatIsReadOrWritten) {
  const auto view = [](DType dtype, Shape shape) { return View{{dtype, std::move(shape)}, 0}; };
  const View x = view(DType::bf16, {2, 8, 8, 3});
  const View w = view(DType::bf16, {5, 3, 3, 3});
  const View y = view(DType::bf16, {2, 4, 4, 5});
  for (const Instruction& pass :
       {Instruction{.action = Op{op::Conv{}}, .in = {x, w}, .out = {y}},
        Instruction{.action = Op{op::ConvInputGrad{}}, .in = {y, w}, .out = {x}},
        Instruction{.action = Op{op::ConvWeightGrad{}}, .in = {x, y}, .out = {w}}}) {
    EXPECT_EQ(work_of(pass).flops, 2 * (2 * 4 * 4 * 5) * (3 * 3 * 3));
    EXPECT_EQ(work_of(pass).bytes, 2 * (384 + 135 + 160));
  }

  const View flat = view(DType::f32, {100});
  const Instruction sgd{
      .action = Op{op::Sgd{}}, .in = {flat, {}}, .out = {flat, {}, view(DType::f16, {100})}};
  EXPECT_EQ(work_of(sgd).flops, 0);
  EXPECT_EQ(work_of(sgd).bytes, 400 + 2 * 400 + 200);
  EXPECT_EQ(work_of({.action = Collective{}, .out = {flat}}).bytes, 400);
}

// Each way, a sum over the whole tensor must end before the first result can be written. So forward reads x
// twice and writes y, and backward reads dy and x twice and writes dx: 8 passes. A residual is read once, and
// its gradient written once and read once more, where the shortcut forks. ReLU needs nothing, as x tells
// where it cut.
TEST(Traffic, BatchNormAddAndReluMoveWithin10PercentOfTheFewestBytes) {
  // Values per image at the ends of ResNet-50's blocks.
  constexpr double residuals = 3 * 256 * 56 * 56 + 4 * 512 * 28 * 28 + 6 * 1024 * 14 * 14 + 3 * 2048 * 7 * 7;
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const Program step = gpu_step("resnet50", precision);
    double fewest = 3 * 32 * residuals * static_cast<double>(size_of(activation_type(precision)));
    double moved = 0;
    for (const Instruction& instruction : step.instructions) {
      const std::string name = name_of(instruction);
      if (name == "conv") fewest += 8 * static_cast<double>(instruction.out[0].bytes());
      if (name.starts_with("batch_") || name.starts_with("bias_act") || name == "add")
        moved += work_of(instruction).bytes;
    }
    EXPECT_GE(moved / fewest, 1) << name_of(precision);
    EXPECT_LE(moved / fewest, 1.1) << name_of(precision);
  }
}

TEST(Traffic, AShortcutsGradientsAreAddedApartOnlyWhereTheyCrossToAnotherStage) {
  // The first block's are left, as they go to the pooling.
  EXPECT_THAT(find_all(gpu_step("resnet18", Precision::fp32), "add"), testing::SizeIs(1));
  const Plan plan =
      make_plan(request_for("resnet18", {.stages = 2, .batch = 4, .micro_batch = 4, .split = {"layer3"}}));
  const Program& last = plan.devices[1].step.at(0).program;
  EXPECT_THAT(find_all(last, "add"), testing::SizeIs(1));
  EXPECT_THAT(find_all(last, "send"), testing::SizeIs(1));
}

TEST(Traffic, TheUpdateIsTheSameFewOperatorsFor16TensorsAndFor161) {
  const auto update = [](const std::string& model, Precision precision, const Op& optimizer) {
    const Program step = gpu_step(model, precision, optimizer);
    std::vector<std::string> names;
    for (int index = find_all(step, "upload learning_rate").at(0); index < std::ssize(step.instructions);
         ++index) {
      if (std::holds_alternative<Op>(step.instructions[index].action))
        names.push_back(name_of(step.instructions[index]));
    }
    return names;
  };
  for (const char* model : {"cnn", "resnet50"}) {
    EXPECT_THAT(update(model, Precision::bf16, op::Sgd{.momentum = 0.9F}),
                testing::ElementsAre("sgd", "sgd", "move_average", "finish_step"));
    EXPECT_THAT(update(model, Precision::fp16, op::Adam{}),
                testing::ElementsAre("check_finite", "check_finite", "check_finite", "adam", "adam",
                                     "move_average", "finish_step"));
  }
}

}  // namespace
}  // namespace dpdemo::test
