#include "core/random.h"
#include "tests/emulation/machine/call.h"
#include "tests/emulation/nccl/operation.h"
#include "tests/emulation/runtime/stream.h"

using namespace dpdemo::emulation;

namespace {

// The calls between ncclGroupStart and ncclGroupEnd. A call outside them is a group of one.
struct Group {
  int depth = 0;
  std::vector<Operation> operations;
  std::shared_ptr<Stream> stream;
  std::vector<std::function<void()>> endings;
};

thread_local Group open_group;

ncclResult_t launch(const Group& group) {
  for (const auto& ending : group.endings) ending();
  if (group.operations.empty() || machine().failing) return ncclSuccess;
  Communicator& communicator = *group.operations.front().communicator;
  const auto put_on_stream = [group] {
    enqueue(*group.stream, {.step = GroupStep(group.operations),
                            .communicator = group.operations.front().communicator.get()});
    return true;
  };
  // A non-blocking communicator may return before its work is on the stream. NCCL does so when it has to
  // connect to peers, as on first use; here it also does so now and then.
  const uint64_t number = communicator.launches++;
  if (number == 0 || dpdemo::random_bits(machine().settings.seed, number) % 4 == 0) {
    const ncclResult_t status = finish_or_defer(communicator, put_on_stream);
    // Some versions lose the ncclInProgress of a lone send or receive (github.com/NVIDIA/nccl/issues/1495).
    const bool lone_message =
        group.operations.size() == 1 && group.operations.front().envelope.verb == Verb::send_receive;
    return lone_message ? ncclSuccess : status;
  }
  put_on_stream();
  return ncclSuccess;
}

ncclResult_t issue(const char* name, ncclComm_t handle, cudaStream_t stream_handle, Operation operation) {
  return api_call(name, ncclUnhandledCudaError, [&] {
    operation.communicator = idle_communicator(handle);
    const Communicator& communicator = *operation.communicator;
    const Envelope& envelope = operation.envelope;
    operation.use = communicator.users;
    const auto stream = find_stream(stream_handle);
    require(!communicator.finalized, ncclInvalidUsage, "the communicator is finalized");
    require(stream->device == communicator.device, ncclUnhandledCudaError,
            "the communicator is on device {} and the stream on device {}", communicator.device,
            stream->device);
    require(
        envelope.verb != Verb::send_receive || (operation.peer >= 0 && operation.peer < communicator.ranks),
        ncclInvalidArgument, "there is no rank {} of {}", operation.peer, communicator.ranks);
    require(envelope.reduction >= 0 && envelope.reduction < ncclNumOps, ncclInvalidArgument,
            "unknown reduction");
    operation.check_buffers();
    connect(*operation.communicator, envelope.verb == Verb::send_receive ? operation.peer : collectives);
    if (open_group.depth == 0) return launch({.operations = {operation}, .stream = stream});
    insist(!open_group.stream || open_group.stream == stream,
           "an NCCL group on several streams is not emulated");
    open_group.stream = stream;
    open_group.operations.push_back(operation);
    return ncclSuccess;
  });
}

}  // namespace

void dpdemo::emulation::at_end_of_group(const std::function<void()>& ending) {
  if (open_group.depth == 0) return ending();
  open_group.endings.push_back(ending);
}

ncclResult_t ncclGroupStart() {
  return api_call(__func__, ncclInternalError, [] { ++open_group.depth; });
}

ncclResult_t ncclGroupEnd() {
  return api_call(__func__, ncclUnhandledCudaError, [] {
    require(open_group.depth > 0, ncclInvalidUsage, "no group is open");
    return --open_group.depth > 0 ? ncclSuccess : launch(std::exchange(open_group, {}));
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, communicator, stream,
               {.envelope = {Verb::all_reduce, type, reduction, count}, .from = from, .to = to});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, communicator, stream,
               {.envelope = {Verb::reduce_scatter, type, reduction, count}, .from = from, .to = to});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, communicator, stream,
               {.envelope = {Verb::all_gather, type, 0, count}, .from = from, .to = to});
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return issue(
      __func__, communicator, stream,
      {.envelope = {Verb::send_receive, type, 0, count}, .from = from, .peer = peer, .is_send = true});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return issue(__func__, communicator, stream,
               {.envelope = {Verb::send_receive, type, 0, count}, .to = to, .peer = peer});
}
