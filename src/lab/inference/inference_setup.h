#pragma once

#include "infer/runner.h"
#include "lab/hardware.h"
#include "lab/inference/saved_run.h"

namespace dpdemo {

// What eval, predict and generate start with: the run, and one device.
class InferenceSetup {
 public:
  explicit InferenceSetup(const InferenceRequest& given);

  // A classifier for `count` images, with its batch norms folded and in int8 if that was asked for. With
  // `features`, those are its second output.
  Network classifier(const SavedRun& of, int64_t count, bool features);
  // For `count` pictures.
  Graph generator_graph(int64_t count) const;
  // Fails if the user has `given` a flag that is only for `what`.
  void refuse(bool given, std::string_view flag, std::string_view what) const;
  // Leaves out the speed of an emulated device.
  void record_speed(int64_t images, double seconds);

  const InferenceRequest& request;
  SavedRun run;
  Hardware hardware;  // in fp32, for int8
  Target target;
  float truncation = 1;
  InferenceOverview overview;
};

}  // namespace dpdemo
