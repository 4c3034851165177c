#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tests/emulation/machine/call.h"
#include "tests/emulation/nccl/communicator.h"
#include "tests/emulation/runtime/stream.h"

namespace dpdemo::emulation {
namespace {

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// A failure that the machine causes, where the caller has broken no rule.
[[noreturn]] void warn_and_fail(const char* warning) {
  machine().nccl_warning = warning;
  throw Refusal{ncclUnhandledCudaError, false, ""};
}

// NCCL takes peer access to a card that it cannot see for granted, and finds out when it maps its memory.
void map_peers(const Communicator& communicator) {
  if (setting("NCCL_P2P_DISABLE") == "1" || machine().settings.link == Wiring::none) return;
  Meeting& meeting = *communicator.meeting;
  for (int rank = 0; rank < communicator.ranks; ++rank) {
    const Member& peer = meeting.member(rank);
    if (peer.host == meeting.member(communicator.rank).host &&
        std::ranges::count(machine().gpus, peer.bus, &Gpu::bus) == 0)
      warn_and_fail("Cuda failure 101 'invalid device ordinal'");
  }
}

}  // namespace

// The sizes are those of NCCL 2.28 on H100s: 12 MiB for each connection of a channel, 24 channels for the
// ring and the tree, and 32 for a peer. Without NVLink it opens two. A peer's are rounded up to a power of
// two, so an A100 with 12 NVLinks gets 32 as well.
void connect(Communicator& communicator, int peer) {
  if (!communicator.connected.insert(peer).second) return;
  map_peers(communicator);
  Gpu& card = gpu(communicator.device);
  const unsigned channels = machine().settings.link == Wiring::nvlink ? std::max(2U, 2 * card.nvlinks) : 2U;
  const int64_t connections = peer == collectives
                                  ? std::min<int64_t>(channels, 24) * std::min(communicator.ranks, 3)
                                  : std::min<int64_t>(std::bit_ceil(channels), 32);
  const int64_t bytes = connections * (12 << 20);
  if (bytes > free_bytes(communicator.device)) warn_and_fail("Failed to CUDA malloc 10485760 bytes");
  communicator.buffer_bytes += bytes;
  card.nccl_bytes += bytes;
}

std::shared_ptr<Communicator> idle_communicator(ncclComm_t handle) {
  auto communicator = machine().handles.get<Communicator>(handle);
  require(!communicator->unfinished, ncclInvalidArgument,
          "the communicator's last call is in progress: poll ncclCommGetAsyncError first");
  require(communicator->error == ncclSuccess, communicator->error, "the communicator has failed: abort it");
  return communicator;
}

ncclResult_t finish_or_defer(Communicator& communicator, std::function<bool()> rest) {
  if (communicator.blocking) {
    block_until(rest, "other NCCL ranks");
    return ncclSuccess;
  }
  communicator.unfinished = std::move(rest);
  return ncclInProgress;
}

}  // namespace dpdemo::emulation

using namespace dpdemo::emulation;

