#include "backends/cuda/streams.h"

#include <chrono>
#include <thread>

#include "core/error.h"
#include "core/pulse.h"

namespace dpdemo::cuda {
namespace {

constexpr std::array all_streams{Stream::compute, Stream::link, Stream::input};
constexpr std::array side_streams{Stream::link, Stream::input};
constexpr std::string_view stuck_device =
    "the GPU. Another rank may have died or be stuck; `dpdemo doctor` tests the cards and their links";

using GraphOutline = Owned<cudaGraph_t, cudaGraphDestroy>;

}  // namespace

OwnedEvent create_event(EventUse use) {
  return create<OwnedEvent>("cudaEventCreateWithFlags", cudaEventCreateWithFlags,
                            use == EventUse::timing ? cudaEventDefault : cudaEventDisableTiming);
}

bool is_done(cudaError_t status, std::string_view call) {
  if (status == cudaErrorNotReady) {
    static_cast<void>(cudaGetLastError());
    return false;
  }
  check(status, call);
  return true;
}

Streams::Streams(int card, double timeout_seconds) : card_(card), timeout_seconds_(timeout_seconds) {
  activate();
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  for (Stream stream : all_streams) {
    // A collective takes only a few multiprocessors, but other ranks wait until it has them.
    const int priority = stream == Stream::link ? highest : lowest;
    auto& owner = streams_.at(static_cast<size_t>(stream));
    owner = create<Owned<cudaStream_t, cudaStreamDestroy>>(
        "cudaStreamCreateWithPriority", cudaStreamCreateWithPriority, cudaStreamNonBlocking, priority);
  }
  order_ = create_event(EventUse::ordering);
}

void Streams::activate() const {
  if (failure_) std::rethrow_exception(failure_);
  check(cudaSetDevice(card_), "cudaSetDevice");
}

cudaStream_t Streams::operator[](Stream stream) const {
  activate();
  return handle(stream);
}

// A wait takes the event as it stands at the call, so one event serves every such pair.
void Streams::order(Stream first, Stream then) {
  check(cudaEventRecord(order_.get(), (*this)[first]), "cudaEventRecord");
  check(cudaStreamWaitEvent((*this)[then], order_.get(), cudaEventWaitDefault), "cudaStreamWaitEvent");
}

// ---- Waiting ----

void Streams::wait_until(const std::function<bool()>& done, double seconds, std::string_view what) {
  using namespace std::chrono_literals;
  activate();
  const Waiting waiting;
  const auto start = std::chrono::steady_clock::now();
  try {
    while (true) {
      const bool finished = done();
      if (link_ != nullptr) link_->check_health();  // second, as work can also finish by failing
      if (finished) return;
      fail_if_abandoned();
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      if (waited.count() > seconds) {
        fail(Failure::device, "GPU {} timed out after {:g} s while waiting for {}.", card_, seconds, what);
      }
      // A short wait must end promptly, and a long one should leave the core to the data loader.
      if (waited < 2ms) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(50us);
      }
    }
  } catch (...) {
    failure_ = std::current_exception();
    throw;  // close() aborts the link, by when the error has been reported
  }
}

void Streams::wait(cudaEvent_t event) {
  wait_until([&] { return is_done(cudaEventQuery(event), "cudaEventQuery"); }, timeout_seconds_,
             stuck_device);
}

void Streams::wait(Stream stream) {
  cudaStream_t handle = (*this)[stream];
  wait_until([&] { return is_done(cudaStreamQuery(handle), "cudaStreamQuery"); }, timeout_seconds_,
             stuck_device);
}

void Streams::finish() {
  for (Stream stream : all_streams) wait(stream);
}

// Graphs go first: NCCL does not let go of a communicator while a graph refers to it.
void Streams::give_up() noexcept {
  graphs_.clear();
  if (link_ != nullptr) link_->abort();
}

void Streams::close() noexcept {
  static_cast<void>(cudaSetDevice(card_));
  // When an error is on its way out, the other ranks may never match the collectives that we have queued.
  bool clean = std::uncaught_exceptions() == 0;
  try {
    if (clean) finish();
  } catch (const std::exception&) {
    clean = false;
  }
  if (!clean) {
    give_up();
    for (const auto& stream : streams_) static_cast<void>(cudaStreamSynchronize(stream.get()));
  }
  graphs_.clear();
  link_ = nullptr;
}

// ---- Graphs ----

OwnedGraph Streams::record_graph(const Task& task) {
  expect(!capturing_, "captures do not nest");
  cudaStream_t origin = (*this)[Stream::compute];
  // In the default mode, a capture would also forbid calls that NCCL's own threads make.
  check(cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  capturing_ = true;
  size_t forked = 0;
  std::exception_ptr error;
  try {
    // A stream joins a capture by waiting for it. Work on one that had not would run now, and never again.
    for (; forked < side_streams.size(); ++forked) order(Stream::compute, side_streams.at(forked));
    task();
    for (Stream side : side_streams) order(side, Stream::compute);
  } catch (...) {
    // The capture must be ended in any case, and it cannot end properly with a stream left out.
    error = std::current_exception();
    for (size_t joined = 0; joined < forked; ++joined) {
      static_cast<void>(cudaEventRecord(order_.get(), handle(side_streams.at(joined))));
      static_cast<void>(cudaStreamWaitEvent(origin, order_.get(), cudaEventWaitDefault));
    }
  }
  cudaGraph_t recorded = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(origin, &recorded);
  const GraphOutline outline(recorded);
  capturing_ = false;
  if (error) {
    static_cast<void>(cudaGetLastError());
    std::rethrow_exception(error);
  }
  check(ended, "cudaStreamEndCapture");

  auto graph = create<OwnedGraph>("cudaGraphInstantiateWithFlags", cudaGraphInstantiateWithFlags, recorded,
                                  cudaGraphInstantiateFlagUseNodePriority);
  check(cudaGraphUpload(graph.get(), origin), "cudaGraphUpload");  // or the first launch would do it
  return graph;
}

Task Streams::capture(const Task& task) {
  cudaGraphExec_t graph = graphs_.emplace_back(record_graph(task)).get();
  // The copy of `task` keeps alive whatever the graph's nodes refer to.
  return [this, graph, task] {
    // The whole graph is launched into the compute stream, yet its collectives must keep their place among
    // those on the link stream. The input stream stays free to fetch the next batch meanwhile.
    const bool linked = link_ != nullptr && link_->size() > 1;
    if (linked) order(Stream::link, Stream::compute);
    check(cudaGraphLaunch(graph, (*this)[Stream::compute]), "cudaGraphLaunch");
    if (linked) order(Stream::compute, Stream::link);
  };
}

}  // namespace dpdemo::cuda
