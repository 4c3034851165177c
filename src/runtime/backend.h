#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace dpdemo {

struct Pulse;

enum class Route { automatic, nvlink, pcie, host };

enum class DeviceKind { cpu, cuda };

// How to open a device.
struct DeviceOptions {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;           // CUDA: which card
  std::vector<int> cores;  // CPU: the cores to pin the process to; none leaves it as it is, on one thread
  Route route = Route::automatic;
  bool allow_tf32 = false;
  bool deterministic = false;  // CUDA: only engines that give the same bits each time, and no timing of them
  bool cuda_graph = true;      // CUDA: whether Device::capture makes a graph
  double timeout_seconds = 600;             // CUDA: how long the host waits for the device before it gives up
  std::string host_link = "shared memory";  // CPU: what carries the host link, for Device::route
};

// Opens a rank's device, from within that rank. `siblings` are the devices of all the ranks that were forked
// with it, so that a back end can tell if they share a card.
std::unique_ptr<Device> open_device(DeviceOptions options, int rank,
                                    std::span<const DeviceOptions> siblings = {});

struct Card {
  std::string name;
  int compute_capability = 0;  // 86 for 8.6
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // with our context and libraries loaded
  std::string problem;     // why the card cannot be used and what to do; empty if it can
  std::string bus_id;
  int nvlinks = 0;  // that lead to another card or to a switch
};

// How two cards are joined.
struct CardPair {
  int first = 0;
  int second = 0;
  bool nvlink = false;
  bool peer_access = false;
  std::string description;  // "NVLink, 4 links" or "PCIe 4.0 x16"
};

struct CudaSurvey {
  std::string problem;   // why CUDA cannot be used and what to do; empty if it can
  std::string versions;  // of the driver and the libraries, on one line
  std::vector<Card> cards;
  std::vector<CardPair> pairs;
};

// What the CUDA module exports. A process that has called survey or open can no longer fork ranks.
class CudaBackend {
 public:
  virtual ~CudaBackend() = default;

  // A module has its own copy of every global, so it must be told of the rank's (core/pulse.h).
  virtual void use_pulse(Pulse& pulse) const = 0;
  // Lists every card and pair. Only the cards in `inspect` get a context, and so have their free_bytes.
  virtual CudaSurvey survey(const std::vector<int>& inspect) const = 0;
  virtual std::unique_ptr<Device> open(const DeviceOptions& options) const = 0;
};

}  // namespace dpdemo

extern "C" const dpdemo::CudaBackend* dpdemo_cuda_backend();
