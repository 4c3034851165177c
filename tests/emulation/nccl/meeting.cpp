#include "tests/emulation/nccl/meeting.h"

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "tests/emulation/machine/machine.h"
#include "tests/emulation/machine/verdict.h"

namespace dpdemo::emulation {

// Starts as zeros. Only the pages that are used take memory.
struct Meeting::Room {
  std::array<Member, most_ranks> members;
  std::array<Mailbox, 3 * most_ranks * most_ranks> mailboxes;
};

namespace {

std::string file_name(const Invitation& invitation) {
  return fmt::format("emulated-nccl-{}.", invitation.serial);
}

std::string path(const Invitation& invitation) {
  return fmt::format("/proc/{}/fd/{}", invitation.process, invitation.file);
}

// The descriptor's number may since have gone to another file.
bool still_stands(const Invitation& invitation) {
  std::array<char, 128> target = {};
  return readlink(path(invitation).c_str(), target.data(), target.size() - 1) > 0 &&
         std::string_view(target.data()).starts_with("/memfd:" + file_name(invitation));
}

std::string describe(const Envelope& envelope) {
  constexpr std::array verbs = {"all-reduce", "reduce-scatter", "all-gather", "message", "split"};
  return fmt::format("{} (count {}, type {}, reduction {})", verbs.at(static_cast<size_t>(envelope.verb)),
                     envelope.count, envelope.type, envelope.reduction);
}

void advance(Transfer& transfer) {
  Mailbox& mailbox = *transfer.mailbox;
  if (mailbox.full == transfer.sending) return;  // the other end's turn
  const size_t length = std::min(mailbox.piece.size(), transfer.bytes.size() - transfer.moved);
  std::byte* place = transfer.bytes.data() + transfer.moved;
  if (transfer.sending) {
    transfer.done = transfer.started && length == 0;
    if (transfer.done) return;
    mailbox.envelope = transfer.envelope;
    std::copy_n(place, length, mailbox.piece.data());
  } else {
    if (mailbox.envelope != transfer.envelope) {
      fatal("NCCL calls do not match: {} here, {} on a peer", describe(transfer.envelope),
            describe(mailbox.envelope));
    }
    std::copy_n(mailbox.piece.data(), length, place);
    if (length >= 1024 && machine().saboteur.strikes("wire")) *place ^= std::byte{1};
    transfer.done = transfer.moved + length == transfer.bytes.size();
  }
  transfer.started = true;
  transfer.moved += length;
  mailbox.full = transfer.sending;
}

}  // namespace

Invitation invite() {
  static uint64_t serial = 0;
  Invitation invitation{.process = getpid(), .serial = ++serial};
  invitation.file = memfd_create(file_name(invitation).c_str(), MFD_CLOEXEC);
  require(invitation.file >= 0, ncclSystemError, "cannot make shared memory");
  return invitation;
}

void withdraw(const Invitation& invitation) {
  if (invitation.process == getpid() && still_stands(invitation)) close(invitation.file);
}

Meeting::Meeting(const Invitation& invitation) {
  const int file = still_stands(invitation) ? open(path(invitation).c_str(), O_RDWR | O_CLOEXEC) : -1;
  require(file >= 0, ncclSystemError,
          "the unique id is not valid, was used before, or its process has ended");
  void* mapping = MAP_FAILED;
  if (ftruncate(file, sizeof(Room)) == 0) {
    mapping = mmap(nullptr, sizeof(Room), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  }
  close(file);
  require(mapping != MAP_FAILED, ncclSystemError, "cannot map shared memory");
  madvise(mapping, sizeof(Room), MADV_DONTDUMP);
  room_ = static_cast<Room*>(mapping);
}

Meeting::~Meeting() { munmap(room_, sizeof(Room)); }

Member& Meeting::member(int rank) { return room_->members.at(rank); }

Mailbox& Meeting::mailbox(Verb verb, int from, int to) {
  const int queue = verb == Verb::split ? 2 : verb == Verb::send_receive ? 1 : 0;
  return room_->mailboxes.at((queue * most_ranks + from) * most_ranks + to);
}

bool advance_transfers(std::vector<Transfer>& transfers) {
  // Messages through one mailbox go in order.
  std::set<std::pair<const Mailbox*, bool>> busy;
  for (Transfer& transfer : transfers) {
    if (transfer.done || busy.contains({transfer.mailbox, transfer.sending})) continue;
    advance(transfer);
    if (!transfer.done) busy.insert({transfer.mailbox, transfer.sending});
  }
  return busy.empty();
}

}  // namespace dpdemo::emulation
