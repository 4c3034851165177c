#include <cuda_runtime_api.h>

#include "tests/emulation/machine/call.h"

using namespace dpdemo::emulation;

namespace {

cudaDeviceProp properties(int device) {
  const CardModel& model = *gpu(device).model;
  cudaDeviceProp card = {};
  model.name().copy(card.name, sizeof card.name - 1);
  card.major = model.capability() / 10;
  card.minor = model.capability() % 10;
  card.totalGlobalMem = gpu(device).capacity;
  card.multiProcessorCount = model.figure("multiProcessorCount");
  card.warpSize = model.figure("warpSize");
  card.maxThreadsPerBlock = model.figure("maxThreadsPerBlock");
  card.maxThreadsPerMultiProcessor = model.figure("maxThreadsPerSM");
  card.maxBlocksPerMultiProcessor = model.figure("maxCtasPerSM");
  card.regsPerBlock = model.figure("regsPerBlock");
  card.sharedMemPerBlock = model.figure("maxSharedMemoryPerBlock");
  card.sharedMemPerBlockOptin = model.figure("maxSharedMemoryPerBlockOptin");
  card.l2CacheSize = model.figure("l2CacheSize");
  card.pciBusID = gpu(device).bus;
  card.unifiedAddressing = 1;
  card.uuid.bytes[0] = static_cast<char>(device + 1);
  return card;
}

int attribute_value(cudaDeviceAttr attribute, int device) {
  const cudaDeviceProp card = properties(device);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return card.major;
    case cudaDevAttrComputeCapabilityMinor: return card.minor;
    case cudaDevAttrMultiProcessorCount: return card.multiProcessorCount;
    case cudaDevAttrWarpSize: return card.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return card.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return card.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return card.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return static_cast<int>(card.sharedMemPerBlock);
    case cudaDevAttrL2CacheSize: return card.l2CacheSize;
    case cudaDevAttrPciBusId: return card.pciBusID;
    case cudaDevAttrPciDeviceId: return card.pciDeviceID;
    case cudaDevAttrPciDomainId: return card.pciDomainID;
    case cudaDevAttrClockRate: return gpu(device).model->figure("smClockRateKHz");
    case cudaDevAttrMemoryClockRate: return gpu(device).model->figure("memClockRateKHz");
    case cudaDevAttrComputeMode: return cudaComputeModeDefault;
    default: fatal("device attribute {} is not emulated", static_cast<int>(attribute));
  }
}

bool can_reach(int device, int peer) {
  gpu(device);
  gpu(peer);
  return device != peer && machine().settings.link != Wiring::none;
}

}  // namespace

// With no driver this fails before it writes the count, as the real one does.
cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call(__func__, [&] { result(count) = static_cast<int>(machine().gpus.size()); });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call(__func__, [&] {
    gpu(device).has_context = true;
    this_thread().device = device;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call(__func__, [&] { result(device) = this_thread().device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int device) {
  return runtime_call(__func__, [&] { result(card) = properties(device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call(__func__, [&] { result(value) = attribute_value(attribute, device); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  return runtime_call(__func__, [&] {
    const std::string id = fmt::format("0000:{:02X}:00.0", properties(device).pciBusID);
    require(text != nullptr && length > std::ssize(id), cudaErrorInvalidValue, "the buffer is too short");
    text[id.copy(text, id.size())] = '\0';
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return runtime_call(__func__, [&] { result(can) = can_reach(device, peer) ? 1 : 0; });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return runtime_call(__func__, [&] {
    require(flags == 0, cudaErrorInvalidValue, "the flags must be 0");
    require(can_reach(current_device(), peer), cudaErrorInvalidDevice, "device {} is out of reach", peer);
    return gpu(current_device()).peers.insert(peer).second ? cudaSuccess : cudaErrorPeerAccessAlreadyEnabled;
  });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return api_call(__func__, cudaErrorUnknown,
                  [&] { result(version) = machine().gpus.empty() ? 0 : CUDART_VERSION; });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return api_call(__func__, cudaErrorUnknown, [&] { result(version) = CUDART_VERSION; });
}
