#include "estimate/card_system.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace dpdemo {
namespace {

// These two are assumed, not fitted: every published run has batches too large to show them.
constexpr double launch_seconds = 4e-6;
constexpr double outputs_per_multiprocessor = 64 * 64;  // a small tile of a matrix product

PcieSlot slot_of(const CardSpec& card, const Wiring& wiring) {
  const PcieSlot slot = wiring.slot.value_or(PcieSlot{card.pcie_generation});
  return {std::min(slot.generation, card.pcie_generation), slot.lanes};
}

// A lane of PCIe 3 carries 8 Gbit/s, of which 128 in 130 are data. Each generation doubles that.
double bytes_per_second(const PcieSlot& slot) {
  return std::ldexp(1e9 * 128 / 130, slot.generation - 3) * slot.lanes;
}

// A card counts as so many of its pattern's multiprocessors as would give its rates. So no larger figure can
// make it slower, as more cores would if they meant a lower clock.
Roofline roofline_of(const CardSpec& card, Precision precision, const Constants& constants) {
  const CardSpec& pattern = pattern_of(card);
  const double multiprocessors = pattern.multiprocessors.value_or(pattern.cuda_cores / 128);
  const double clock =
      1e12 * pattern.fp32_tflops / (2.0 * pattern.cuda_cores);  // a multiply-add per core and cycle
  const auto equivalent = [&](Precision of) {
    return multiprocessors * (peak_tflops(card, of) / peak_tflops(pattern, of));
  };
  const auto attained = [&](Precision of) {
    return 1e12 * peak_tflops(card, of) * constants.arithmetic_efficiency;
  };
  return {.fp32_flops = attained(precision == Precision::tf32 ? Precision::tf32 : Precision::fp32),
          .narrow_flops = attained(Precision::fp16),
          .bytes = 1e9 * card.memory_gb_per_second * constants.bandwidth_efficiency,
          .values = equivalent(Precision::fp32) * clock * constants.values_per_cycle,
          .full_outputs = equivalent(precision) * outputs_per_multiprocessor,
          .launch_seconds = launch_seconds};
}

// NVLink joins neighbours of one kind, as many as its bridge or board takes.
void join_by_nvlink(System& system, const std::vector<CardSpec>& cards, const Wiring& wiring) {
  const bool asked = wiring.kind == Wiring::Kind::nvlink;
  if (!asked && wiring.kind != Wiring::Kind::automatic) return;
  const int count = static_cast<int>(cards.size());
  for (int first = 0, end = 0; first < count; first = end) {
    const CardSpec& card = cards[first];
    const bool has_nvlink = card.nvlink_gb_per_second > 0;
    if (asked && !has_nvlink && count > 1) {
      fail(Failure::input, "--link nvlink: {}. Use --link pcie.",
           card.nvlink_gb_per_second ? fmt::format("the {} has no NVLink", card.name)
                                     : fmt::format("no NVLink rate is known for the {}", card.name));
    }
    const int most = nvlinks_of(card, wiring) > 0 ? card.nvlink_cards : 1;
    end = first + 1;
    while (end < std::min(count, first + most) && cards[end].name == card.name) ++end;
    for (int rank = first; rank < end && end - first > 1; ++rank) system.devices[rank].island = first;
  }
  if (asked && count > 1 &&
      std::ranges::count(system.devices, std::optional<int>(), &DeviceModel::island) == count)
    fail(Failure::input, "--link nvlink joins only neighbours of the same kind. Use --link pcie.");
}

std::string describe_link(const System& system, const std::vector<CardSpec>& cards, const Wiring& wiring) {
  if (cards.size() == 1) return "none";
  const CardSpec& oldest = *std::ranges::min_element(cards, {}, &CardSpec::pcie_generation);
  const PcieSlot slot = slot_of(oldest, wiring);
  std::string pcie = fmt::format("PCIe {}.0 x{}", slot.generation, slot.lanes);
  if (wiring.throttle > 0) return fmt::format("host memory, throttled to {:.3g} GB/s", wiring.throttle / 1e9);
  if (wiring.kind == Wiring::Kind::host) return "host memory, over " + pcie;
  const auto joined =
      std::ranges::find_if(system.devices, [](const DeviceModel& each) { return each.island.has_value(); });
  if (joined == system.devices.end()) return pcie;
  const auto together = std::ranges::count(system.devices, joined->island, &DeviceModel::island);
  return together == std::ssize(cards)
             ? "NVLink"
             : fmt::format("NVLink in groups of {}, and {} between them", together, pcie);
}

}  // namespace

std::optional<Wiring> parse_wiring(std::string_view link) {
  if (link == "auto") return Wiring{};
  if (link == "nvlink") return Wiring{Wiring::Kind::nvlink};
  if (link == "pcie") return Wiring{Wiring::Kind::pcie};
  if (link == "host") return Wiring{Wiring::Kind::host};
  for (int generation = 1; generation <= 6; ++generation) {
    for (int lanes = 1; lanes <= 16; lanes *= 2) {
      if (link == fmt::format("pcie{}x{}", generation, lanes))
        return Wiring{Wiring::Kind::pcie, PcieSlot{generation, lanes}};
    }
  }
  return std::nullopt;
}

double peak_tflops(const CardSpec& card, Precision precision) {
  double tensor_cores = 0;
  if (precision == Precision::tf32) tensor_cores = card.tf32_tflops.value_or(0);
  if (precision == Precision::fp16 || precision == Precision::bf16) {
    // Where only the advertised rate is known: GeForce cards halve it when they sum in fp32, and others do
    // not.
    const double share = card.pattern.starts_with("RTX ") ? 0.5 : 1;
    tensor_cores = card.fp16_tflops.value_or(share * card.fp16_advertised_tflops.value_or(0));
  }
  return std::max(tensor_cores, card.fp32_tflops);  // with none, the values are widened to fp32
}

int nvlinks_of(const CardSpec& card, const Wiring& wiring) {
  constexpr double link_gb_per_second = 25;  // from Volta to Hopper
  const bool used = wiring.kind == Wiring::Kind::nvlink ||
                    (wiring.kind == Wiring::Kind::automatic && card.nvlink_cards > 2);
  return used ? static_cast<int>(std::ceil(card.nvlink_gb_per_second.value_or(0) / link_gb_per_second)) : 0;
}

System card_system(const std::vector<CardSpec>& cards, Precision precision, const Wiring& wiring,
                   const Constants& constants) {
  System system{.pace_loss = constants.pace_loss};
  const double hop_seconds = 1e-6 * constants.hop_microseconds;
  for (const CardSpec& card : cards) {
    const Wire pcie{bytes_per_second(slot_of(card, wiring)) * constants.pcie_efficiency, hop_seconds};
    // The host link copies each message down, and only then up again.
    const Wire staged{std::min(pcie.bytes / 2, wiring.throttle > 0 ? wiring.throttle : unlimited),
                      2 * hop_seconds};
    system.devices.push_back(
        {.roofline = roofline_of(card, precision, constants),
         .host = pcie,
         .peers = wiring.kind == Wiring::Kind::host ? staged : pcie,
         .nvlink = {1e9 * card.nvlink_gb_per_second.value_or(0) * constants.nvlink_efficiency, hop_seconds}});
  }
  join_by_nvlink(system, cards, wiring);
  system.link = describe_link(system, cards, wiring);
  return system;
}

}  // namespace dpdemo
