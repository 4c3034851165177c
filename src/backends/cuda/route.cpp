#include "backends/cuda/route.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/error.h"

namespace dpdemo::cuda {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Where a rank runs.
struct Seat {
  std::array<char, 256> machine{};
  std::array<char, 32> bus_id{};
};

// NCCL_HOSTID replaces the machine's name in NCCL too. Giving each rank its own is how to try NCCL on one
// card.
Seat seat_on(const CardFacts& card) {
  Seat seat;
  const size_t room = seat.machine.size() - 1;
  if (environment("NCCL_HOSTID").copy(seat.machine.data(), room) == 0 &&
      gethostname(seat.machine.data(), room) != 0) {
    fail(Failure::device, "could not read this machine's name");
  }
  card.bus_id.copy(seat.bus_id.data(), seat.bus_id.size() - 1);
  return seat;
}

constexpr std::string_view hidden_cards =
    "each process may open only its own card; with srun, --gpu-bind=none lifts that";

void turn_peer_access_off() {
  setenv("NCCL_P2P_DISABLE", "1", /*overwrite=*/1);
  setenv("NCCL_NVLS_ENABLE", "0", /*overwrite=*/1);
  unsetenv("NCCL_P2P_LEVEL");
}

// The path that NCCL will take between the cards of one machine.
std::string local_path(const Wiring& wiring, bool peer_access_is_off) {
  const int local_pairs = wiring.pairs - wiring.on_two_machines;
  if (wiring.hidden > 0) return fmt::format("PCIe, through host memory ({})", hidden_cards);
  if (peer_access_is_off || wiring.with_peer_access == 0) return "PCIe, through host memory";
  if (wiring.with_nvlink > 0) return wiring.with_nvlink == local_pairs ? "NVLink" : "NVLink and PCIe";
  const bool everywhere = wiring.with_peer_access == local_pairs && environment("NCCL_P2P_LEVEL") == "SYS";
  return everywhere ? "PCIe, with peer access" : "PCIe, with peer access where NCCL prefers it";
}

}  // namespace

Wiring find_wiring(Link& host, const CardFacts& card, const Nvml& nvml) {
  std::vector<Seat> seats(host.size());
  const Seat ours = seats[host.rank()] = seat_on(card);
  host.all_gather(reinterpret_cast<std::byte*>(seats.data()), sizeof(Seat), host.everyone());

  // Each rank looks at its pairs with the ranks after it, and then we add up.
  const std::vector<CardFacts> visible = list_cards();
  std::array<float, 5> counts{};
  auto& [on_one_card, on_two_machines, with_nvlink, with_peer_access, hidden] = counts;
  for (int other = host.rank() + 1; other < host.size(); ++other) {
    const std::string bus_id = seats[other].bus_id.data();
    if (seats[other].machine != ours.machine) {
      ++on_two_machines;
    } else if (bus_id == card.bus_id) {
      ++on_one_card;
    } else if (const auto peer = std::ranges::find(visible, bus_id, &Card::bus_id); peer != visible.end()) {
      const CardPair pair = describe_pair(card, *peer, nvml);
      with_nvlink += pair.nvlink && pair.peer_access ? 1 : 0;
      with_peer_access += pair.peer_access ? 1 : 0;
    } else if (!nvml.sees(bus_id)) {
      ++hidden;
    } else if (nvml.nvlinks_between(card.bus_id, bus_id) > 0) {
      // NCCL can reach a card that only CUDA_VISIBLE_DEVICES hides, and an NVLink implies peer access.
      ++with_nvlink;
      ++with_peer_access;
    }
  }
  host.all_reduce(counts.data(), counts.size(), host.everyone());
  return {.pairs = host.size() * (host.size() - 1) / 2,
          .on_one_card = static_cast<int>(on_one_card),
          .on_two_machines = static_cast<int>(on_two_machines),
          .with_nvlink = static_cast<int>(with_nvlink),
          .with_peer_access = static_cast<int>(with_peer_access),
          .hidden = static_cast<int>(hidden)};
}

ChosenRoute choose_route(Route asked, const Wiring& wiring) {
  if (wiring.pairs == 0) return {false, "none"};
  if (asked == Route::nvlink && wiring.hidden > 0)
    fail(Failure::device, "--link nvlink: {}. Or use --link auto.", hidden_cards);
  if (asked == Route::nvlink && (wiring.with_nvlink == 0 || wiring.on_one_card > 0)) {
    fail(
        Failure::device, "--link nvlink: {}. Use --link auto. `dpdemo doctor` lists the links.",
        wiring.on_one_card > 0 ? "ranks that share a card cannot use NVLink" : "no NVLink joins these cards");
  }
  // NCCL refuses two ranks on one card.
  if (asked == Route::host || wiring.on_one_card > 0) return {false, "host link, through pinned memory"};

  if (wiring.hidden > 0) {
    // NCCL would choose peer access, and then fail to map the memory of a card that it may not open.
    turn_peer_access_off();
    setenv("NCCL_CUMEM_HOST_ENABLE", "0", /*overwrite=*/1);  // plain shared memory, which no card owns
  } else if (asked == Route::pcie && wiring.with_nvlink > 0) {
    // NCCL can limit how far peer access reaches, but NVLink is the nearest of all. So it all has to go.
    turn_peer_access_off();
  } else if (asked == Route::pcie) {
    setenv("NCCL_P2P_LEVEL", "SYS", /*overwrite=*/0);  // however far apart the cards are
  }
  const std::string_view level = environment("NCCL_P2P_LEVEL");
  const bool peer_access_is_off = environment("NCCL_P2P_DISABLE") == "1" || level == "LOC" || level == "0";
  if (asked == Route::nvlink && peer_access_is_off) {
    fail(Failure::device, "--link nvlink: NCCL_P2P_DISABLE or NCCL_P2P_LEVEL turns NVLink off. Unset it.");
  }

  if (wiring.on_two_machines == wiring.pairs) return {true, "NCCL over the network"};
  return {true, fmt::format("NCCL over {}{}", wiring.on_two_machines > 0 ? "the network and " : "",
                            local_path(wiring, peer_access_is_off))};
}

}  // namespace dpdemo::cuda
