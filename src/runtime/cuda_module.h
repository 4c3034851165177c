#pragma once

#include <vector>

#include "runtime/backend.h"

// The CUDA back end is a shared library that only GPU ranks load. So dpdemo starts on any machine, and CPU
// ranks do not pay for NVIDIA's libraries. DPDEMO_CUDA_MODULE names another one, as the tests do.
// Finding NVIDIA's libraries is left to the system's loader: the module names the folders that it was built
// with, and LD_LIBRARY_PATH may name others.
namespace dpdemo {

// Whether this machine seems to have an NVIDIA card, judged without NVIDIA's software.
bool nvidia_card_present();

// CUDA puts the card that it takes to be fastest first, where nvidia-smi and Slurm go by the PCI bus. This
// asks for their order unless the user has chosen one. It must come before anything that starts CUDA.
void number_cards_by_bus();

// Loads the module for good, or fails with Failure::device. Call it only inside a rank.
const CudaBackend& load_cuda_backend();

struct CudaMachine : CudaSurvey {
  bool emulated = false;  // the tests' stand-in for NVIDIA's libraries, whose timings mean nothing
};

// A module that cannot be loaded is reported as the survey's problem.
CudaMachine survey_cuda_here(const std::vector<int>& inspect);
// The same from a process of its own, so that this one can still fork. The timeout is as for run_ranks.
CudaMachine survey_cuda(const std::vector<int>& inspect, double timeout_seconds = 0);

}  // namespace dpdemo
