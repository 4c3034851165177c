#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "links/mpi_module.h"
#include "runtime/stall_watch.h"

namespace dpdemo {

// What the ranks of a cluster tell each other about themselves, beside the data.
struct Notice {
  enum class Kind {
    vitals,
    failed,   // the run has, with this error
    told,     // the same, and the user knows
    goodbye,  // the sender's last
  };

  Kind kind = Kind::vitals;
  Vitals vitals;
  Failure failure = Failure::internal;
  std::array<char, 3000> text{};  // short enough for MPI to send without waiting for the receiver
};

// Sends notices to all other ranks, and takes theirs. It never waits.
class Notices {
 public:
  explicit Notices(Mpi& mpi);

  void broadcast(const Notice& notice);

  bool all_sent();
  std::optional<Notice> take_from(int peer);

 private:
  struct Parcel {
    Notice notice;
    std::unique_ptr<Mpi::Request> request;
  };

  void listen_to(int peer);
  bool all_sent_to(int peer);

  Mpi& mpi_;
  std::vector<std::deque<Parcel>> outgoing_;  // by peer
  std::vector<Parcel> incoming_;              // by peer
};

}  // namespace dpdemo
