#include <gmock/gmock.h>

#include "report/scale.h"

namespace dpdemo {
namespace {

TEST(ScaleNoise, ALoneTimingIsCalledNoisyAndAnEstimateIsNot) {
  ScaleResult scale{{{.points = {{.gpus = 1, .repeats = {100}, .images_per_second = 100, .speedup = 1},
                                 {.gpus = 2, .repeats = {150}, .images_per_second = 150, .speedup = 1.5}}}}};
  const auto noisy = testing::HasSubstr("\"speedup_noisy\": true");
  EXPECT_THAT(scale_json(scale), noisy);
  scale.series[0].estimated = true;
  EXPECT_THAT(scale_json(scale), testing::Not(noisy));
}

}  // namespace
}  // namespace dpdemo
