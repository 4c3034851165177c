#include "claims/lab.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "core/disk.h"
#include "core/error.h"
#include "core/text.h"

namespace dpdemo::claims {
namespace {

constexpr int rounds = 3;  // of a race, unless it is quick
constexpr int warm_up_steps = 3;

}  // namespace

std::string Devices::training(int images) const {
  return fmt::format("train {} --model {} --data synthetic --batch {}", flags(), model(), images);
}

Lab::Lab(Equipment equipment, std::filesystem::path folder, bool quick, Runner runner)
    : equipment_(std::move(equipment)),
      folder_(std::move(folder)),
      quick_(quick),
      runner_(std::move(runner)) {}

Reply Lab::run(const std::string& command) {
  const std::string line = "dpdemo " + command;
  if (std::ranges::count(evidence_.commands, line) == 0) evidence_.commands.push_back(line);

  std::vector<std::string> words = split(command, ' ');
  std::optional<Temporary> scratch;
  const bool writes_folder = words[0] != "plan" && words[0] != "eval";
  if (writes_folder && std::ranges::count(words, "--out") == 0) {
    scratch.emplace(folder_ / "scratch");
    words.insert(words.end(), {"--out", "scratch"});
  }
  if (words[0] == "train") words.emplace_back("--no-baseline");  // the experiments time their own
  return Reply(runner_(words));
}

int Lab::exit_code_of(const std::string& command) {
  try {
    run(command);
    return 0;
  } catch (const Error& error) {
    if (error.kind() != Failure::memory) throw;
    return static_cast<int>(error.kind());
  }
}

std::vector<Reply> Lab::race(const std::vector<std::string>& commands, bool gpu) {
  const int timed_steps = (gpu ? 20 : 6) * (quick_ ? 1 : 4);
  std::vector<std::string> timed = commands;
  // With no learning the work is the same, and it cannot diverge.
  for (std::string& command : timed)
    command += fmt::format(" --steps {} --lr 0", warm_up_steps + timed_steps);
  return race(timed);
}

std::vector<Reply> Lab::race(const std::vector<std::string>& commands) {
  std::vector<Reply> fastest;
  fastest.reserve(commands.size());
  for (const std::string& command : commands) fastest.push_back(run(command));
  for (int round = 1; round < rounds && !quick_; ++round) {
    for (size_t index = 0; index < commands.size(); ++index) {
      const Reply reply = run(commands[index]);
      if (speed_of(reply) > speed_of(fastest[index])) fastest[index] = reply;
    }
  }
  return fastest;
}

double Lab::record(const std::string& key, const std::string& label, Unit unit, Basis basis, double value) {
  evidence_.figures.push_back({key, label, unit, basis, value});
  return value;
}

double Lab::record_speed(const std::string& key, const std::string& label, Basis basis, const Reply& reply) {
  return record(key, label, Unit::images_per_second, basis, speed_of(reply));
}

}  // namespace dpdemo::claims
