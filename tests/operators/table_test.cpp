// Tests of the checks themselves: that the table is complete, and that faults cannot slip through it.
#include "check/table.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <list>
#include <set>

#include "check/compare.h"
#include "check/runner.h"
#include "core/error.h"
#include "tests/operators/gradient_check.h"
#include "tests/operators/reference.h"

namespace dpdemo::check {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr std::array precisions{Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};

// Runs the reference in host memory, and then a fault of the test's choosing.
class FaultyDevice final : public Device {
 public:
  using Fault = std::function<void(const Op&, const Operands&)>;
  explicit FaultyDevice(Fault fault = nullptr) : fault_(std::move(fault)) {}

  std::byte* allocate(int64_t bytes) override { return memory_.emplace_back(bytes).data(); }
  void write(std::byte* to, std::span<const std::byte> from) override {
    std::memcpy(to, from.data(), from.size());
  }
  void read(std::span<std::byte> to, const std::byte* from) override {
    std::memcpy(to.data(), from, to.size());
  }

  Task prepare(const Op& op, const Operands& operands) override {
    return [this, op, operands] {
      const HostTensors results = reference(op, load(operands.in, false),
                                            load(operands.out, traits_of(op).rerun != op::Rerun::impossible));
      for (size_t i = 0; i < results.size(); ++i) encode(results[i], operands.out[i].data);
      if (fault_) fault_(op, operands);
    };
  }

  // A runner needs none of these.
  std::byte* allocate_host(int64_t) override { unused(); }
  void copy(std::byte*, const std::byte*, int64_t, Direction, Stream) override { unused(); }
  std::unique_ptr<Event> make_event(EventUse) override { unused(); }
  void finish() override { unused(); }
  Task capture(Task) override { unused(); }
  void connect(Link&, const std::vector<Group>&) override { unused(); }
  Link& link() override { unused(); }
  std::string route() const override { unused(); }
  DeviceUsage usage() override { unused(); }

 private:
  [[noreturn]] static void unused() { throw std::logic_error("not a call that a runner makes"); }

  static HostTensors load(const std::vector<Array>& arrays, bool as_zeros) {
    HostTensors tensors;
    for (const Array& array : arrays) {
      HostTensor& tensor = tensors.emplace_back(array ? decode(array, array.data) : HostTensor{});
      if (as_zeros) tensor.values.assign(tensor.values.size(), 0);
    }
    return tensors;
  }

