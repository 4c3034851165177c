#include "cli/study_folder.h"

#include <fmt/chrono.h>

namespace dpdemo {

namespace fs = std::filesystem;

fs::path new_study_folder(const Options& options, const std::string& command) {
  const std::string stem =
      fmt::format("runs/{:%Y%m%d-%H%M%S}-{}", fmt::localtime(std::time(nullptr)), command);
  fs::path folder = options.text("out", stem);
  std::error_code error;
  for (int copy = 2; !fs::create_directories(folder, error) && !error && !options.has("out"); ++copy)
    folder = fmt::format("{}-{}", stem, copy);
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
