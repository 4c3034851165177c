#include "links/world.h"

#include <algorithm>

namespace dpdemo {
namespace {

class OneMachine final : public World {
 public:
  int process() const override { return 0; }
  const std::vector<std::string>& machines() const override { return machines_; }
  int process_of(int /*rank*/) const override { return 0; }
  bool forks_ranks() const override { return true; }

  std::vector<std::string> gather(const std::string& own) override { return {own}; }

  std::vector<std::string> run(const Launch& launch, const LinkedBody& body) override {
    return run_forked(launch, body);
  }

  std::string transport_name() const override { return "shared memory"; }
  std::string relaunch_hint() const override { return ""; }

 private:
  std::vector<std::string> machines_{""};
};

World* joined_world = nullptr;

}  // namespace

World& world() {
  static OneMachine one_machine;
  return joined_world != nullptr ? *joined_world : one_machine;
}

void enter_world(World& joined) {
  expect(joined_world == nullptr, "a process joins its cluster once");
  joined_world = &joined;
}

std::vector<std::string> World::run_on(const std::vector<DeviceOptions>& devices, double link_speed,
                                       const DeviceBody& body) {
  // In a cluster, equal indices may be the cards of different machines.
  const std::span siblings(devices.data(), forks_ranks() ? devices.size() : 0);
  const Launch launch{static_cast<int>(devices.size()), devices[0].timeout_seconds, link_speed};
  return run(launch, [&](const Rank& rank, Link& host) {
    return body(rank, *open_device(devices[rank.index()], rank.index(), siblings), host);
  });
}

bool World::spans_machines() const { return std::ranges::count(machines(), machines()[0]) < processes(); }

std::string World::name_of(int rank) const {
  return fmt::format("device {}{}", rank, spans_machines() ? " on " + machine_of(rank) : "");
}

void World::require_ranks(int count) const {
  if (forks_ranks() || count == processes()) return;
  fail(Failure::input,
       "--gpus is {0}, but {1} processes were started, and each is one device. Start {0}, or use --gpus {1}.",
       count, processes());
}

std::vector<std::string> World::ask_each(int ranks, const std::function<std::string(int rank)>& answer) {
  if (!forks_ranks()) return gather(answer(own_rank()));
  std::vector<std::string> answers(ranks);
  for (int rank = 0; rank < ranks; ++rank) answers[rank] = answer(rank);
  return answers;
}

}  // namespace dpdemo
