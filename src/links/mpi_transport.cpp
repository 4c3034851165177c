#include "links/mpi_transport.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/pulse.h"

namespace dpdemo {
namespace {

// MPI_Wait would spin on the core that the backward pass needs, and for ever if the link is cut.
void wait_for(Mpi::Request& request) {
  using namespace std::chrono_literals;
  const Waiting waiting;
  const auto start = std::chrono::steady_clock::now();
  while (!request.done()) {
    fail_if_abandoned();
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < 50us) continue;
    std::this_thread::sleep_for(waited < 20ms ? 20us : 500us);
  }
}

}  // namespace

// Both messages start before either is awaited. MPI need not buffer a send, so a ring in which everyone
// waited for theirs first would never move.
void MpiTransport::exchange(const Swap& swap, const Use& use) {
  fail_if_abandoned();
  std::unique_ptr<Mpi::Request> receiving;
  if (swap.incoming_bytes > 0) receiving = mpi_.receive(incoming_, swap.from, Mpi::Tag::data);
  if (!swap.outgoing.empty()) {
    std::ranges::copy(swap.outgoing, outgoing_.begin());
    wait_for(*mpi_.send(std::span(outgoing_).first(swap.outgoing.size()), swap.to, Mpi::Tag::data));
  }
  if (receiving) {
    wait_for(*receiving);
    check_size(swap, receiving->received_bytes());
    use(incoming_.data());
  }
}

}  // namespace dpdemo
