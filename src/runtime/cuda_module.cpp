#include "runtime/cuda_module.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/pulse.h"
#include "runtime/cuda_json.h"
#include "runtime/ranks.h"

namespace dpdemo {

namespace {

namespace fs = std::filesystem;

const char* chosen_module() { return std::getenv("DPDEMO_CUDA_MODULE"); }

void* open_module() {
  const fs::path path = chosen_module() != nullptr
                            ? fs::path(chosen_module())
                            : fs::read_symlink("/proc/self/exe").parent_path() / "libdpdemo_cuda.so";
  if (!fs::exists(path)) {
    fail(Failure::device,
         "the CUDA back end ({}) was not built. Install the CUDA Toolkit (12 or 13), cuDNN 9 and NCCL 2, and "
         "build again.",
         path.string());
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    fail(Failure::device,
         "the CUDA back end cannot be loaded: {}. Install the CUDA runtime, cuBLAS, cuDNN 9 and NCCL 2, or "
         "add their folders to LD_LIBRARY_PATH.",
         dlerror());
  }
  return module;
}

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

}  // namespace

bool nvidia_card_present() {
  std::error_code ignored;  // a path that cannot be read shows no card
  if (chosen_module() != nullptr || fs::exists("/dev/nvidiactl", ignored) ||
      fs::exists("/usr/lib/wsl/lib/libcuda.so.1", ignored)) {
    return true;
  }
  // A card with no driver shows only on the bus: NVIDIA's vendor number, and the class of display
  // controllers.
  for (const auto& device : fs::directory_iterator("/sys/bus/pci/devices", ignored)) {
    if (first_word(device.path() / "vendor") == "0x10de" &&
        first_word(device.path() / "class").starts_with("0x03")) {
      return true;
    }
  }
  return false;
}

void number_cards_by_bus() {
  if (setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", /*overwrite=*/0) != 0) throw std::bad_alloc();
}

const CudaBackend& load_cuda_backend() {
  number_cards_by_bus();
  const auto entry =
      reinterpret_cast<decltype(&dpdemo_cuda_backend)>(dlsym(open_module(), "dpdemo_cuda_backend"));
  if (entry == nullptr) fail(Failure::device, "the CUDA module is not dpdemo's: {}", dlerror());
  entry()->use_pulse(*own_pulse);
  return *entry();
}

CudaMachine survey_cuda_here(const std::vector<int>& inspect) {
  try {
    return {load_cuda_backend().survey(inspect), dlsym(open_module(), "dpdemo_emulated") != nullptr};
  } catch (const Error& error) {
    return {{.problem = error.what()}};
  }
}

CudaMachine survey_cuda(const std::vector<int>& inspect, double timeout_seconds) {
  const auto survey = [&](const Rank& /*rank*/) { return nlohmann::json(survey_cuda_here(inspect)).dump(); };
  try {
    return nlohmann::json::parse(run_ranks(1, survey, timeout_seconds)[0]).get<CudaMachine>();
  } catch (const Error& error) {
    if (error.kind() == Failure::interrupted) throw;
    return {{.problem = error.what()}};
  }
}

}  // namespace dpdemo
