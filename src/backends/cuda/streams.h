#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <string_view>
#include <vector>

#include "backends/cuda/status.h"
#include "runtime/device.h"

namespace dpdemo::cuda {

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

OwnedEvent create_event(EventUse use);

// A link whose work runs on the link stream, where it can fail or get stuck after its call has returned.
class StreamLink : public Link {
 public:
  // Throws if some of that work has failed.
  virtual void check_health() = 0;
  // Gives up the work that is left, so that the streams can drain.
  virtual void abort() noexcept = 0;

 protected:
  int place_in(const Group& group) const {
    return static_cast<int>(std::find(group.begin(), group.end(), rank()) - group.begin());
  }
};

// A card's three streams, the graphs captured from them, and the host's waiting for them.
class Streams {
 public:
  Streams(int card, double timeout_seconds);

  // Makes our card the calling thread's current one. Throws again if a wait has failed before.
  void activate() const;
  // Activates the card too.
  cudaStream_t operator[](Stream stream) const;
  double timeout_seconds() const { return timeout_seconds_; }

  // The waits will keep an eye on this link, and close() aborts it if they have failed. It must live until
  // then.
  void watch(StreamLink& link) { link_ = &link; }

  // The host never blocks inside CUDA, where a dead peer would leave it for ever. It polls instead.
  // `what` ends the sentence "timed out while waiting for".
  void wait_until(const std::function<bool()>& done, double seconds, std::string_view what);
  void wait(cudaEvent_t event);
  void wait(Stream stream);
  void finish();

  // Whether work put on the streams now goes into a graph instead of running.
  bool capturing() const { return capturing_; }
  OwnedGraph record_graph(const Task& task);
  // The same as a task. We keep the graph, as it must be destroyed before the link that it uses.
  Task capture(const Task& task);

  // Ends all work, by aborting the link if it must. After that, whatever the work used can be freed.
  void close() noexcept;

 private:
  cudaStream_t handle(Stream stream) const { return streams_.at(static_cast<size_t>(stream)).get(); }
  void order(Stream first, Stream then);
  void give_up() noexcept;

  int card_;
  double timeout_seconds_;
  std::array<Owned<cudaStream_t, cudaStreamDestroy>, stream_count> streams_;
  OwnedEvent order_;
  std::vector<OwnedGraph> graphs_;
  StreamLink* link_ = nullptr;
  bool capturing_ = false;
  std::exception_ptr failure_;
};

// For cudaStreamQuery and cudaEventQuery: true if the work is done, false if not yet. Throws if it failed.
bool is_done(cudaError_t status, std::string_view call);

}  // namespace dpdemo::cuda
