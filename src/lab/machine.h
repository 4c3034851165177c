#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cuda_module.h"
#include "runtime/host.h"

namespace dpdemo {

// What a process sees of the machine that it runs on.
struct DeviceSeat {
  Host host;
  bool nvidia_card = false;
  bool native_bf16 = false;
  std::string instruction_set;
};

// A process of a cluster and its card.
struct CardSeat {
  CudaMachine cuda;
  int index = 0;  // among the cards that this process sees, if there are that many
};

// Asks the machine each question once, so that a search sees the same capacities throughout. In a cluster all
// processes ask together and get everyone's answers, so they all choose the same hardware.
class Machine {
 public:
  // Every rank that is forked has the launcher's seat.
  const DeviceSeat& seat(int rank);
  // On one machine.
  const CudaMachine& cuda(const std::vector<int>& inspect, double timeout_seconds);
  // In a cluster, by rank. The processes of a machine take the `named` cards in turn, or else all its cards.
  const std::vector<CardSeat>& cards(const std::vector<int>& named);

 private:
  std::vector<DeviceSeat> seats_;
  std::map<std::vector<int>, CudaMachine> surveys_;
  std::vector<CardSeat> cards_;
};

}  // namespace dpdemo
