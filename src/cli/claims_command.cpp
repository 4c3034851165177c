#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "claims/claims.h"
#include "claims/lab.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/setup.h"
#include "cli/study_folder.h"
#include "cli/workers.h"
#include "core/disk.h"
#include "core/text.h"
#include "report/claims_page.h"
#include "report/progress.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;
using namespace claims;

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

Hardware one_device(const Changes& flags) {
  Options options;
  options.set("data", "synthetic");  // a setup has data, and this takes no reading
  for (const auto& [name, value] : flags) options.set(name, value);
  return Setup(options, Purpose::run).hardware;
}

Equipment find_equipment(const Options& options, std::vector<std::string>& notes) {
  const Hardware cpu = one_device({{"backend", "cpu"}, {"cores", "1"}});
  Hardware best = one_device({{"backend", options.text("backend", "auto")}, {"cores", "1"}});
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
                      .half_precision = std::string(name_of(best.narrow_precisions[0])),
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

// Does what `dpdemo WORDS` would do in the folder, in a process of its own. Its text goes to a log there.
std::string run_in(const fs::path& folder, const std::vector<std::string>& words) {
  const Temporary reply(fs::absolute(folder) / "reply.json");
  const auto run = [&](int /*task*/, int /*slot*/) {
    fs::current_path(folder);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(std::fopen("commands.log", "a"), std::fclose);
    if (!log) fail(Failure::internal, "cannot write a log in {}: {}", folder.string(), std::strerror(errno));
    std::vector<const char*> argv{"dpdemo"};
    argv.reserve(1 + words.size());
    for (const std::string& word : words) argv.push_back(word.c_str());
    print(log.get(), fmt::format("\n$ {}\n", fmt::join(argv, " ")));

    const Invocation invocation = parse_command_line(static_cast<int>(argv.size()), argv.data()).value();
    const Command& command = *std::ranges::find(all_commands(), invocation.command, &Command::name);
    const Answer answer = command.run(invocation.options, log.get());
    print(log.get(), answer.text);
    write_text_file(reply.path(), answer.json);
  };
  std::optional<Error> error;
  run_tasks(1, 1, run, [&](const TaskEnd& end) { error = end.error; });
  if (error) throw Error(*error);
  return read_whole_file(reply.path());
}

}  // namespace

Answer claims_command(const Options& options, std::FILE* out) {
  const auto start = std::chrono::steady_clock::now();
  const std::vector<Claim> chosen = chosen_claims(options.operands);
  ClaimsResult result{.quick = options.toggle("quick")};
  const Equipment equipment = find_equipment(options, result.notes);
  const fs::path folder = new_study_folder(options, "claims");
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
  const auto runner = [&](const std::vector<std::string>& words) { return run_in(folder, words); };
  int exit_code = 0;
  for (const Claim& claim : chosen) {
    print(out, claim_heading(claim.id, claim.statement));
    Lab lab(equipment, folder, result.quick, runner);
    const ClaimResult& tested = result.claims.emplace_back(put_to_the_test(claim, lab));
    print(out, claim_text(tested));
    if (exit_code == 0) exit_code = tested.exit_code;
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  const std::string json = claims_json(result);
  write_text_file(folder / "claims.json", json);
  write_report(folder, claims_page(result));
  return {verdicts_text(result), json, exit_code};
}

}  // namespace dpdemo
