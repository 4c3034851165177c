#include "train/job.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "links/cluster.h"
#include "links/launch.h"
#include "runtime/ranks.h"
#include "runtime/shared_array.h"
#include "train/open_device.h"
#include "train/trainer.h"

namespace dpdemo {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamTimes, compute, link, input, operators)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TimedSpan, repeat, instruction, start, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceUsage, peak_bytes, peak_source, throttled)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evaluation, step, correct, images)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankResult, steps_done, stopped, timed_steps, seconds, times, usage, route,
                                   skipped_steps, loss_scale, loss, phase_losses, evaluations, traced_step,
                                   trace)

bool owns_run(const Plan& plan) {
  const Cluster* cluster = Cluster::current();
  return cluster == nullptr || cluster->rank() == lead_rank(plan);
}

JobResult run_job(const Job& job) {
  const SharedArray<Pauses::Board> board(1);
  const Launch launch{static_cast<int>(job.devices.size()), job.devices[0].timeout_seconds, job.link_speed};
  const std::vector<std::string> replies = launch_ranks(launch, [&](const Rank& rank, Link& host) {
    const std::unique_ptr<Device> device = open_device(job.cuda, job.devices, rank.index());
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
