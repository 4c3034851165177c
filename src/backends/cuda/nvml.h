#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace dpdemo::cuda {

// What the driver's management library knows and CUDA does not. It comes with the driver, not the toolkit, so
// it is loaded at run time. It may be missing, and cards support different parts of it: every answer can be
// "unknown", and none is an error. Cards are named by PCI bus id, as NVML numbers them differently from CUDA.
class Nvml {
 public:
  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  bool available() const { return started_; }
  std::string driver_version() const;  // empty if unknown

  // A scheduler's control group hides the cards of other tasks from NVML too. CUDA_VISIBLE_DEVICES does not.
  bool sees(const std::string& card) const { return find(card) != nullptr; }

  int nvlinks(const std::string& card) const;  // those that lead anywhere
  // The NVLinks that join two cards, directly or through switches.
  int nvlinks_between(const std::string& first, const std::string& second) const;

  // The best that the card and its slot can do together, as an idle card slows its link. 0 if unknown.
  struct Pcie {
    unsigned generation = 0;
    unsigned lanes = 0;
  };
  Pcie pcie(const std::string& card) const;

  // This process's memory on the card. Unknown under WSL, and in a container with its own process ids.
  std::optional<int64_t> process_bytes(const std::string& card) const;

  struct Throttling {
    bool heat = false;
    bool power = false;
  };
  Throttling throttling(const std::string& card) const;

 private:
  // Returns whether the function exists and succeeds.
  template <class... Arguments>
  bool call(const char* function, Arguments... arguments) const;
  void* find(const std::string& card) const;

  struct Links {
    int active = 0;
    int to_peer = 0;
    int to_switches = 0;
  };
  Links links_of(const std::string& card, const std::string& peer) const;

  void* library_ = nullptr;  // null when the functions are in the process already
  bool started_ = false;
};

}  // namespace dpdemo::cuda
