#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "lab/config.h"
#include "report/doctor.h"
#include "runtime/device.h"

// Checks the devices and the links between them. Whatever touches a device runs in fresh processes, which are
// ended after `seconds`. So a crash or a hang fails one check, and the next starts clean.
namespace dpdemo {

struct DoctorRequest {
  std::optional<Backend> backend;
  std::vector<int> cards;  // none for all
  double seconds = 120;
};

// Runs all checks that suit the machine, and prints each result as it comes.
Diagnosis diagnose(const DoctorRequest& request, std::FILE* out);

// Called inside a rank, with its index.
using OpenDevice = std::function<std::unique_ptr<Device>(int rank)>;

// Lists the cards in `wanted`, or all if that is empty.
Inventory list_cards(const std::vector<int>& wanted, double seconds);

Finding check_operators(const OpenDevice& open, Precision precision, double seconds);

// Between ranks 0 and 1.
Finding check_link(const OpenDevice& open, double seconds);
// The same, and after a failure once more without peer access, to tell whether that is the cause.
Finding check_nccl_link(const OpenDevice& open, double seconds);

// Whether NCCL has room in `folder` to join so many cards.
Finding check_shared_memory(const std::filesystem::path& folder, int cards);

}  // namespace dpdemo
