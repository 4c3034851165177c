#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>

#include "cli/commands.h"
#include "cli/comparison.h"
#include "cli/reports.h"
#include "cli/study_folder.h"
#include "cli/workers.h"
#include "core/disk.h"
#include "core/text.h"
#include "report/progress.h"
#include "report/studies.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

void check_flags(const Options& options, const Changes& compared) {
  if (compared.empty())
    fail(Failure::input,
         "a sweep needs settings to try, as in --compare lr=0.01,0.1 --compare optimizer=sgd,adam.");
  for (const auto& [name, value] : compared) {
    if (find_flag(name)->group == "Devices" || name == "mode" || name == "stages" || name == "shares")
      options.reject(
          "compare",
          fmt::format("each run has one device, so {} cannot vary. `dpdemo scale` compares that.", name));
  }
  for (const char* name : {"mode", "stages", "shares"}) {
    if (options.has(name) && options.text(name) != "single")
      options.reject(name, "each run of a sweep has one device. Leave this out.");
  }
  if (options.has("resume"))
    options.reject("resume", "a sweep starts new runs. `dpdemo --resume DIR` goes on with one.");
}

// The options for a run that has one of the machine's devices to itself.
Options on_device(Options options, const Setup& machine, int rank) {
  const DeviceChoice& device = machine.hardware.devices[rank];
  for (const char* name : {"compare", "devices", "share-gpu", "cores", "memory", "card"}) options.erase(name);
  options.set("gpus", "1");
  for (const char* name : {"memory", "card"}) {
    const std::vector<Options> items = machine.options.list(name);
    if (!items.empty()) options.set(name, items[rank % items.size()].text(name));
  }
  const bool cpu = machine.hardware.backend == Backend::cpu;
  if (cpu) {
    options.set("cores", std::to_string(device.options.cores.size()));
  } else {
    options.set("devices", std::to_string(device.options.index));
  }
  // A run cannot know that others will want some of the memory that it sees.
  if (cpu || machine.hardware.shared) options.set("memory", fmt::format("{}B", device.capacity_bytes));
  return options;
}

// A run chooses among the cores that its process may use.
void keep_to(const std::vector<int>& cores) {
  if (cores.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0)
    fail(Failure::device, "cannot keep a run to its cores: {}", std::strerror(errno));
}

void train_into(Options options, const std::string& folder) {
  const std::string path = folder + ".log";
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(std::fopen(path.c_str(), "w"), std::fclose);
  if (!log) fail(Failure::internal, "cannot write {}: {}", path, std::strerror(errno));
  options.set("out", folder);
  print(log.get(), train_command(options, log.get()).text);
}

Page page_of(const SweepResult& result, const Setup& first) {
  std::vector<Curve> losses(std::min(result.runs.size(), most_drawn_runs));
  for (size_t index = 0; index < losses.size(); ++index) {
    std::vector<Curve> columns = read_metrics(result.runs[index].folder);
    if (!columns.empty()) losses[index] = std::move(columns[0]);
  }
  return sweep_page(result, first.overview(plan_memory(first.request)), losses);
}

}  // namespace

Answer sweep_command(const Options& options, std::FILE* out) {
  const std::vector<Changes> all = combinations(options);
  check_flags(options, all[0]);
  // This setup only divides the machine, so its batch need only go round.
  Options whole =
      changed(changed(options, all[0]), {{"batch", std::to_string(most_devices)}, {"mode", "data"}});
  for (const char* name : {"micro-batch", "sync-bn"}) whole.erase(name);
  const Setup machine(whole, Purpose::run);
  Setup first = machine;
  first.options = on_device(options, machine, 0);
  for (const Changes& changes : all) first.with(changes);  // finds a bad value before anything runs

  const fs::path folder = new_study_folder(options, "sweep");
  SweepResult result{.folder = folder.string()};
  for (const DeviceChoice& device : machine.hardware.devices) result.devices.push_back(device.name);
  for (const Changes& changes : all) {
    result.runs.push_back({.flags = flags_text(changes),
                           .folder = (folder / fmt::format("run-{:02}", result.runs.size() + 1)).string()});
  }
  print(out, fmt::format("{} runs, {} at a time{}. Each writes its progress to a log in {}.\n", all.size(),
                         result.devices.size(), machine.hardware.shared ? ", on shared hardware" : "",
                         result.folder));

  const bool timed = !machine.hardware.emulated;
  const auto start = std::chrono::steady_clock::now();
  const auto train = [&](int task, int rank) {
    keep_to(machine.hardware.devices[rank].options.cores);
    train_into(changed(on_device(options, machine, rank), all[task]), result.runs[task].folder);
  };
  const auto record = [&](const TaskEnd& end) {
    SweepRun& run = result.runs[end.task];
    run.device = end.slot;
    if (timed) run.seconds = end.seconds;
    if (end.error) {
      run.exit_code = static_cast<int>(end.error->kind());
      run.error = end.error->what();
    } else {
      read_summary(read_whole_file(fs::path(run.folder) / "summary.json"), run);
    }
    print(out, fmt::format("Run {} ({}) {}\n", end.task + 1, run.flags,
                           end.error ? "failed: " + run.error : "is done."));
  };
  run_tasks(static_cast<int>(all.size()), static_cast<int>(result.devices.size()), train, record);
  if (timed) result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  const std::string json = sweep_json(result);
  write_text_file(folder / "sweep.json", json);
  const std::string saved = save_report(folder, page_of(result, first.with(all[0])));
  // That some settings fail is a finding. That all do is a failure.
  const bool none = std::ranges::count(result.runs, 0, &SweepRun::exit_code) == 0;
  return {sweep_text(result) + saved, json, none ? result.runs[0].exit_code : 0};
}

}  // namespace dpdemo
