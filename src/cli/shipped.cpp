#include "cli/shipped.h"

namespace dpdemo {

namespace fs = std::filesystem;

std::optional<fs::path> shipped_file(const fs::path& path) {
  std::error_code ignored;  // whoever opens the file reports what is wrong with it
  const fs::path parent = path.parent_path();
  if (parent != "configs" && parent != "configs/lessons" && parent != "models") return std::nullopt;
  if (fs::symlink_status(path, ignored).type() != fs::file_type::not_found) return std::nullopt;

  // An installation's data folder, and then the top of a checkout or of the bundle.
  const fs::path program_folder = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  for (const char* folder : {DPDEMO_DATA_FROM_PROGRAM, ".."}) {
    fs::path file = (program_folder / folder / path).lexically_normal();
    if (fs::is_regular_file(file, ignored)) return file;
  }
  return std::nullopt;
}

}  // namespace dpdemo
