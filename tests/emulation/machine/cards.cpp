#include "tests/emulation/machine/cards.h"

#include <array>

#include "device_files.h"
#include "tests/emulation/machine/verdict.h"

namespace dpdemo::emulation {
namespace {

// The slowest comes first.
constexpr std::array<CardModel, 4> models = {{
    {.key = "gtx1660", .json = gtx1660_json, .pcie_generation = 3, .nvlinks = 0},
    {.key = "t4", .json = t4_json, .pcie_generation = 3, .nvlinks = 0},
    {.key = "rtx3090", .json = rtx3090_json, .pcie_generation = 4, .nvlinks = 4},
    {.key = "h100", .json = h100_json, .pcie_generation = 5, .nvlinks = 18},
}};

// The files are flat and our own, so a search finds a value.
std::string_view text_after(std::string_view json, std::string_view field) {
  const std::string label = fmt::format("\"{}\": ", field);
  const size_t start = json.find(label);
  insist(start != std::string_view::npos, "a device file has no field {}", field);
  return json.substr(start + label.size());
}

}  // namespace

std::string CardModel::name() const {
  const std::string_view text = text_after(json, "deviceName").substr(1);
  return fmt::format("Emulated {}", text.substr(0, text.find('"')));
}

int64_t CardModel::large_figure(std::string_view field) const {
  return std::strtoll(text_after(json, field).data(), nullptr, 10);
}

const CardModel& card_model(const std::string& key) {
  for (const CardModel& model : models) {
    if (model.key == key) return model;
  }
  fatal("there is no emulated GPU '{}': choose from gtx1660, t4, rtx3090 and h100", key);
}

}  // namespace dpdemo::emulation
