#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace dpdemo {

// All that we need of MPI: messages that never block. It lives in libdpdemo_mpi.so, which is loaded only
// under mpirun or srun, so that dpdemo starts where there is no MPI. Any thread may call it. Errors are
// Failure::device.
class Mpi {
 public:
  // Messages between two ranks match in order, within each tag.
  enum class Tag { data, notice };

  // A message under way. MPI uses its buffer until it is done, even if the request is dropped before.
  class Request {
   public:
    virtual ~Request() = default;
    // Asking is also what moves MPI's messages along.
    virtual bool done() = 0;
    virtual int64_t received_bytes() const = 0;
  };

  virtual ~Mpi() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual std::unique_ptr<Request> send(std::span<const std::byte> message, int peer, Tag tag) = 0;
  // The message may be shorter than the buffer.
  virtual std::unique_ptr<Request> receive(std::span<std::byte> buffer, int peer, Tag tag) = 0;

  // All ranks call this last. It blocks.
  virtual void finalize() = 0;
};

}  // namespace dpdemo

// Starts MPI, which blocks until all ranks have come.
extern "C" dpdemo::Mpi* dpdemo_start_mpi();
