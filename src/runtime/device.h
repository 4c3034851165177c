#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor_type.h"
#include "graph/ops.h"
#include "plan/stream.h"
#include "runtime/link.h"

namespace dpdemo {

// A tensor in a device's memory. An absent optional operand has no data.
struct Array : TensorType {
  std::byte* data = nullptr;

  explicit operator bool() const { return data != nullptr; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// An operator's tensors, in the order that graph/ops.h gives. All are aligned to 256 bytes, except for
// operands of one number. The workspace is scratch that keeps nothing from one operator to the next.
struct Operands {
  std::vector<Array> in;
  std::vector<Array> out;
  std::span<std::byte> workspace;

  const Array& operator[](op::Slot operand) const { return operand.of(*this); }
};

// Puts work on a device's streams and returns at once.
using Task = std::function<void()>;

// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;

  virtual void record(Stream stream) = 0;
  // Work put on `stream` from now on starts after the latest record.
  virtual void hold(Stream stream) = 0;
  // Blocks the host until the latest record is reached. Throws if the device or its link has failed.
  virtual void wait() = 0;
  // For two timing events that have both been reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

enum class EventUse { ordering, timing };
enum class Direction { to_device, to_host };

// What the driver or the operating system has seen of a device.
struct DeviceUsage {
  int64_t peak_bytes = 0;
  std::string peak_source;             // what was measured, in a few words
  std::vector<std::string> throttled;  // "heat", "power"
};

// One GPU, or one set of CPU cores. One host thread drives it.
class Device {
 public:
  virtual ~Device() = default;

  // Zeroed memory that lasts as long as the device, aligned to 256 bytes. Fails with Failure::memory.
  virtual std::byte* allocate(int64_t bytes) = 0;
  // The same in host memory that copies can overlap with: pinned, on a GPU.
  virtual std::byte* allocate_host(int64_t bytes) = 0;

  // Does all the slow work for an operator, such as choosing an algorithm. The task runs it on the compute
  // stream and allocates nothing. Preparing may run the operator, and so overwrite any of its operands:
  // prepare everything first, and write the weights afterwards.
  virtual Task prepare(const Op& op, const Operands& operands) = 0;

  // The host side must come from allocate_host, and stay untouched until the copy has run.
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes, Direction direction,
                    Stream stream) = 0;
  // Blocking copies from and to any host memory. They wait for all streams first.
  virtual void write(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void read(std::span<std::byte> to, const std::byte* from) = 0;

  virtual std::unique_ptr<Event> make_event(EventUse use) = 0;
  // Blocks the host until all streams are empty.
  virtual void finish() = 0;

  // Returns a task that does what `task` does, with less work for the host: a CUDA graph. `task` must start
  // from the compute stream and join the other streams into it before it ends. Its timing events work as
  // before; its ordering events are of use only within it.
  virtual Task capture(Task task) = 0;

  // Joins the other ranks. All call it together, after their last allocate and prepare, and before capture.
  // `host` outlives the device. `groups` lists every group that any rank uses, the same on all ranks.
  virtual void connect(Link& host, const std::vector<Group>& groups) = 0;
  virtual Link& link() = 0;
  // The route that link() really takes, as in "NCCL over NVLink".
  virtual std::string route() const = 0;

  virtual DeviceUsage usage() = 0;
};

}  // namespace dpdemo
