#include "cli/study_folder.h"

#include <fmt/core.h>

#include "cli/run_folder.h"
#include "core/disk.h"

namespace dpdemo {

namespace fs = std::filesystem;

fs::path report_folder(const Options& options, const std::string& command) {
  if (!options.has("out")) return new_folder_under_runs(command);
  fs::path folder = options.text("out");
  // The same flags often go to `train` and to `plan`. A run's or a sweep's own report must outlast that.
  if (fs::exists(folder / "metrics.csv") || fs::exists(folder / "sweep.json")) folder /= command;
  make_folder(folder);
  return folder;
}

fs::path new_study_folder(const Options& options, const std::string& command) {
  if (!options.has("out")) return new_folder_under_runs(command);
  fs::path folder = options.text("out");
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    options.reject(
        "out", fmt::format("cannot make the folder {}: {}. Name another.", folder.string(), error.message()));
  if (!fs::is_empty(folder))
    options.reject("out",
                   fmt::format("{} is not empty, and `dpdemo {}` overwrites nothing. Name a new folder.",
                               folder.string(), command));
  return folder;
}

}  // namespace dpdemo
