#pragma once

#include <cstdint>

#include "report/document.h"

// What `dpdemo doctor` found, and how it is shown.
namespace dpdemo {

struct Inventory {
  struct Device {
    int index = 0;
    std::string name;
    int compute_capability = 0;  // 86 for 8.6, and 0 for a CPU device
    int64_t total_bytes = 0;     // 0 for a CPU device
    int64_t free_bytes = 0;
    std::string problem;
  };
  struct Pair {
    int first = 0;
    int second = 0;
    std::string description;
    bool peer_access = false;
  };

  bool cuda = false;
  bool emulated = false;
  std::string problem;  // why CUDA cannot be used at all
  std::string versions;
  std::vector<Device> devices;
  std::vector<Pair> pairs;
  std::vector<std::string> notes;
};

enum class Verdict { passed, failed, skipped };

struct Finding {
  Verdict verdict = Verdict::passed;
  std::string detail;
  std::string advice;                      // what to try, where the detail does not say it
  std::optional<double> bytes_per_second;  // of a link: the size of an all-reduce over its time
};

struct Diagnosis {
  struct Check {
    std::string name;
    Finding finding;
  };

  Inventory inventory;
  std::vector<Check> checks;

  int count(Verdict verdict) const;
};

// The inventory, each check and the conclusion are printed as soon as they are known.
Document describe(const Inventory& inventory);
std::string check_text(const Diagnosis::Check& check);
Document describe(const Diagnosis& diagnosis);

std::string diagnosis_json(const Diagnosis& diagnosis);

}  // namespace dpdemo
