#include "backends/cuda/nccl_link.h"

#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <set>
#include <thread>

#include "core/error.h"
#include "core/pulse.h"

// Our communicators are non-blocking, as only then is it safe to abort one whose peer has died. Any call may
// return ncclInProgress, and leave a thread of NCCL's to put the work on the stream.
namespace dpdemo::cuda {
namespace {

constexpr std::string_view link_advice =
    "Try NCCL_P2P_DISABLE=1 or --link host; in a container, enlarge /dev/shm (--shm-size). NCCL_DEBUG=INFO "
    "tells more";

void check_nccl(ncclResult_t result, std::string_view call) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string_view reason = ncclGetLastError(nullptr);
  const bool memory = reason.find("out of memory") != std::string_view::npos;
  fail(memory ? Failure::memory : Failure::device, "{} failed: {}{}{}. {}.", call, ncclGetErrorString(result),
       reason.empty() ? "" : ": ", reason,
       memory ? "NCCL needs memory beside the plan's: use a smaller --batch or --micro-batch" : link_advice);
}

// Whether the last call on a communicator has completed. Throws if anything on it has failed.
bool is_settled(ncclComm_t communicator, std::string_view call) {
  ncclResult_t state = ncclSuccess;
  check_nccl(ncclCommGetAsyncError(communicator, &state), "ncclCommGetAsyncError");
  check_nccl(state, call);
  return state == ncclSuccess;
}

bool is_member(const Group& group, int rank) { return std::binary_search(group.begin(), group.end(), rank); }

int version_code() {
  int code = 0;
  check_nccl(ncclGetVersion(&code), "ncclGetVersion");
  return code;
}

// NCCL 2.26, which comes with PyTorch 2.7, hangs at random with non-blocking communicators.
bool must_block() { return version_code() / 100 == 226; }

}  // namespace

