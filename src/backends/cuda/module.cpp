// The entry point of libdpdemo_cuda.so.
#include "backends/cuda/cuda_device.h"
#include "backends/cuda/survey.h"
#include "core/pulse.h"

namespace dpdemo::cuda {
namespace {

class Backend final : public CudaBackend {
 public:
  void use_pulse(Pulse& pulse) const override { own_pulse = &pulse; }
  CudaSurvey survey(const std::vector<int>& inspect) const override { return cuda::survey(inspect); }
  std::unique_ptr<Device> open(const DeviceOptions& options) const override { return open_device(options); }
};

}  // namespace
}  // namespace dpdemo::cuda

extern "C" [[gnu::visibility("default")]] const dpdemo::CudaBackend* dpdemo_cuda_backend() {
  static const dpdemo::cuda::Backend backend;
  return &backend;
}
