#include "links/notices.h"

#include <cstddef>
#include <cstring>

namespace dpdemo {

Notices::Notices(Mpi& mpi) : mpi_(mpi), outgoing_(mpi.size()), incoming_(mpi.size()) {
  for (int peer = 0; peer < mpi_.size(); ++peer) {
    if (peer != mpi_.rank()) listen_to(peer);
  }
}

void Notices::listen_to(int peer) {
  Parcel& parcel = incoming_[peer];
  parcel.request = mpi_.receive(std::as_writable_bytes(std::span(&parcel.notice, 1)), peer, Mpi::Tag::notice);
}

void Notices::broadcast(const Notice& notice) {
  const size_t bytes = offsetof(Notice, text) + std::strlen(notice.text.data()) + 1;
  for (int peer = 0; peer < mpi_.size(); ++peer) {
    // Vitals would pile up for a peer that takes none.
    if (peer == mpi_.rank() || (!all_sent_to(peer) && notice.kind == Notice::Kind::vitals)) continue;
    Parcel& parcel = outgoing_[peer].emplace_back(Parcel{notice});
    parcel.request =
        mpi_.send(std::as_bytes(std::span(&parcel.notice, 1)).first(bytes), peer, Mpi::Tag::notice);
  }
}

bool Notices::all_sent_to(int peer) {
  std::deque<Parcel>& queue = outgoing_[peer];
  while (!queue.empty() && (!queue.front().request || queue.front().request->done())) queue.pop_front();
  return queue.empty();
}

bool Notices::all_sent() {
  bool sent = true;
  for (int peer = 0; peer < mpi_.size(); ++peer) sent = all_sent_to(peer) && sent;
  return sent;
}

std::optional<Notice> Notices::take_from(int peer) {
  Parcel& parcel = incoming_[peer];
  if (!parcel.request || !parcel.request->done()) return std::nullopt;
  const Notice notice = parcel.notice;
  parcel.request.reset();
  if (notice.kind != Notice::Kind::goodbye) listen_to(peer);  // MPI must end with no receive left open
  return notice;
}

}  // namespace dpdemo
