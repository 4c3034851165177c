#pragma once

#include <string>

namespace dpdemo::test {

// The start of a shell command that runs Open MPI's launcher on this machine, or "" if there is no MPI
// module.
inline std::string mpirun() {
  if (std::string(DPDEMO_MPI_MODULE).empty()) return "";
  // The tests may run as root, and with more ranks than cores. mpirun need not wait before it kills.
  return "env DPDEMO_MPI_MODULE='" DPDEMO_MPI_MODULE "' '" DPDEMO_MPIRUN
         "' --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca pml ob1"
         " --mca odls_base_sigkill_timeout 0";
}

}  // namespace dpdemo::test