std::string nccl_version() {
  const int code = version_code();
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

// ---- Connecting ----

void NcclLink::connect(Link& host, const std::vector<Group>& groups) {
  // By default NCCL connects an algorithm when a message size first calls for it, in the middle of a step.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);
  // In a capture it would also try to register our buffers with the peers. That fails with warnings for
  // memory from cudaMalloc on NVSwitch machines, and has hung graphs across a network.
  setenv("NCCL_GRAPH_REGISTER", "0", /*overwrite=*/0);
  streams_.activate();
  scratch_ = allocate_on_card(size_ * int64_t{sizeof(float)});

  std::set<Group> distinct(groups.begin(), groups.end());  // sorted, so in one order on all ranks
  distinct.insert(everyone());                             // sends and receives use this one
  std::vector<Group> ours;
  for (const Group& group : distinct) {
    if (group.size() > 1 && is_member(group, rank_)) ours.push_back(group);
  }
  own_pulse->must_abort = true;
  for (const Group& group : ours) join(host, group);
  rehearse(ours);
}

void NcclLink::join(Link& host, const Group& group) {
  // The first member makes the address at which the others will find it.
  std::vector<ncclUniqueId> ids(group.size());
  if (rank_ == group.front()) check_nccl(ncclGetUniqueId(ids.data()), "ncclGetUniqueId");
  host.all_gather(reinterpret_cast<std::byte*>(ids.data()), sizeof(ncclUniqueId), group);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = must_block() ? 1 : 0;
  ncclComm_t communicator = nullptr;
  const ncclResult_t result = ncclCommInitRankConfig(&communicator, static_cast<int>(group.size()),
                                                     ids.front(), place_in(group), &config);
  if (communicator != nullptr) communicators_[group] = communicator;  // even a failed one must be aborted
  check_nccl(result, "ncclCommInitRankConfig");
  settle(communicator, "ncclCommInitRankConfig");
}

// A first use makes connections, which takes memory and needs the peer. That belongs here, not in a capture.
// It is also where broken peer access shows, as a hang or as a wrong sum.
void NcclLink::rehearse(const std::vector<Group>& groups) {
  auto* values = static_cast<float*>(scratch_.get());
  auto* bytes = static_cast<std::byte*>(scratch_.get());
  cudaStream_t stream = streams_[Stream::link];
  const auto wait = [&] {
    streams_.wait_until([&] { return is_done(cudaStreamQuery(stream), "cudaStreamQuery"); },
                        std::min(streams_.timeout_seconds(), 60.0),
                        fmt::format("NCCL's first message. Peer access may be broken. {}", link_advice));
  };

  for (const Group& group : groups) {
    std::vector<float> ones(group.size(), 1);
    check(cudaMemcpyAsync(values, ones.data(), ones.size() * sizeof(float), cudaMemcpyHostToDevice, stream),
          "cudaMemcpyAsync");
    reduce_scatter(values, 1, group);
    all_gather(bytes, sizeof(float), group);
    all_reduce(values, std::ssize(group), group);
    wait();
    float sum = 0;
    check(cudaMemcpyAsync(&sum, values, sizeof(sum), cudaMemcpyDeviceToHost, stream), "cudaMemcpyAsync");
    wait();
    if (sum != static_cast<float>(group.size() * group.size())) {
      fail(Failure::device, "NCCL gave a wrong sum in a test. Peer access may be broken. {}.", link_advice);
    }
  }

  // Each connection costs memory, so only likely partners meet now: a pipeline's neighbours, and groups of
  // two. Everyone goes through the pairs in the same order, so nobody waits in a circle.
  for (int peer = 0; peer < size_; ++peer) {
    const Group pair{std::min(peer, rank_), std::max(peer, rank_)};
    if (std::abs(peer - rank_) != 1 && !communicators_.contains(pair)) continue;
    if (rank_ < peer) send(bytes, 1, peer);
    receive(bytes, 1, peer);
    if (rank_ > peer) send(bytes, 1, peer);
  }
  wait();
}

// ---- Collectives ----

void NcclLink::settle(ncclComm_t communicator, std::string_view name) {
  streams_.wait_until([&] { return is_settled(communicator, name); }, streams_.timeout_seconds(),
                      fmt::format("the other ranks in {}", name));
}

template <class Call>
void NcclLink::enqueue(const Group& group, std::string_view name, Call call) {
  cudaStream_t stream = streams_[Stream::link];
  const auto found = communicators_.find(group);
  expect(found != communicators_.end(), "connect was told of every group");
  check_nccl(call(found->second, stream), name);
  // An event recorded before then would come ahead of the work that it is meant to follow. Success proves
  // nothing: in some versions, ncclSend and ncclRecv report it while they are still in progress.
  settle(found->second, name);
}

void NcclLink::all_reduce(float* data, int64_t count, const Group& group) {
  if (group.size() == 1) return;
  enqueue(group, "ncclAllReduce", [&](ncclComm_t communicator, cudaStream_t stream) {
    return ncclAllReduce(data, data, count, ncclFloat, ncclSum, communicator, stream);
  });
}

// NCCL works in place when the one-part buffer is this rank's own part of the whole.
void NcclLink::reduce_scatter(float* data, int64_t part_count, const Group& group) {
  if (group.size() == 1) return;
  float* own_part = data + place_in(group) * part_count;
  enqueue(group, "ncclReduceScatter", [&](ncclComm_t communicator, cudaStream_t stream) {
    return ncclReduceScatter(data, own_part, part_count, ncclFloat, ncclSum, communicator, stream);
  });
}

void NcclLink::all_gather(std::byte* data, int64_t part_bytes, const Group& group) {
  if (group.size() == 1) return;
  const std::byte* own_part = data + place_in(group) * part_bytes;
  enqueue(group, "ncclAllGather", [&](ncclComm_t communicator, cudaStream_t stream) {
    return ncclAllGather(own_part, data, part_bytes, ncclUint8, communicator, stream);
  });
}

void NcclLink::send(const std::byte* data, int64_t bytes, int peer) {
  enqueue(everyone(), "ncclSend", [&](ncclComm_t communicator, cudaStream_t stream) {
    return ncclSend(data, bytes, ncclUint8, peer, communicator, stream);
  });
}

void NcclLink::receive(std::byte* data, int64_t bytes, int peer) {
  enqueue(everyone(), "ncclRecv", [&](ncclComm_t communicator, cudaStream_t stream) {
    return ncclRecv(data, bytes, ncclUint8, peer, communicator, stream);
  });
}

// ---- Ending ----

void NcclLink::check_health() {
  for (const auto& entry : communicators_) is_settled(entry.second, "NCCL");
}

void NcclLink::abort() noexcept {
  if (communicators_.empty()) return;
  // As one group: an abort waits for its communicator's kernels, which may be queued behind another's.
  const bool grouped = communicators_.size() > 1 && ncclGroupStart() == ncclSuccess;
  for (const auto& entry : communicators_) static_cast<void>(ncclCommAbort(entry.second));
  if (grouped) static_cast<void>(ncclGroupEnd());
  communicators_.clear();
}

// Finalizing lets the peers finish with our buffers. It needs them all, so we do not wait long for it.
NcclLink::~NcclLink() {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + std::min(streams_.timeout_seconds(), 5.0) * 1s;
  try {
    while (!communicators_.empty()) {
      ncclComm_t communicator = communicators_.begin()->second;
      check_nccl(ncclCommFinalize(communicator), "ncclCommFinalize");
      while (!is_settled(communicator, "ncclCommFinalize")) {
        if (std::chrono::steady_clock::now() > deadline) fail(Failure::device, "a rank has not finalized");
        std::this_thread::sleep_for(1ms);
      }
      communicators_.erase(communicators_.begin());
      check_nccl(ncclCommDestroy(communicator), "ncclCommDestroy");
    }
  } catch (const std::exception&) {
    abort();  // our own work is done, so nothing is lost
  }
  own_pulse->must_abort = false;
}

}  // namespace dpdemo::cuda
