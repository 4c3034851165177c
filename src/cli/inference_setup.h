#pragma once

#include "cli/hardware.h"
#include "cli/saved_run.h"
#include "infer/runner.h"
#include "report/inference.h"

namespace dpdemo {

// What eval, predict and generate start with: the run's folder, which is their first operand, and one device.
class InferenceSetup {
 public:
  explicit InferenceSetup(const Options& given);

  // A classifier for `count` images, with its batch norms folded and in int8 if that was asked for. With
  // `features`, those are its second output.
  Network classifier(const SavedRun& of, int64_t count, bool features);
  // For `count` pictures, with --truncation.
  Graph generator_graph(int64_t count) const;
  // Fails if one of these flags was given, since they are for `what`.
  void refuse(std::initializer_list<const char*> flags, std::string_view what) const;
  // Leaves out the speed of an emulated device.
  void record_speed(int64_t images, double seconds);

  const Options& options;
  SavedRun run;
  Hardware hardware;
  Target target;
  bool int8 = false;  // the hardware's precision is then fp32
  float truncation = 1;
  InferenceOverview overview;
};

}  // namespace dpdemo
