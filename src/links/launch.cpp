#include "links/launch.h"

#include <cstdlib>
#include <optional>
#include <utility>

namespace dpdemo {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  return static_cast<int>(std::strtol(text, nullptr, 10));
}

}  // namespace

Launched how_launched() {
  if (number_in("DPDEMO_MPI") == 0) return {};
  // Open MPI, then MPICH and its relatives, then srun. SLURM_NTASKS would not do: a batch script has it too.
  for (const auto& [size, rank] : {std::pair{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
                                   {"PMI_SIZE", "PMI_RANK"},
                                   {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}}) {
    if (const std::optional<int> processes = number_in(size))
      return {*processes, number_in(rank).value_or(0)};
  }
  return {};
}

}  // namespace dpdemo
