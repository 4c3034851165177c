#include "train/job.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <nlohmann/json.hpp>

#include "backends/cpu/cpu_backend.h"
#include "links/cluster.h"
#include "links/launch.h"
#include "runtime/cuda_module.h"
#include "runtime/ranks.h"
#include "runtime/shared_array.h"
#include "train/trainer.h"

namespace dpdemo {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamTimes, compute, link, input)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceUsage, peak_bytes, peak_source, throttled)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evaluation, step, correct, images)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankResult, steps_done, stopped, timed_steps, seconds, times, usage, route,
                                   skipped_steps, loss_scale, loss, phase_losses, evaluations)

namespace {

bool uses_nccl_on_a_shared_card(const Job& job) {
  if (Cluster::current() != nullptr) return false;  // where equal indices may be cards of different machines
  return job.cuda && std::ranges::any_of(job.devices, [&](const DeviceOptions& device) {
           return device.route != Route::host &&
                  std::ranges::count(job.devices, device.index, &DeviceOptions::index) > 1;
         });
}

// NCCL refuses two ranks on one card of one machine. So each rank claims to be a machine of its own, and they
// talk through loopback sockets. That is slow and NVIDIA does not support it, but it runs the real library.
void pose_as_separate_machine(int rank) {
  const auto set = [](const char* name, const std::string& value) {
    if (setenv(name, value.c_str(), /*overwrite=*/1) != 0) throw std::bad_alloc();
  };
  set("NCCL_HOSTID", fmt::format("dpdemo-rank-{}", rank));
  set("NCCL_NET", "Socket");
  set("NCCL_SOCKET_IFNAME", "=lo");
  set("NCCL_MNNVL_ENABLE", "0");  // NVLink between machines, which would see the same card twice
}

std::unique_ptr<Device> open_device(const Job& job, int rank) {
  if (uses_nccl_on_a_shared_card(job)) pose_as_separate_machine(rank);
  DeviceOptions options = job.devices[rank];
  // A device cannot tell a peer that is slow from one that is stuck. The watch over all ranks can.
  options.timeout_seconds = std::numeric_limits<double>::infinity();
  return job.cuda ? load_cuda_backend().open(options) : open_cpu_device(options);
}

}  // namespace

bool owns_run(const Plan& plan) {
  const Cluster* cluster = Cluster::current();
  return cluster == nullptr || cluster->rank() == lead_rank(plan);
}

JobResult run_job(const Job& job) {
  const SharedArray<Pauses::Board> board(1);
  const Launch launch{static_cast<int>(job.devices.size()), job.devices[0].timeout_seconds, job.link_speed};
  const std::vector<std::string> replies = launch_ranks(launch, [&](const Rank& rank, Link& host) {
    const std::unique_ptr<Device> device = open_device(job, rank.index());
    Trainer trainer(job, *device, host, Cluster::current() == nullptr ? board.data() : nullptr);
    RankResult result;
    rank.guard([&] { result = trainer.run(); });
    const std::vector<uint8_t> reply = nlohmann::json::to_cbor(result);  // JSON text could not carry a NaN
    return std::string(reply.begin(), reply.end());
  });

  JobResult result{.lead = lead_rank(job.plan)};
  for (const std::string& reply : replies)
    result.ranks.push_back(nlohmann::json::from_cbor(reply).get<RankResult>());
  const RankResult& slowest = *std::ranges::max_element(result.ranks, {}, &RankResult::seconds);
  result.images_per_second =
      static_cast<double>(slowest.timed_steps * job.plan.graph.workload.batch) / slowest.seconds;
  return result;
}

}  // namespace dpdemo
