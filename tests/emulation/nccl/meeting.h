#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

// The shared memory through which a communicator's processes talk.
namespace dpdemo::emulation {

constexpr int most_ranks = 16;

enum class Verb : int32_t { all_reduce, reduce_scatter, all_gather, send_receive, split };

// What the two ends of a message must agree on.
struct Envelope {
  Verb verb = Verb::all_reduce;
  int32_t type = 0;
  int32_t reduction = 0;
  uint64_t count = 0;
  bool operator==(const Envelope&) const = default;
};

// Carries one piece of a message at a time, one way.
struct Mailbox {
  std::atomic<bool> full;
  Envelope envelope;
  std::array<std::byte, 1 << 20> piece;
};

struct Member {
  std::atomic<int32_t> claimed;
  std::atomic<bool> arrived;
  int32_t process;
  int32_t bus;
  int32_t ranks;
  uint64_t host;
};

// Says where a meeting is: it is a file descriptor of the process that called it, reached through /proc.
// The memory has no name anywhere else, so it goes when its last user does, however that ends.
struct Invitation {
  int32_t process = 0;
  int32_t file = -1;
  uint64_t serial = 0;
};

Invitation invite();
// Closes the file if this process owns it. Those who have already come keep the memory.
void withdraw(const Invitation& invitation);

class Meeting {
 public:
  explicit Meeting(const Invitation& invitation);
  ~Meeting();
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;

  Member& member(int rank);
  // Collectives, messages between two ranks and splits do not queue behind each other.
  Mailbox& mailbox(Verb verb, int from, int to);

 private:
  struct Room;
  Room* room_ = nullptr;
};

// One message on its way out or in.
struct Transfer {
  Mailbox* mailbox = nullptr;
  bool sending = false;
  Envelope envelope;
  std::vector<std::byte> bytes;
  size_t moved = 0;
  bool started = false;
  bool done = false;
};

// Moves what can be moved without waiting, and returns whether all are done. A send is done only when the
// peer has taken all of it.
bool advance_transfers(std::vector<Transfer>& transfers);

}  // namespace dpdemo::emulation
