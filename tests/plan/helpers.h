#pragma once

#include <gmock/gmock.h>

#include "core/error.h"
#include "plan/plan.h"
#include "train/classifier.h"

namespace dpdemo::test {

// On the model's own input, with SGD and momentum.
inline PlanRequest request_for(const std::string& name, const Layout& layout,
                               Precision precision = Precision::fp32) {
  const Model model = find_model(name);
  return {.network = Classifier{model,
                                {model.resolution, model.resolution, model.channels},
                                model.classes,
                                Normalization::unit,
                                precision},
          .layout = layout,
          .learners = {{op::Sgd{.momentum = 0.9F}}},
          .dynamic_loss_scale = precision == Precision::fp16,
          .evaluates = true};
}

inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

// The instructions whose names start so.
inline std::vector<int> find_all(const Program& program, const std::string& name) {
  std::vector<int> found;
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    if ((name_of(program.instructions[index]) + " ").starts_with(name + " ")) found.push_back(index);
  }
  return found;
}

}  // namespace dpdemo::test
