#include "report/doctor.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "core/units.h"
#include "report/json.h"

namespace dpdemo {
namespace {

const char* name_of(Verdict verdict) {
  if (verdict == Verdict::skipped) return "skipped";
  return verdict == Verdict::passed ? "passed" : "failed";
}

std::string device_text(const Inventory::Device& device) {
  if (device.compute_capability == 0)
    return fmt::format("{}, {} of RAM free (measured)", device.name, format_bytes(device.free_bytes));
  const std::string free =
      device.problem.empty() ? fmt::format(", {} free (measured)", format_bytes(device.free_bytes)) : "";
  return fmt::format("{}, compute capability {}.{}, {}{}", device.name, device.compute_capability / 10,
                     device.compute_capability % 10, format_bytes(device.total_bytes), free);
}

std::string indented(const std::string& lines) {
  std::string text;
  for (const std::string& line : split(lines, '\n')) {
    if (!line.empty()) text += fmt::format("{:13}{}\n", "", line);
  }
  return text;
}

}  // namespace

int Diagnosis::count(Verdict verdict) const {
  return static_cast<int>(
      std::ranges::count(checks, verdict, [](const Check& check) { return check.finding.verdict; }));
}

Document describe(const Inventory& inventory) {
  std::vector<Row> rows;
  if (!inventory.versions.empty()) rows.push_back({"versions", inventory.versions});
  for (const Inventory::Device& device : inventory.devices)
    rows.push_back(
        {fmt::format("{} {}", inventory.cuda ? "card" : "device", device.index), device_text(device)});
  for (const Inventory::Pair& pair : inventory.pairs) {
    rows.push_back({fmt::format("cards {} and {}", pair.first, pair.second),
                    pair.description + (pair.peer_access ? ", with peer access"
                                                         : ", with no peer access: NCCL uses host memory")});
  }
  for (const std::string& note : inventory.notes) rows.push_back({"note", note});
  Document document{"This machine"};
  document.note(document.title);
  document.facts(std::move(rows));
  document.note("Checks");
  return document;
}

std::string check_text(const Diagnosis::Check& check) {
  const Finding& finding = check.finding;
  if (finding.verdict == Verdict::failed) {
    return fmt::format("  {:9}{}\n{}{}", "FAILED", check.name, indented(finding.detail),
                       indented(finding.advice));
  }
  const std::string speed = finding.bytes_per_second ? fmt::format("; all-reduce at {:.1f} GB/s (measured)",
                                                                   *finding.bytes_per_second / 1e9)
                                                     : "";
  return fmt::format("  {:9}{}: {}{}\n", name_of(finding.verdict), check.name, finding.detail, speed);
}

Document describe(const Diagnosis& diagnosis) {
  Document document;
  document.note(fmt::format("\n{} passed, {} failed, {} skipped", diagnosis.count(Verdict::passed),
                            diagnosis.count(Verdict::failed), diagnosis.count(Verdict::skipped)));
  return document;
}

std::string diagnosis_json(const Diagnosis& diagnosis) {
  const Inventory& inventory = diagnosis.inventory;
  Json json{{"schema", json_schema},
            {"basis", "measured"},
            {"healthy", diagnosis.count(Verdict::failed) == 0},
            {"backend", inventory.cuda ? "cuda" : "cpu"},
            {"emulated", inventory.emulated},
            {"versions", text_or_null(inventory.versions)},
            {"notes", inventory.notes},
            {"devices", Json::array()},
            {"links", Json::array()},
            {"checks", Json::array()}};
  for (const Inventory::Device& device : inventory.devices) {
    json["devices"].push_back({{"index", device.index},
                               {"name", device.name},
                               {"compute_capability", when(inventory.cuda, device.compute_capability / 10.0)},
                               {"total_bytes", when(inventory.cuda, device.total_bytes)},
                               {"free_bytes", when(device.problem.empty(), device.free_bytes)}});
  }
  for (const Inventory::Pair& pair : inventory.pairs) {
    json["links"].push_back({{"devices", {pair.first, pair.second}},
                             {"description", pair.description},
                             {"peer_access", pair.peer_access}});
  }
  for (const auto& [name, finding] : diagnosis.checks) {
    json["checks"].push_back({{"name", name},
                              {"verdict", name_of(finding.verdict)},
                              {"detail", finding.detail},
                              {"advice", text_or_null(finding.advice)},
                              {"bytes_per_second", or_null(finding.bytes_per_second)}});
  }
  return dump(json);
}

}  // namespace dpdemo
