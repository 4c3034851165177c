#include "tests/operators/suite.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "check/compare.h"
#include "check/runner.h"
#include "check/table.h"
#include "core/error.h"
#include "tests/operators/gradient_check.h"
#include "tests/operators/reference.h"

namespace dpdemo {
namespace {

using namespace check;

// The largest share of its tolerance that any output takes, beyond its one rounding.
double share_of_tolerance(const Case& which, const HostTensors& actual, const HostTensors& expected) {
  double share = 0;
  for (size_t output = 0; output < actual.size(); ++output) {
    const HostTensor& got = actual[output];
    const Tolerance& tolerance = which.out[output].tolerance;
    if (tolerance.absolute == 0 && tolerance.relative == 0) continue;
    const double smallest_normal = got.dtype == DType::f16 ? 0x1p-14 : 0x1p-126;
    for (int64_t i = 0; i < std::ssize(got.values); ++i) {
      const double want = expected[output][i];
      const double rounding =
          unit_roundoff(got.dtype) * std::exp2(std::logb(std::fmax(std::abs(got[i]), smallest_normal)));
      // fmax passes over what is not finite, which find_mismatch judges.
      share = std::fmax(share, (std::abs(got[i] - want) - rounding) /
                                   (tolerance.absolute + tolerance.relative * std::abs(want)));
    }
  }
  return share;
}

// Each operator's share is recorded for --gtest_output, which is how its tolerance is set.
// One test runs all cases, as each test is a process and some devices are slow to open.
void expect_cases_match_reference(const OpenDevice& open, Precision precision) {
  const auto device = open({.allow_tf32 = precision == Precision::tf32});
  Runner runner(*device);
  std::map<std::string, double> shares;
  for (const Case& which : operator_cases(precision)) {
    try {
      const HostTensors actual = runner.run(which);
      const HostTensors expected = reference(which);
      double& share = shares[std::string(name_of(which.op))];
      share = std::max(share, share_of_tolerance(which, actual, expected));
      const auto mismatch = find_mismatch(which, actual, expected, Oracle::exact);
      if (mismatch) ADD_FAILURE() << to_string(which) << ": " << *mismatch;
    } catch (const Error& error) {
      ADD_FAILURE() << to_string(which) << ": " << error.what();
    }
  }
  for (const auto& [name, share] : shares) testing::Test::RecordProperty(name, fmt::format("{:.2f}", share));
}

Case make_case(const Op& op, const HostTensors& in, const HostTensors& out) {
  Case which{op};
  for (const HostTensor& tensor : in) {
    which.in.push_back(tensor ? input(tensor, repeating(tensor.values)) : absent());
  }
  for (const HostTensor& tensor : out) which.out.push_back(tensor ? output(tensor) : absent());
  return which;
}

}  // namespace

TEST_P(Operators, MatchTheReferenceInFp32) { expect_cases_match_reference(GetParam(), Precision::fp32); }
TEST_P(Operators, MatchTheReferenceInTf32) { expect_cases_match_reference(GetParam(), Precision::tf32); }
TEST_P(Operators, MatchTheReferenceInFp16) { expect_cases_match_reference(GetParam(), Precision::fp16); }
TEST_P(Operators, MatchTheReferenceInBf16) { expect_cases_match_reference(GetParam(), Precision::bf16); }

TEST_P(Operators, GradientsMatchFiniteDifferences) {
  const auto device = GetParam()({});
  Runner runner(*device);
  const Evaluate on_device = [&](const Op& op, const HostTensors& in, const HostTensors& out) {
    return runner.run(make_case(op, in, out));
  };
  for (const auto& [name, findings] : check_gradients(on_device)) {
    EXPECT_LT(findings.error, gradient_tolerance(name)) << findings.worst_case;
    RecordProperty(std::string(name), fmt::format("{:.2g}", findings.error));
  }
}

}  // namespace dpdemo
