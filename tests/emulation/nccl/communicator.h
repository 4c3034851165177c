#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <set>
#include <string_view>

#include "tests/emulation/nccl/meeting.h"

namespace dpdemo::emulation {

struct Communicator {
  static constexpr std::string_view kind = "NCCL communicator";
  std::unique_ptr<Meeting> meeting;
  int rank = 0;
  int ranks = 0;
  int device = 0;
  bool blocking = true;
  bool aborted = false;
  bool finalized = false;
  uint64_t launches = 0;
  std::shared_ptr<char> users = std::make_shared<char>();  // each queued or captured operation holds a copy
  // The rest of a call that returned ncclInProgress. It returns whether it is done, or throws a Refusal.
  std::function<bool()> unfinished;
  ncclResult_t error = ncclSuccess;
  std::set<int> connected;  // the peers of its sends and receives, and `collectives`
  int64_t buffer_bytes = 0;
};

// Opens the channels to a peer, or the rings and trees, unless they are open. That takes the card's memory.
constexpr int collectives = -1;
void connect(Communicator& communicator, int peer);

// For a new call, which needs the last one to have finished.
std::shared_ptr<Communicator> idle_communicator(ncclComm_t handle);

// Does `rest` now on a blocking communicator. On any other it is left for ncclCommGetAsyncError.
ncclResult_t finish_or_defer(Communicator& communicator, std::function<bool()> rest);

// Runs `ending` now, or at ncclGroupEnd if a group is open. So the aborts of a group are all signalled before
// any of them waits, as they are since NCCL 2.22.
void at_end_of_group(const std::function<void()>& ending);

}  // namespace dpdemo::emulation
