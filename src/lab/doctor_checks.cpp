#include <sys/time.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "check/compare.h"
#include "core/units.h"
#include "lab/doctor.h"
#include "links/host_link.h"
#include "runtime/cuda_module.h"
#include "runtime/link_check.h"
#include "runtime/ranks.h"

namespace dpdemo {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory::Device, index, name, compute_capability, total_bytes,
                                   free_bytes, problem)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory::Pair, first, second, description, peer_access)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory, cuda, emulated, problem, versions, devices, pairs)

namespace {

using nlohmann::json;

constexpr int most_cards = 64;
constexpr size_t most_failures_shown = 20;
// Without peer access, NCCL keeps about 10 MiB there for each of a card's connections.
constexpr int64_t shared_bytes_per_card = 64 * MiB;
// Several times a link's own buffers, so that they are reused, and no multiple of them, so that a piece is
// left over.
constexpr int64_t pattern_bytes = 24 * MiB + 24;

// The kernel ends the process, so this works even if every thread is stuck inside a library.
void end_this_process_after(double seconds) {
  const auto microseconds = static_cast<int64_t>(seconds * 1e6) + 1;
  const itimerval timer{
      .it_value = {.tv_sec = microseconds / 1'000'000, .tv_usec = microseconds % 1'000'000}};
  if (std::signal(SIGALRM, SIG_DFL) == SIG_ERR || setitimer(ITIMER_REAL, &timer, nullptr) != 0)
    fail(Failure::internal, "cannot set a timer: {}", std::strerror(errno));
}

struct Attempt {
  json reply;           // rank 0's
  std::string problem;  // why there is none
};

Attempt attempt(int ranks, double seconds, const std::function<json(const Rank&)>& body) {
  const auto start = std::chrono::steady_clock::now();
  try {
    const std::vector<std::string> replies = run_ranks(ranks, [&](const Rank& rank) {
      end_this_process_after(seconds);
      return body(rank).dump(-1, ' ', false, json::error_handler_t::replace);
    });
    return {.reply = json::parse(replies[0])};
  } catch (const Error& error) {
    if (error.kind() == Failure::interrupted) throw;
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (taken.count() < seconds) return {.problem = error.what()};
    return {.problem = fmt::format("no answer within {:g} s. --timeout allows more.", seconds)};
  }
}

// Connects two ranks' devices and checks every operation of their link. Returns the seconds of an all-reduce.
double send_patterns(Device& device, Link& host) {
  const Group both = host.everyone();
  const auto barrier = [&] {
    std::vector<std::byte> tokens(host.size());
    host.all_gather(tokens.data(), 1, both);
  };
  LinkCheck check(device, pattern_bytes);
  device.connect(host, {both});
  check.messages(1 - host.rank());
  check.collectives(both);

  // The timed one comes last, when the link's buffers have all been touched.
  std::chrono::duration<double> taken{};
  check.all_reduce(both, [&](const Task& all_reduce) {
    barrier();
    const auto start = std::chrono::steady_clock::now();
    all_reduce();
    device.finish();
    taken = std::chrono::steady_clock::now() - start;
  });
  barrier();  // no one closes their end of a link that the other may still be using
  return taken.count();
}

Inventory survey_cards(const std::vector<int>& wanted) {
  const CudaMachine machine = survey_cuda(wanted);
  const auto is_wanted = [&](int index) { return std::ranges::count(wanted, index) > 0; };
  Inventory inventory{true, machine.emulated, machine.problem, machine.versions};
  for (int index = 0; index < std::ssize(machine.cards); ++index) {
    const Card& card = machine.cards[index];
    if (!is_wanted(index)) continue;
    inventory.devices.push_back(
        {index, card.name, card.compute_capability, card.total_bytes, card.free_bytes, card.problem});
  }
  for (const CardPair& pair : machine.pairs) {
    if (is_wanted(pair.first) && is_wanted(pair.second))
      inventory.pairs.push_back({pair.first, pair.second, pair.description, pair.peer_access});
  }
  return inventory;
}

}  // namespace

