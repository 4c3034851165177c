// A session of `dpdemo claims`: what this machine can measure, and one claim after another.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "core/error.h"
#include "core/text.h"
#include "lab/claims/claims.h"
#include "lab/claims/lab.h"
#include "lab/hardware.h"
#include "lab/study_folder.h"
#include "report/html.h"
#include "report/progress.h"
#include "runtime/cuda_module.h"
#include "runtime/host.h"

namespace dpdemo::claims {
namespace {

std::vector<Claim> chosen_claims(const std::vector<std::string>& ids) {
  std::vector<Claim> chosen = all_claims();
  for (const std::string& id : ids) {
    if (std::ranges::count(chosen, id, &Claim::id) == 0) {
      fail(Failure::input, "there is no claim '{}'. They are {} to {}, as in `dpdemo claims a f`.", id,
           chosen.front().id, chosen.back().id);
    }
  }
  if (!ids.empty())
    std::erase_if(chosen, [&](const Claim& claim) { return std::ranges::count(ids, claim.id) == 0; });
  return chosen;
}

Equipment find_equipment(std::optional<Backend> backend, std::vector<std::string>& notes) {
  const Hardware cpu = choose_hardware({.backend = Backend::cpu, .cores = {1}}, Purpose::run);
  Hardware best = choose_hardware({.backend = backend, .cores = {1}}, Purpose::run);
  if (best.emulated) {
    notes.emplace_back("The GPUs are emulated, so there is nothing to time. The devices are CPU cores.");
    best = cpu;
  }
  notes.insert(notes.end(), best.notes.begin(), best.notes.end());

  const int cores = survey_host().cores;
  const Devices cpus{cpu.devices[0].name, false, cores, cpu.devices[0].capacity_bytes};
  Equipment equipment{.best = cpus,
                      .several = cpus,
                      .cores = cores,
                      .half_precision = best.narrow_precisions[0],
                      .native_half = best.precision != Precision::fp32};
  if (best.backend == Backend::cpu) return equipment;

  // Runs take the first cards, and are timed against one of them, so only those that are like it count.
  const std::string& name = best.devices[0].name;
  const std::vector<Card> cards = survey_cuda({}, DeviceOptions().timeout_seconds).cards;
  const auto unlike = std::ranges::find_if(cards, [&](const Card& card) { return card.name != name; });
  equipment.best = {name, true, static_cast<int>(unlike - cards.begin()), best.devices[0].capacity_bytes};
  if (equipment.best.count > 1) {
    equipment.several = equipment.best;
  } else {
    notes.emplace_back("There are no two like GPUs, so what needs two devices is measured on CPU cores.");
  }
  return equipment;
}

}  // namespace

ClaimsResult test_claims(const ClaimsRequest& request, std::FILE* out) {
  const auto start = std::chrono::steady_clock::now();
  const std::vector<Claim> chosen = chosen_claims(request.ids);
  ClaimsResult result{.quick = request.quick};
  const Equipment equipment = find_equipment(request.backend, result.notes);
  const std::filesystem::path folder = new_study_folder(request.folder, "claims");
  result.backend = equipment.best.gpu ? "cuda" : "cpu";
  result.device = equipment.best.name;
  result.folder = folder.string();
  if (result.quick)
    result.notes.emplace_back("--quick times one short run of each kind, so speeds are rough.");
  if (double load = 0; getloadavg(&load, 1) == 1 && load > 0.5 * equipment.cores)
    result.notes.emplace_back(
        "The machine had been busy before the start. Other programs can change a measured verdict.");

  print(out, fmt::format("Testing {} claim(s), measuring on {}. Leave the machine idle meanwhile.\n",
                         chosen.size(), result.device));
  for (const Claim& claim : chosen) {
    print(out, claim_heading(claim.id, claim.statement));
    Lab lab(equipment, folder, result.quick);
    print(out, to_text(describe(result.claims.emplace_back(put_to_the_test(claim, lab)))));
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  write_text_file(folder / "claims.json", claims_json(result));
  write_report(folder, describe(result));
  return result;
}

}  // namespace dpdemo::claims
