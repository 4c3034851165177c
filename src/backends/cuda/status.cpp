#include "backends/cuda/status.h"

#include <array>

#include "core/error.h"

namespace dpdemo::cuda {
namespace {

constexpr std::string_view memory_advice =
    "The driver and the libraries need some memory beside the plan's. Close other programs on the card, or "
    "use a smaller --batch or --micro-batch.";

}  // namespace

void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  // The runtime also remembers the error, and a library that asks for it later would take it for its own.
  static_cast<void>(cudaGetLastError());
  const std::string what =
      fmt::format("{} failed: {} ({})", call, cudaGetErrorString(status), cudaGetErrorName(status));
  if (status == cudaErrorMemoryAllocation) fail(Failure::memory, "{}. {}", what, memory_advice);
  // A build on a login node sees no card and relies on PTX, which a driver older than the toolkit refuses.
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    fail(Failure::device,
         "{}. dpdemo was not compiled for this card: build it in a new folder, either on this machine or "
         "with -DDPDEMO_ALL_CARDS=ON.",
         what);
  }
  fail(Failure::device, "{}", what);
}

std::string explain(cudnnStatus_t status) {
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  if (reason[0] == '\0') return cudnnGetErrorString(status);
  return fmt::format("{} ({})", cudnnGetErrorString(status), reason.data());
}

void check(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    fail(Failure::memory, "{} failed: {}. {}", call, explain(status), memory_advice);
  }
  fail(Failure::device, "{} failed: {}", call, explain(status));
}

void check(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail(Failure::memory, "{} failed: {}. {}", call, cublasLtGetStatusString(status), memory_advice);
  }
  fail(Failure::device, "{} failed: {}", call, cublasLtGetStatusString(status));
}

}  // namespace dpdemo::cuda
