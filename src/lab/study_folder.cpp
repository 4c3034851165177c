#include "lab/study_folder.h"

#include "core/error.h"
#include "train/run_folder.h"

namespace dpdemo {

namespace fs = std::filesystem;

fs::path report_folder(const std::string& out, const std::string& command) {
  if (out.empty()) return new_folder_under_runs(command);
  fs::path folder = out;
  // The same flags often go to `train` and to `plan`. A run's or a sweep's own report must outlast that.
  if (fs::exists(folder / "metrics.csv") || fs::exists(folder / "sweep.json")) folder /= command;
  make_folder(folder);
  return folder;
}

fs::path new_study_folder(const std::string& out, const std::string& command) {
  if (out.empty()) return new_folder_under_runs(command);
  fs::path folder = out;
  make_folder(folder);
  if (!fs::is_empty(folder)) {
    fail(Failure::input, "--out: {} is not empty, and `dpdemo {}` overwrites nothing. Name a new folder.",
         out, command);
  }
  return folder;
}

}  // namespace dpdemo
