#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "tests/emulation/emulation.h"
#include "tests/emulation/machine/verdict.h"

namespace dpdemo::emulation {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

uint64_t number(const char* name) {
  const std::string text = variable(name);
  uint64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  insist(text.empty() || (parsed.ec == std::errc() && parsed.ptr == text.data() + text.size()),
         "{} must be a whole number, not '{}'", name, text);
  return value;
}

// `words` are in the order of the enumeration, whose first value is the default.
template <class Enum>
Enum choice(const char* name, const std::vector<std::string>& words) {
  const std::string text = variable(name);
  if (text.empty()) return Enum{};
  const auto found = std::find(words.begin(), words.end(), text);
  insist(found != words.end(), "{} cannot be '{}'", name, text);
  return static_cast<Enum>(found - words.begin());
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == ',') {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

}  // namespace

Settings settings_from_environment() {
  Settings settings;
  const std::string gpus = variable("DPDEMO_EMULATED_GPUS");
  if (!gpus.empty()) settings.gpus = gpus == "none" ? std::vector<std::string>() : split_at_commas(gpus);
  settings.memory = static_cast<int64_t>(number("DPDEMO_EMULATED_MEMORY"));
  settings.seed = number("DPDEMO_EMULATED_SEED");
  settings.link = choice<Wiring>("DPDEMO_EMULATED_LINK", {"nvlink", "pcie", "none"});
  settings.throttle = choice<Throttle>("DPDEMO_EMULATED_THROTTLE", {"none", "heat", "power"});
  settings.fail = variable("DPDEMO_EMULATED_FAIL");
  if (!variable("DPDEMO_EMULATED_CONFINED_TO").empty())
    settings.confined_to = static_cast<int>(number("DPDEMO_EMULATED_CONFINED_TO"));
  settings.fastest_first = variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID";
  return settings;
}

}  // namespace dpdemo::emulation