  Fault fault_;
  std::list<std::vector<std::byte>> memory_;
};

Case copy_case() { return {op::Cast{}, "", {input(floats({5}), constant(1))}, {output(floats({5}))}}; }

void expect_caught(const FaultyDevice::Fault& fault, const char* message) {
  FaultyDevice device(fault);
  Runner runner(device);
  EXPECT_THAT([&] { runner.run(copy_case()); }, ThrowsMessage<Error>(HasSubstr(message)));
}

bool accepts(DType type, double actual, double expected, Tolerance tolerance = {},
             Oracle oracle = Oracle::exact) {
  const TensorType one{type, {1}};
  const Case which{op::Cast{}, "", {}, {output(one, tolerance)}};
  return !find_mismatch(which, {{one, {actual}}}, {{one, {expected}}}, oracle);
}

TEST(OperatorTable, HasACaseForEveryOperatorInEachPrecision) {
  for (Precision precision : precisions) {
    // These two run only on the CPU, and have tests of their own.
    std::set<size_t> covered{Op(op::Quantize{}).index(), Op(op::QuantizedConv{}).index()};
    for (const Case& which : operator_cases(precision)) covered.insert(which.op.index());
    EXPECT_EQ(covered.size(), std::variant_size_v<Op>) << name_of(precision);
  }
}

// The planner lets an output take an input's bytes wherever the traits say so.
TEST(OperatorTable, RunsInPlaceExactlyWhatTheTraitsAllow) {
  std::set<std::string> allowed;
  std::set<std::string> run;
  for (const Case& which : operator_cases(Precision::fp32)) {
    const auto pair = [&](int out, int in) {
      return fmt::format("{}: {} over {}", name_of(which.op), out, in);
    };
    const op::InPlace& in_place = traits_of(which.op).in_place;
    for (const op::Slot input : in_place.over) allowed.insert(pair(in_place.output.index, input.index));
    for (int out = 0; out < std::ssize(which.out); ++out) {
      if (const auto& over = which.out[out].over) run.insert(pair(out, over->index));
    }
  }
  EXPECT_EQ(run, allowed);
}

static_assert(!std::is_default_constructible_v<op::Traits>);
static_assert(!std::is_constructible_v<op::Traits, op::Flops, op::InPlace, op::Gradient>);

TEST(OperatorTable, GradientsMatchFiniteDifferencesAndReadWhatTheTraitsSay) {
  const auto report = check_gradients(exactly);
  std::set<std::string_view> seen;
  for (const Case& which : operator_cases(Precision::fp32)) {
    const std::string_view name = name_of(which.op);
    const op::Gradient& gradient = traits_of(which.op).gradient;
    if (!gradient.exists || !seen.insert(name).second) continue;
    ASSERT_TRUE(report.contains(name)) << name << " has no case that can be probed";
    const GradientFindings& findings = report.at(name);
    EXPECT_LT(findings.error, 1e-8) << findings.worst_case;
    EXPECT_THAT(findings.needed,
                testing::UnorderedElementsAreArray(gradient.needs.begin(), gradient.needs.end()))
        << name;
  }
}

TEST(OperatorTable, FiniteDifferencesCatchAWrongGradient) {
  const Evaluate miscounting = [](Op op, const HostTensors& in, const HostTensors& out) {
    if (auto* sums = std::get_if<op::BatchNormSums>(&op)) ++sums->rows;
    return reference(op, in, out);
  };
  EXPECT_GT(check_gradients(miscounting, "batch_norm").at("batch_norm").error,
            gradient_tolerance("batch_norm"));
}

TEST(OperatorTable, FiniteDifferencesCatchAGradientThatIsATenthOfAPercentTooLarge) {
  for (const auto& [forward, backward] : {std::pair{"batch_norm", "batch_norm_grad"},
                                          {"max_pool", "max_pool_grad"},
                                          {"cross_entropy", "cross_entropy_grad"},
                                          {"map", "multiply_add"},
                                          {"map", "map_grad"},
                                          {"blend", "blend_grad"},
                                          {"gather", "scatter"},
                                          {"layer_norm", "layer_norm_grad"},
                                          {"softmax", "softmax_grad"}}) {
    const Evaluate scaling = [name = backward](const Op& op, const HostTensors& in, const HostTensors& out) {
      HostTensors results = reference(op, in, out);
      for (double& value : results[op::result.index].values) value *= name_of(op) == name ? 1.001 : 1;
      return results;
    };
    EXPECT_GT(check_gradients(scaling, forward).at(forward).error, gradient_tolerance(forward)) << forward;
  }
}

// Gradients are made of nearly all the operators, so each output of each case is scaled in its turn.
TEST(OperatorTable, EveryCaseCatchesAWrongScale) {
  for (Precision precision : precisions) {
    const double scale = precision == Precision::fp32 ? 1.005 : 1.05;
    for (const Case& which : operator_cases(precision)) {
      const HostTensors expected = reference(which);
      for (size_t output = 0; output < expected.size(); ++output) {
        HostTensor wrong = expected[output];
        const auto shows_scale = [](double value) { return std::isnormal(value); };
        if (unit_roundoff(wrong.dtype) == 0 || std::ranges::none_of(wrong.values, shows_scale)) continue;
        for (double& value : wrong.values) value = rounded(wrong.dtype, scale * value);
        const Case alone{which.op, "", {}, {which.out[output]}};
        EXPECT_TRUE(find_mismatch(alone, {wrong}, {expected[output]}, Oracle::exact))
            << to_string(which) << ", output " << output;
      }
    }
  }
}

TEST(OperatorTable, MergedMomentsAreThoseOfAllRows) {
  const auto moments = [](const Op& op, const HostTensors& in) {
    return reference(op, in, initial_values({output(floats({2, 1})), output(floats({2, 1}))}));
  };
  const HostTensor first = moments(op::BatchMoments{}, {{floats({1, 1}), {7}}})[0];
  const HostTensor second = moments(op::BatchMoments{}, {{floats({3, 1}), {1, 2, 6}}})[0];
  const HostTensors merged =
      moments(op::MergeMoments{.share = 0.75F, .rows = 4},
              {{floats({2, 2, 1}), {first[0], first[1], second[0], second[1]}}, {floats({2}), {1, 3}}});
  EXPECT_THAT(merged[0].values, testing::Pointwise(testing::DoubleEq(), {4.0, 6.5}));
  EXPECT_THAT(merged[1].values, testing::Pointwise(testing::DoubleEq(), {3.0, 6.5}));
}

TEST(OperatorTable, OnlyTf32MayRoundTheInputsOfProducts) {
  for (Precision precision : {Precision::fp32, Precision::tf32}) {
    for (const Case& which : operator_cases(precision)) {
      if (!name_of(which.op).starts_with("conv") && !name_of(which.op).ends_with("matmul")) continue;
      HostTensors in = initial_values(which.in);
      for (HostTensor& tensor : in) {
        for (double& value : tensor.values) value = rounded(DType::f16, value);  // which has tf32's 10 bits
      }
      const HostTensors exact = reference(which);
      if (std::isnan(exact[0].values.back())) continue;
      const HostTensors rough = reference(which.op, in, initial_values(which.out));
      EXPECT_EQ(find_mismatch(which, rough, exact, Oracle::exact).has_value(), precision == Precision::fp32)
          << to_string(which);
    }
  }
}

TEST(Comparison, ANanMatchesOnlyANan) {
  EXPECT_TRUE(accepts(DType::f32, not_a_number, not_a_number));
  EXPECT_FALSE(accepts(DType::f32, not_a_number, 1, {.absolute = 1e30}));
  EXPECT_FALSE(accepts(DType::f32, 1, not_a_number, {.absolute = 1e30}));
  EXPECT_FALSE(accepts(DType::f32, -infinity, infinity, {.relative = 1}));
}

TEST(Comparison, AllowsOneRoundingAndTheToleranceOnly) {
  const Tolerance small{.absolute = 1e-6};
  EXPECT_TRUE(accepts(DType::bf16, 1 + 0x1p-7, 1.005, small));
  EXPECT_FALSE(accepts(DType::bf16, 1, 1.005, small));  // cut short, not rounded
  EXPECT_TRUE(accepts(DType::f16, infinity, 70000));
  EXPECT_TRUE(accepts(DType::f32, 1 + 0x1p-20, 1, small));
  EXPECT_FALSE(accepts(DType::f32, 1 + 0x1p-19, 1, small));
}

TEST(Comparison, TwoDevicesMayRoundToNeighboursUnlessTheResultIsExact) {
  const Tolerance small{.absolute = 1e-6};
  EXPECT_TRUE(accepts(DType::bf16, 1 + 0x1p-7, 1, small, Oracle::device));
  EXPECT_FALSE(accepts(DType::bf16, 1 + 0x1p-6, 1, small, Oracle::device));
  EXPECT_FALSE(accepts(DType::bf16, 1 + 0x1p-7, 1, {}, Oracle::device));
}

TEST(Comparison, OnlyARealCardGetsTheAllowanceForItsLibraries) {
  const Tolerance tolerance{.absolute = 1e-6, .on_a_card = 1e-3};
  EXPECT_TRUE(accepts(DType::f32, 1.001, 1, tolerance, Oracle::device));
  EXPECT_FALSE(accepts(DType::f32, 1.001, 1, tolerance, Oracle::exact));
}

TEST(Runner, CatchesStrayWrites) {
  expect_caught(
      [](const Op&, const Operands& at) { at[op::Cast::y].as<float>()[5] = at[op::Cast::x].as<float>()[5]; },
      "past the end of output 0");
  expect_caught([](const Op&, const Operands& at) { at[op::Cast::y].as<float>()[-1] = 0; },
                "before output 0");
  expect_caught([](const Op&, const Operands& at) { at[op::Cast::x].as<float>()[2] = 0; }, "changed input 0");
  expect_caught([](const Op&, const Operands& at) { at.workspace.data()[at.workspace.size()] = {}; },
                "past the workspace");
}

TEST(Runner, ExposesRelianceOnTheWorkspaceOrOnAnEarlierRun) {
  std::optional<float> remembered;
  FaultyDevice device([&](const Op&, const Operands& at) {
    auto* scratch = reinterpret_cast<float*>(at.workspace.data());
    at[op::Cast::y].as<float>()[0] = std::exchange(*scratch, 1.0F);
    if (!remembered) remembered = at[op::Cast::x].as<float>()[1];
    at[op::Cast::y].as<float>()[1] = *remembered;
  });
  EXPECT_THAT(Runner(device).run(copy_case())[0].values, testing::ElementsAre(testing::IsNan(), 0, 1, 1, 1));
}

TEST(CompareDevices, ReportsOnlyTheFaultyOperators) {
  FaultyDevice trusted;
  FaultyDevice tested([](const Op& op, const Operands& at) {
    if (std::holds_alternative<op::CrossEntropy>(op)) *at[op::CrossEntropy::loss].as<float>() *= 1.0001F;
    if (std::holds_alternative<op::Adam>(op)) fail(Failure::device, "the card fell off the bus");
  });
  const Comparison comparison = compare_devices(tested, trusted, Precision::bf16);
  EXPECT_EQ(comparison.cases, std::ssize(operator_cases(Precision::bf16)));
  EXPECT_THAT(comparison.failures, Contains(StartsWith("cross_entropy ")));
  EXPECT_THAT(comparison.failures, Contains(HasSubstr("fell off the bus")));
  EXPECT_THAT(comparison.failures, Each(testing::AnyOf(StartsWith("cross_entropy "), StartsWith("adam "))));
}

}  // namespace
}  // namespace dpdemo::check
