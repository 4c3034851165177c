#include "links/mpi_module.h"

#include <mpi.h>

#include <array>
#include <mutex>

#include "core/error.h"

namespace dpdemo {
namespace {

// Every MPI lets threads call it one at a time, and not every one lets them call at once.
std::mutex one_at_a_time;

void check(int code, const char* call, int peer = -1) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  const bool known = MPI_Error_string(code, text.data(), &length) == MPI_SUCCESS;
  fail(Failure::device, "{} failed{}: {}", call,
       peer < 0 ? "" : fmt::format(" on the link to device {}", peer),
       known ? std::string(text.data(), length) : fmt::format("error {}", code));
}

class Message final : public Mpi::Request {
 public:
  explicit Message(int peer) : peer_(peer) {}

  MPI_Request* handle() { return &request_; }

  bool done() override {
    if (done_ != 0) return true;
    const std::lock_guard lock(one_at_a_time);
    check(MPI_Test(&request_, &done_, &status_), "MPI_Test", peer_);
    return done_ != 0;
  }

  int64_t received_bytes() const override {
    const std::lock_guard lock(one_at_a_time);
    int count = 0;
    check(MPI_Get_count(&status_, MPI_BYTE, &count), "MPI_Get_count", peer_);
    return count;
  }

 private:
  int peer_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  MPI_Status status_{};
  int done_ = 0;
};

class World final : public Mpi {
 public:
  World() {
    int provided = MPI_THREAD_SINGLE;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
    if (provided < MPI_THREAD_SERIALIZED)
      fail(Failure::device, "this MPI was built without support for threads. Build dpdemo with another.");
    // By default an error ends the process from inside MPI.
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    check(MPI_Comm_rank(MPI_COMM_WORLD, &rank_), "MPI_Comm_rank");
    check(MPI_Comm_size(MPI_COMM_WORLD, &size_), "MPI_Comm_size");
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Request> send(std::span<const std::byte> message, int peer, Tag tag) override {
    auto request = std::make_unique<Message>(peer);
    const std::lock_guard lock(one_at_a_time);
    check(MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, peer, static_cast<int>(tag),
                    MPI_COMM_WORLD, request->handle()),
          "MPI_Isend", peer);
    return request;
  }

  std::unique_ptr<Request> receive(std::span<std::byte> buffer, int peer, Tag tag) override {
    auto request = std::make_unique<Message>(peer);
    const std::lock_guard lock(one_at_a_time);
    check(MPI_Irecv(buffer.data(), static_cast<int>(buffer.size()), MPI_BYTE, peer, static_cast<int>(tag),
                    MPI_COMM_WORLD, request->handle()),
          "MPI_Irecv", peer);
    return request;
  }

  void finalize() override {
    if (MPI_Finalize() != MPI_SUCCESS) fail(Failure::device, "MPI_Finalize failed");
  }

 private:
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace
}  // namespace dpdemo

extern "C" [[gnu::visibility("default")]] dpdemo::Mpi* dpdemo_start_mpi() {
  static dpdemo::World world;
  return &world;
}
