#include "check/compare.h"

#include <cmath>

#include "check/runner.h"
#include "core/error.h"

namespace dpdemo::check {
namespace {

// A value matches if some number within the tolerance rounds to it. That allows 16-bit outputs their one
// rounding and no more: cutting digits off, or rounding twice, fails.
bool matches(double actual, double expected, DType type, const Tolerance& tolerance, Oracle oracle) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  double slack = tolerance.absolute + tolerance.relative * std::abs(expected);
  if (oracle == Oracle::device && slack > 0) {
    // The two may err in opposite directions, and the expected value has been rounded already. Below
    // 2^-14, fp16's spacing stops shrinking.
    const double magnitude = type == DType::f16 ? std::fmax(std::abs(expected), 0x1p-14) : std::abs(expected);
    slack = 2 * (slack + tolerance.on_a_card) + unit_roundoff(type) * magnitude;
  }
  return actual >= rounded(type, expected - slack) && actual <= rounded(type, expected + slack);
}

}  // namespace

std::optional<std::string> find_mismatch(const Case& which, const HostTensors& actual,
                                         const HostTensors& expected, Oracle oracle) {
  for (size_t output = 0; output < which.out.size(); ++output) {
    const HostTensor& got = actual.at(output);
    const HostTensor& want = expected.at(output);
    expect(got.values.size() == want.values.size(), "compared outputs have the same size");
    int64_t wrong = 0;
    int64_t first = 0;
    for (int64_t i = 0; i < std::ssize(got.values); ++i) {
      if (!matches(got[i], want[i], got.dtype, which.out[output].tolerance, oracle) && wrong++ == 0)
        first = i;
    }
    if (wrong > 0) {
      return fmt::format("{} of output {}'s {} values are wrong; at index {} it has {:.9g} for {:.9g}", wrong,
                         output, got.values.size(), first, got[first], want[first]);
    }
  }
  return std::nullopt;
}

Comparison compare_devices(Device& tested, Device& trusted, Precision precision) {
  Runner tested_runner(tested);
  Runner trusted_runner(trusted);
  Comparison comparison;
  for (const Case& which : operator_cases(precision)) {
    ++comparison.cases;
    std::optional<std::string> problem;
    try {
      problem = find_mismatch(which, tested_runner.run(which), trusted_runner.run(which), Oracle::device);
    } catch (const Error& error) {
      problem = error.what();
    }
    if (problem) comparison.failures.push_back(to_string(which) + ": " + *problem);
  }
  return comparison;
}

}  // namespace dpdemo::check