namespace {

bool is_blocking(const ncclConfig_t* config, bool otherwise) {
  if (config == nullptr) return otherwise;
  require(config->magic == 0xcafebeef, ncclInvalidArgument,
          "the config must start as NCCL_CONFIG_INITIALIZER");
  return config->blocking == NCCL_CONFIG_UNDEF_INT ? otherwise : config->blocking != 0;
}

void arrive(Communicator& communicator, const Invitation& invitation) {
  communicator.meeting = std::make_unique<Meeting>(invitation);
  Member& member = communicator.meeting->member(communicator.rank);
  require(member.claimed++ == 0, ncclInvalidUsage, "rank {} has joined twice", communicator.rank);
  member.host = std::hash<std::string_view>()(setting("NCCL_HOSTID"));
  member.process = getpid();
  member.bus = gpu(communicator.device).bus;
  member.ranks = communicator.ranks;
  member.arrived = true;
}

bool all_have_arrived(Communicator& communicator, const Invitation& invitation) {
  Meeting& meeting = *communicator.meeting;
  for (int rank = 0; rank < communicator.ranks; ++rank) {
    if (!meeting.member(rank).arrived) return false;
    require(meeting.member(rank).ranks == communicator.ranks, ncclInvalidUsage,
            "the ranks disagree on their number");
  }
  withdraw(invitation);
  for (int rank = 0; rank < communicator.ranks; ++rank) {
    for (int earlier = 0; earlier < rank; ++earlier) {
      const Member& a = meeting.member(earlier);
      const Member& b = meeting.member(rank);
      require(a.host != b.host || a.bus != b.bus, ncclInvalidUsage,
              "duplicate GPU: ranks {} and {} are both on bus {}", earlier, rank, a.bus);
      insist(a.process != b.process, "several NCCL ranks in one process are not emulated");
    }
  }
  if (setting("NCCL_RUNTIME_CONNECT") == "0") connect(communicator, collectives);
  return true;
}

ncclResult_t init_rank(ncclComm_t* handle, int ranks, const ncclUniqueId& id, int rank,
                       const ncclConfig_t* config) {
  result(handle) = nullptr;
  require(rank >= 0 && rank < ranks, ncclInvalidArgument, "there is no rank {} of {}", rank, ranks);
  insist(ranks <= most_ranks, "at most {} NCCL ranks are emulated", most_ranks);
  insist(is_blocking(config, true) || machine().settings.nccl_version / 100 != 226,
         "NCCL 2.26 hangs at random with a non-blocking communicator");
  forbid_during_capture();
  const auto communicator = std::make_shared<Communicator>(Communicator{
      .rank = rank, .ranks = ranks, .device = current_device(), .blocking = is_blocking(config, true)});
  Invitation invitation;
  std::memcpy(static_cast<void*>(&invitation), &id, sizeof invitation);
  arrive(*communicator, invitation);
  const ncclResult_t status = finish_or_defer(
      *communicator, [self = communicator.get(), invitation] { return all_have_arrived(*self, invitation); });
  machine().handles.create(handle, communicator);
  return status;
}

// Every rank tells all the others its wish, and each colour then meets where its first rank has invited it.
// As in NCCL, the new handle is written only at the very end.
class Split {
 public:
  Split(const Communicator& parent, int color, int key, bool blocking, ncclComm_t* handle)
      : mine_{color, key, parent.rank, invite()},
        device_(parent.device),
        blocking_(blocking),
        handle_(handle) {
    const auto* wish = reinterpret_cast<const std::byte*>(&mine_);
    Meeting& meeting = *parent.meeting;
    for (int peer = 0; peer < parent.ranks; ++peer) {
      const std::vector<std::byte> bytes(wish, wish + sizeof mine_);
      transfers_.push_back({&meeting.mailbox(Verb::split, parent.rank, peer), true, {Verb::split}, bytes});
      transfers_.push_back({&meeting.mailbox(Verb::split, peer, parent.rank), false, {Verb::split}, bytes});
    }
  }

  bool operator()() {
    if (!advance_transfers(transfers_)) return false;
    if (mine_.color != NCCL_SPLIT_NOCOLOR) {
      if (!child_) join_my_color();
      if (!all_have_arrived(*child_, place_)) return false;
      machine().handles.create(handle_, child_);
    }
    withdraw(mine_.invitation);
    return true;
  }

 private:
  struct Wish {
    int color = 0;
    int key = 0;
    int rank = 0;
    Invitation invitation;
  };

  void join_my_color() {
    std::vector<Wish> members;
    for (const Transfer& transfer : transfers_) {
      Wish wish;
      std::memcpy(static_cast<void*>(&wish), transfer.bytes.data(), sizeof wish);
      if (!transfer.sending && wish.color == mine_.color) members.push_back(wish);
    }
    const auto ahead = std::count_if(members.begin(), members.end(), [this](const Wish& wish) {
      return std::pair(wish.key, wish.rank) < std::pair(mine_.key, mine_.rank);
    });
    child_ = std::make_shared<Communicator>(Communicator{.rank = static_cast<int>(ahead),
                                                         .ranks = static_cast<int>(members.size()),
                                                         .device = device_,
                                                         .blocking = blocking_});
    place_ = members.front().invitation;
    arrive(*child_, place_);
  }

