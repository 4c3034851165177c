#include <cuda_runtime_api.h>

#include <cstring>

#include "tests/emulation/machine/call.h"
#include "tests/emulation/runtime/stream.h"

using namespace dpdemo::emulation;

namespace {

enum class Place { pageable, pinned, device };

cudaError_t allocate(void** data, size_t bytes, int device) {
  result(data) = nullptr;
  forbid_during_capture();
  wait_for_communication();
  if (device != pinned_host && bytes > static_cast<size_t>(free_bytes(device)))
    return cudaErrorMemoryAllocation;
  if (bytes > 0) *data = machine().memory.allocate(bytes, device);
  return cudaSuccess;
}

void release(void* data, bool pinned) {
  const int current = current_device();
  forbid_during_capture();
  if (data == nullptr) return;
  const Allocation* allocation = machine().memory.find(data);
  require(
      allocation != nullptr && allocation->data() == data && (allocation->device() == pinned_host) == pinned,
      cudaErrorInvalidValue, "{} is not the start of a live allocation of this kind", data);
  wait_for(machine().scheduler.everything_on(pinned ? current : allocation->device()));
  machine().memory.release(data);
}

Place locate(Range range, const Stream& stream) {
  require(range.data != nullptr, cudaErrorInvalidValue, "a pointer is null");
  const Allocation* allocation = machine().memory.find(range.data);
  if (allocation == nullptr) return Place::pageable;
  require(allocation->holds(range), cudaErrorInvalidValue,
          "{} bytes at {} do not fit their allocation of {} bytes", range.bytes, range.data,
          allocation->bytes());
  if (allocation->device() == pinned_host) return Place::pinned;
  require(allocation->device() == stream.device, cudaErrorInvalidValue,
          "the memory is on device {} and the stream on device {}", allocation->device(), stream.device);
  return Place::device;
}

cudaMemcpyKind direction(Place to, Place from) {
  if (from == Place::device) return to == Place::device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to == Place::device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

// The host waits only where CUDA promises that it does. In particular a cudaMemcpy from pageable memory
// returns once the bytes are staged, which may be before they reach the device.
void copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, Stream& stream, bool synchronous) {
  if (synchronous) forbid_during_capture();
  if (bytes == 0) return;
  const Place target = locate({to, bytes}, stream);
  const Place source = locate({from, bytes}, stream);
  require(kind == cudaMemcpyDefault || kind == direction(target, source), cudaErrorInvalidValue,
          "the direction does not match the pointers");
  insist(!Range{to, bytes}.overlaps({from, bytes}), "the two sides of a copy overlap");
  if (stream.capture && (target == Place::pageable || source == Place::pageable)) {
    invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported,
               "a captured copy needs pinned host memory");
  }
  if (source == Place::pageable && target == Place::device) {
    const auto* first = static_cast<const std::byte*>(from);
    enqueue_on_device(stream, [to, staged = std::vector(first, first + bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
    return;
  }
  enqueue_on_device(stream, [=] { std::memcpy(to, from, bytes); });
  const bool within_device = source == Place::device && target == Place::device;
  if ((synchronous && !within_device) || source == Place::pageable || target == Place::pageable) {
    wait_for(stream.tail);
  }
}

void fill(void* data, int value, size_t bytes, Stream& stream) {
  if (bytes == 0) return;
  require(locate({data, bytes}, stream) != Place::pageable, cudaErrorInvalidValue, "{} is not CUDA's memory",
          data);
  enqueue_on_device(stream, [=] { std::memset(data, value, bytes); });
}

}  // namespace

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return runtime_call(
      __func__, [&] { return allocate(data, bytes, current_device()); }, cudaErrorMemoryAllocation);
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return runtime_call(
      __func__, [&] { return allocate(data, bytes, pinned_host); }, cudaErrorMemoryAllocation);
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return runtime_call(
      __func__, [&] { return allocate(data, bytes, pinned_host); }, cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void* data) {
  return runtime_call(__func__, [&] { release(data, false); });
}

cudaError_t cudaFreeHost(void* data) {
  return runtime_call(__func__, [&] { release(data, true); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&] {
    result(free) = free_bytes(current_device());
    result(total) = gpu(current_device()).capacity;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return runtime_call(__func__, [&] { copy(to, from, bytes, kind, *find_stream(nullptr), true); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&] { copy(to, from, bytes, kind, *find_stream(stream), false); });
}

// Despite its name, this does not wait either.
cudaError_t cudaMemset(void* data, int value, size_t bytes) {
  return runtime_call(__func__, [&] {
    forbid_during_capture();
    fill(data, value, bytes, *find_stream(nullptr));
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  return runtime_call(__func__, [&] { fill(data, value, bytes, *find_stream(stream)); });
}
