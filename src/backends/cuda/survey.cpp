#include "backends/cuda/survey.h"

#include <algorithm>

#include "backends/cuda/memory.h"
#include "backends/cuda/nccl_link.h"
#include "backends/cuda/operators.h"
#include "core/error.h"

namespace dpdemo::cuda {
namespace {

std::string cuda_version(int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); }

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "cudaDriverGetVersion");
  return version;
}

int count_cards() {
  int count = 0;  // with no driver, CUDA does not write it
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  static_cast<void>(cudaGetLastError());
  fail(Failure::device, "{}",
       why_cuda_cannot_start(status == cudaSuccess ? cudaErrorNoDevice : status, driver_version()));
}

CardFacts describe_card(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  std::array<char, 32> bus_id{};
  check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), index), "cudaDeviceGetPCIBusId");
  CardFacts card;
  card.name = properties.name;
  card.compute_capability = 10 * properties.major + properties.minor;
  card.total_bytes = static_cast<int64_t>(properties.totalGlobalMem);
  card.problem = why_unsupported(card, CUDART_VERSION, cudnnGetVersion());
  card.index = index;
  card.multiprocessors = properties.multiProcessorCount;
  card.bus_id = bus_id.data();
  return card;
}

bool can_access(const CardFacts& from, const CardFacts& to) {
  int can = 0;
  check(cudaDeviceCanAccessPeer(&can, from.index, to.index), "cudaDeviceCanAccessPeer");
  return can != 0;
}

// What is left once a rank has started: the context and the libraries' handles take hundreds of MiB.
int64_t free_bytes_when_open(const CardFacts& card) {
  const DeviceOptions options;
  Streams streams(card.index, options.timeout_seconds);
  const Operators libraries(streams, options, card);
  return card_memory().free_bytes;
}

std::string list_versions(const Nvml& nvml) {
  const int driver = driver_version();
  const std::string number = nvml.driver_version();
  const size_t cudnn = cudnnGetVersion();
  const size_t cublas = cublasLtGetVersion();
  return fmt::format("{}, CUDA {}, cuDNN {}.{}.{}, cuBLAS {}.{}.{}, NCCL {}",
                     driver == 0 ? "no driver"
                                 : fmt::format("driver {}for CUDA {}", number.empty() ? "" : number + " ",
                                               cuda_version(driver)),
                     cuda_version(CUDART_VERSION), cudnn / 10000, cudnn / 100 % 100, cudnn % 100,
                     cublas / 10000, cublas / 100 % 100, cublas % 100, nccl_version());
}

}  // namespace

std::string why_cuda_cannot_start(cudaError_t status, int driver) {
  constexpr bool cuda_13 = CUDART_VERSION >= 13000;
  if (status == cudaErrorNoDevice) {
    return "the NVIDIA driver shows no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --backend cpu.";
  }
  if (driver == 0 || status == cudaErrorStubLibrary) {
    return "no NVIDIA driver was found. Install one (on Windows itself for WSL2; start a container with "
           "--gpus all), or use --backend cpu.";
  }
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format(
        "the NVIDIA driver is too old: it supports CUDA {}, and dpdemo was built with CUDA {}. "
        "Install driver {} or newer, {}or use --backend cpu.",
        cuda_version(driver), cuda_version(CUDART_VERSION), cuda_13 ? 580 : 525,
        cuda_13 ? "or build with CUDA 12, " : "");
  }
  return fmt::format(
      "CUDA could not start: {}. If nvidia-smi fails too, or the driver was just updated, "
      "restart the machine. Or use --backend cpu.",
      cudaGetErrorString(status));
}

// Pascal and Volta cards were dropped by CUDA 13, and by cuDNN 9.11.
std::string why_unsupported(const Card& card, int cuda, size_t cudnn) {
  const int capability = card.compute_capability;
  if (capability >= (cuda < 13000 && cudnn < 91100 ? 60 : 75)) return "";
  return fmt::format(
      "{} has compute capability {}.{}, {} --backend cpu.", card.name, capability / 10, capability % 10,
      capability >= 60 ? "which these libraries no longer support. Build with CUDA 12 and cuDNN 9.10, or use"
                       : "and dpdemo needs 6.0 (GTX 10-series) or newer. Use");
}

std::vector<CardFacts> list_cards() {
  std::vector<CardFacts> cards(count_cards());
  for (int index = 0; index < std::ssize(cards); ++index) cards[index] = describe_card(index);
  return cards;
}

CardFacts usable_card(int index) {
  const int count = count_cards();
  if (index < 0 || index >= count) {
    fail(Failure::device, "there is no GPU {}: CUDA sees {}, numbered from 0.", index, count);
  }
  CardFacts card = describe_card(index);
  if (!card.problem.empty()) fail(Failure::device, "{}", card.problem);
  return card;
}

CardPair describe_pair(const CardFacts& first, const CardFacts& second, const Nvml& nvml) {
  const int nvlinks = nvml.nvlinks_between(first.bus_id, second.bus_id);
  CardPair pair{first.index, second.index, nvlinks > 0,
                can_access(first, second) && can_access(second, first)};
  const Nvml::Pcie a = nvml.pcie(first.bus_id);
  const Nvml::Pcie b = nvml.pcie(second.bus_id);
  if (pair.nvlink) {
    pair.description = fmt::format("NVLink, {} link{}", nvlinks, nvlinks == 1 ? "" : "s");
  } else if (a.generation != 0 && b.generation != 0) {
    pair.description =
        fmt::format("PCIe {}.0 x{}", std::min(a.generation, b.generation), std::min(a.lanes, b.lanes));
  } else {
    pair.description = nvml.available() ? "PCIe" : "unknown, as NVML is missing";
  }
  return pair;
}

CudaSurvey survey(const std::vector<int>& inspect) {
  CudaSurvey result;
  try {
    const Nvml nvml;
    result.versions = list_versions(nvml);
    std::vector<CardFacts> cards = list_cards();
    for (CardFacts& card : cards) {
      const bool wanted = std::find(inspect.begin(), inspect.end(), card.index) != inspect.end();
      try {
        if (wanted && card.problem.empty()) card.free_bytes = free_bytes_when_open(card);
      } catch (const Error& error) {
        card.problem = error.what();  // one card that is full or busy does not rule out the others
      }
      card.nvlinks = nvml.nvlinks(card.bus_id);
      result.cards.push_back(card);
      for (int other = card.index + 1; other < std::ssize(cards); ++other) {
        result.pairs.push_back(describe_pair(card, cards[other], nvml));
      }
    }
  } catch (const Error& error) {
    result.problem = error.what();
  }
  return result;
}

}  // namespace dpdemo::cuda