  Wish mine_;
  int device_;
  bool blocking_;
  ncclComm_t* handle_;
  std::vector<Transfer> transfers_;
  std::shared_ptr<Communicator> child_;
  Invitation place_;
};

// Runs the communicator's queued work. Whatever uses it after that is a graph.
bool is_quiet(const Communicator& communicator) {
  Scheduler& scheduler = machine().scheduler;
  const auto unused = [&] { return communicator.users.use_count() == 1; };
  const bool drained = unused() || scheduler.advance(scheduler.last_communication(communicator.device));
  insist(!drained || unused(), "a graph still uses the communicator, so NCCL would wait for ever");
  return unused();
}

void release(ncclComm_t handle, const std::shared_ptr<Communicator>& communicator) {
  block_until([&] { return is_quiet(*communicator); }, "a communicator's work to end");
  gpu(communicator->device).nccl_bytes -= communicator->buffer_bytes;
  machine().handles.destroy<Communicator>(handle);
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return api_call(__func__, ncclInternalError, [&] {
    const int chosen = machine().settings.nccl_version;
    result(version) = chosen != 0 ? chosen : NCCL_VERSION_CODE;
  });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return api_call(__func__, ncclSystemError, [&] {
    result(id) = {};
    const Invitation invitation = invite();
    std::memcpy(id, &invitation, sizeof invitation);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  return api_call(__func__, ncclUnhandledCudaError,
                  [&] { return init_rank(handle, ranks, id, rank, nullptr); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return api_call(__func__, ncclUnhandledCudaError,
                  [&] { return init_rank(handle, ranks, id, rank, config); });
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t* child, ncclConfig_t* config) {
  return api_call(__func__, ncclUnhandledCudaError, [&] {
    const auto parent = idle_communicator(handle);
    forbid_during_capture();
    result(child) = nullptr;
    return finish_or_defer(*parent, Split(*parent, color, key, is_blocking(config, parent->blocking), child));
  });
}

// A dead peer is never reported, as it may not be on real hardware: callers need a deadline of their own.
ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return api_call(__func__, ncclInternalError, [&] {
    const auto communicator = machine().handles.get<Communicator>(handle);
    try {
      if (communicator->unfinished && communicator->unfinished()) communicator->unfinished = nullptr;
    } catch (const Refusal& refusal) {
      if (!refusal.why.empty()) {
        report("NCCL: " + refusal.why);
        ++machine().refusals;
      }
      communicator->unfinished = nullptr;
      communicator->error =
          refusal.from_runtime ? ncclUnhandledCudaError : static_cast<ncclResult_t>(refusal.status);
    }
    result(state) = communicator->unfinished ? ncclInProgress : communicator->error;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return api_call(__func__, ncclInternalError, [&] {
    const auto communicator = idle_communicator(handle);
    require(!std::exchange(communicator->finalized, true), ncclInvalidArgument, "it is already finalized");
    return finish_or_defer(*communicator, [self = communicator.get()] { return is_quiet(*self); });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return api_call(__func__, ncclInternalError, [&] {
    if (handle != nullptr) release(handle, idle_communicator(handle));
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return api_call(__func__, ncclInternalError, [&] {
    if (handle == nullptr) return;
    const auto communicator = machine().handles.get<Communicator>(handle);
    communicator->aborted = true;
    communicator->unfinished = nullptr;
    at_end_of_group([handle, communicator] { release(handle, communicator); });
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* ranks) {
  return api_call(__func__, ncclInvalidArgument, [&] { result(ranks) = idle_communicator(handle)->ranks; });
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return api_call(__func__, ncclInvalidArgument, [&] { result(rank) = idle_communicator(handle)->rank; });
}

const char* ncclGetErrorString(ncclResult_t status) {
  switch (status) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error";
    case ncclSystemError: return "unhandled system error";
    case ncclInternalError: return "internal error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "remote process exited or there was a network error";
    case ncclInProgress: return "NCCL operation in progress";
    default: return "unknown result code";
  }
}

// The reason for a refusal has already been printed.
const char* ncclGetLastError(ncclComm_t /*communicator*/) {
  const std::lock_guard lock(machine_mutex());
  return machine().nccl_warning.c_str();
}
