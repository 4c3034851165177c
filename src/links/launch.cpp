#include "links/launch.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <utility>

namespace dpdemo {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  return static_cast<int>(std::strtol(text, nullptr, 10));
}

// `srun --pty bash` gives its variables to the shell, and so to every command that the user types there. Such
// a command has the shell's terminal, but a process group of its own. The tasks of an srun that is typed
// there inherit the variables too, and have no terminal.
bool typed_into_a_slurm_shell() {
  return number_in("SLURM_PTY_PORT") && number_in("SLURM_TASK_PID") != getpgrp() &&
         std::ifstream("/dev/tty").is_open();
}

}  // namespace

Launched how_launched() {
  if (number_in("DPDEMO_MPI") == 0) return {};
  if (const auto processes = number_in("OMPI_COMM_WORLD_SIZE"))
    return {*processes, number_in("OMPI_COMM_WORLD_RANK").value_or(0)};
  if (typed_into_a_slurm_shell()) return {};
  // MPICH and its relatives, then srun. SLURM_NTASKS would not do: a batch script has it too.
  for (const auto& [size, rank] :
       {std::pair{"PMI_SIZE", "PMI_RANK"}, {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}}) {
    if (const auto processes = number_in(size)) return {*processes, number_in(rank).value_or(0)};
  }
  return {};
}

}  // namespace dpdemo
