#include "lab/machine.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "links/world.h"
#include "runtime/cuda_json.h"

namespace dpdemo {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, cpus, cores, available_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceSeat, host, nvidia_card, native_bf16, instruction_set)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CardSeat, cuda, index)

namespace {

template <class T>
std::vector<T> gather(const T& own) {
  std::vector<T> all;
  for (const std::string& text : world().gather(nlohmann::json(own).dump()))
    all.push_back(nlohmann::json::parse(text).get<T>());
  return all;
}

}  // namespace

const DeviceSeat& Machine::seat(int rank) {
  if (seats_.empty())
    seats_ = gather(
        DeviceSeat{survey_host(), nvidia_card_present(), cpu_has_native_bf16(), cpu_instruction_set()});
  return seats_.at(world().process_of(rank));
}

const CudaMachine& Machine::cuda(const std::vector<int>& inspect, double timeout_seconds) {
  if (!surveys_.contains(inspect)) surveys_[inspect] = survey_cuda(inspect, timeout_seconds);
  return surveys_.at(inspect);
}

const std::vector<CardSeat>& Machine::cards(const std::vector<int>& named) {
  if (!cards_.empty()) return cards_;
  const std::vector<std::string>& machines = world().machines();
  const auto own = machines.begin() + world().process();
  const int64_t local_rank = std::count(machines.begin(), own, *own);

  // A scheduler may show each process only a card of its own, which is then card 0 to all of them.
  const int64_t visible = std::max<int64_t>(std::ssize(survey_cuda_here({}).cards), 1);
  const int index = named.empty() ? static_cast<int>(local_rank % visible) : named[local_rank % named.size()];
  cards_ = gather(CardSeat{survey_cuda_here({index}), index});
  return cards_;
}

}  // namespace dpdemo
