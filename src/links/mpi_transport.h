#pragma once

#include <vector>

#include "core/units.h"
#include "links/mpi_module.h"
#include "links/transport.h"

namespace dpdemo {

// The ring's chunks as MPI messages. MPI has collectives of its own, but each library adds in its own order,
// and none promises every member the same bits.
class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(Mpi& mpi) : mpi_(mpi) {}

  int ranks() const override { return mpi_.size(); }
  int64_t chunk_bytes() const override { return MiB; }
  void exchange(const Swap& swap, const Use& use) override;

 private:
  Mpi& mpi_;
  // Our own, because MPI may go on using them after a failure has freed the caller's.
  std::vector<std::byte> outgoing_ = std::vector<std::byte>(MiB);
  std::vector<std::byte> incoming_ = std::vector<std::byte>(MiB);
};

}  // namespace dpdemo
