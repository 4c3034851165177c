#include "tests/operators/suite.h"

#include "check/compare.h"
#include "check/runner.h"
#include "check/table.h"
#include "core/error.h"
#include "tests/operators/gradient_check.h"
#include "tests/operators/reference.h"

namespace dpdemo {
namespace {

using namespace check;

// One test runs all cases, as each test is a process and some devices are slow to open.
void expect_cases_match_reference(const OpenDevice& open, Precision precision) {
  const auto device = open({.allow_tf32 = precision == Precision::tf32});
  Runner runner(*device);
  for (const Case& which : operator_cases(precision)) {
    try {
      const auto mismatch = find_mismatch(which, runner.run(which), reference(which), Oracle::exact);
      if (mismatch) ADD_FAILURE() << to_string(which) << ": " << *mismatch;
    } catch (const Error& error) {
      ADD_FAILURE() << to_string(which) << ": " << error.what();
    }
  }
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
  // The least accurate are Winograd convolutions, and batch norm where the mean is 1000 deviations from 0.
  for (const auto& [name, findings] : check_gradients(on_device)) {
    EXPECT_LT(findings.error, 3e-4) << findings.worst_case;
  }
}

}  // namespace dpdemo