Inventory list_cards(const std::vector<int>& wanted, double seconds) {
  std::vector<int> all(most_cards);
  std::iota(all.begin(), all.end(), 0);
  const Attempt survey = attempt(
      1, seconds, [&](const Rank& /*rank*/) -> json { return survey_cards(wanted.empty() ? all : wanted); });
  if (survey.problem.empty()) return survey.reply.get<Inventory>();
  return {.cuda = true,
          .problem = survey.problem + "\nIf nvidia-smi hangs too, the driver is stuck: restart the machine."};
}

Finding check_operators(const OpenDevice& open, Precision precision, double seconds) {
  const Attempt run = attempt(1, seconds, [&](const Rank& rank) -> json {
    const std::unique_ptr<Device> tested = open(rank.index());
    const check::Comparison comparison = check::compare_devices(*tested, *open_cpu_device({}), precision);
    return {{"cases", comparison.cases}, {"failures", comparison.failures}};
  });
  const std::string advice =
      "If other CUDA programs fail on this card too, suspect the driver, heat or overclocking. If not, the "
      "fault is probably dpdemo's: please send in this output, as docs/gpu-check.md describes.";
  if (!run.problem.empty()) return {Verdict::failed, run.problem, advice};

  const int cases = run.reply["cases"];
  const std::vector<std::string> failures = run.reply["failures"];
  if (failures.empty()) return {Verdict::passed, fmt::format("all {} cases agree with the CPU", cases)};
  std::string detail = fmt::format("{} of {} cases failed", failures.size(), cases);
  detail += failures.size() > most_failures_shown ? fmt::format(". The first {}:", most_failures_shown) : ":";
  for (size_t i = 0; i < std::min(failures.size(), most_failures_shown); ++i) detail += "\n" + failures[i];
  return {Verdict::failed, detail, advice};
}

Finding check_link(const OpenDevice& open, double seconds) {
  Channels channels(2);
  const Attempt run = attempt(2, seconds, [&](const Rank& rank) -> json {
    HostLink host(channels, rank.index());
    const std::unique_ptr<Device> device = open(rank.index());
    double taken = 0;
    rank.guard([&] { taken = send_patterns(*device, host); });
    return {{"route", device->route()}, {"seconds", taken}};
  });
  if (!run.problem.empty()) return {Verdict::failed, run.problem};
  return {.detail = fmt::format("{} arrived intact in every operation ({})", format_bytes(pattern_bytes),
                                run.reply["route"].get<std::string>()),
          .bytes_per_second = static_cast<double>(pattern_bytes) / run.reply["seconds"].get<double>()};
}

Finding check_nccl_link(const OpenDevice& open, double seconds) {
  Finding finding = check_link(open, seconds);
  if (finding.verdict == Verdict::passed) return finding;

  const auto open_without_peer_access = [&](int rank) {
    if (setenv("NCCL_P2P_DISABLE", "1", /*overwrite=*/1) != 0) throw std::bad_alloc();
    return open(rank);
  };
  finding.advice =
      check_link(open_without_peer_access, seconds).verdict == Verdict::passed
          ? "It passes with NCCL_P2P_DISABLE=1, so peer access is broken. Set that variable for your runs. "
            "The usual cause is an IOMMU or PCIe ACS, which the firmware's settings can turn off."
          : "It also fails with NCCL_P2P_DISABLE=1, so peer access is not the only cause. Train with --link "
            "host, which needs no NCCL, or run doctor again with NCCL_DEBUG=INFO.";
  return finding;
}

Finding check_shared_memory(const std::filesystem::path& folder, int cards) {
  if (cards < 2) return {Verdict::skipped, "only NCCL between two cards needs it"};
  const std::string advice =
      "Start a container with --shm-size=1g or --ipc=host; elsewhere, clear or enlarge that folder. Or train "
      "with --link host, which does not use it.";
  std::error_code error;
  const auto free = static_cast<int64_t>(std::filesystem::space(folder, error).available);
  if (error) return {Verdict::failed, fmt::format("{}: {}", folder.string(), error.message()), advice};

  const int64_t needed = cards * shared_bytes_per_card;
  const std::string detail =
      fmt::format("{} has {} free (measured), and NCCL needs {} for {} cards (estimated)", folder.string(),
                  format_bytes(free), format_bytes(needed), cards);
  return free >= needed ? Finding{Verdict::passed, detail} : Finding{Verdict::failed, detail, advice};
}

}  // namespace dpdemo
