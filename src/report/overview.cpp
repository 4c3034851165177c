#include "report/overview.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/units.h"
#include "report/json.h"

namespace dpdemo {
namespace {

constexpr size_t most_named_classes = 20;
constexpr size_t most_listed_devices = 8;
constexpr size_t widest_class_line = 90;

std::string parameters_text(const Overview& overview) {
  if (overview.generator_parameters > 0) {
    return fmt::format("{} + {} parameters", format_count(overview.generator_parameters),
                       format_count(overview.discriminator_parameters));
  }
  const int64_t frozen = overview.frozen_parameters;
  return format_count(overview.parameters) + " parameters" +
         (frozen > 0 ? ", " + format_count(frozen) + " frozen" : "");
}

// The names with their numbers of training images, on as many lines as they need.
std::vector<Row> class_facts(const Overview& overview) {
  const std::vector<std::string>& names = overview.classes;
  if (names.empty() || overview.data == "synthetic") return {};
  const std::vector<DataSummary::Split>& splits = overview.dataset.splits;
  const std::vector<int64_t> counts = splits.empty() ? std::vector<int64_t>() : splits[0].class_counts;
  const size_t named = names.size() > most_named_classes ? most_named_classes / 2 : names.size();
  std::vector<Row> rows{{"classes", ""}};
  for (size_t label = 0; label < named; ++label) {
    const std::string count = counts.empty() ? "" : fmt::format(" ({})", format_count(counts.at(label)));
    const std::string entry = names[label] + count + (label + 1 < names.size() ? "," : "");
    if (label > 0 && rows.back()[1].size() + entry.size() >= widest_class_line) rows.push_back({"", ""});
    rows.back()[1] += (rows.back()[1].empty() ? "" : " ") + entry;
  }
  if (named == names.size()) return rows;
  rows.push_back({"", fmt::format("and {} more", format_count(std::ssize(names) - named))});
  if (counts.empty()) return rows;
  const auto [least, most] = std::ranges::minmax_element(counts);
  rows.back()[1] += *least == *most ? ", all of the same size"
                                    : fmt::format("; of all, the smallest is {} ({}) and the largest {} ({})",
                                                  names.at(least - counts.begin()), format_count(*least),
                                                  names.at(most - counts.begin()), format_count(*most));
  return rows;
}

std::vector<Row> data_facts(const Overview& overview) {
  const auto after = [](const char* words, const std::string& text) {
    return text.empty() ? "" : words + text;
  };
  const DataSummary& dataset = overview.dataset;
  std::vector<Row> rows = class_facts(overview);
  if (!dataset.labels.empty()) rows.push_back({"labels", "from " + dataset.labels});
  for (const DataSummary::Split& split : dataset.splits)
    rows.push_back({split.name, format_count(split.images) + " images" + after(" from ", split.origin)});
  for (const DataSummary::LeftOut& left : dataset.left_out)
    rows.push_back(
        {"left out", format_count(left.count) + " " + left.what + after(", such as ", left.example)});
  return rows;
}

// The name by which the mode is known elsewhere.
std::string method_text(const Overview& overview) {
  const char* replicas = overview.mode == "sharded"
                             ? "data parallelism with a sharded optimizer (ZeRO stage 1)"
                             : "data parallelism (DDP)";
  if (overview.stages == 1) return replicas;
  if (std::ssize(overview.devices) == overview.stages) return "pipeline parallelism";
  return fmt::format("pipeline parallelism, and {} between the pipelines", replicas);
}

std::string batch_text(const Overview& overview) {
  const auto counts = [&](int64_t DeviceSummary::*field) {
    return per_device(overview, [&](const DeviceSummary& device) { return format_count(device.*field); });
  };
  std::string text =
      fmt::format("{} in total, {} per device", format_count(overview.batch), counts(&DeviceSummary::images));
  if (std::ranges::max(overview.devices, {}, &DeviceSummary::micro_batches).micro_batches <= 1) return text;
  return fmt::format("{}, in micro-batches of {}{}", text, counts(&DeviceSummary::micro_batch),
                     overview.stages == 1 ? " (gradient accumulation)" : "");
}

std::string opening_text(const Overview& overview) {
  return fmt::format("{} ({}) on {} ({} images of {}{})", overview.model, parameters_text(overview),
                     overview.data, format_count(overview.training_images), overview.image_shape,
                     overview.classes.size() < 2 ? "" : fmt::format(", {} classes", overview.classes.size()));
}

std::string ranks_text(const std::vector<size_t>& ranks) {
  const size_t stride = ranks.size() > 1 ? ranks[1] - ranks[0] : 0;
  const bool even =
      std::ranges::adjacent_find(ranks, [&](size_t a, size_t b) { return b - a != stride; }) == ranks.end();
  if (even && stride == 1) return fmt::format("{}-{}", ranks[0], ranks.back());
  if (ranks.size() <= 4) return fmt::format("{}", fmt::join(ranks, ", "));
  if (even) return fmt::format("{}, {}, ..., {}", ranks[0], ranks[1], ranks.back());
  return fmt::format("{}, {} and {} more", ranks[0], ranks[1], ranks.size() - 2);
}

Json dataset_json(const DataSummary& dataset) {
  Json json{{"labels", text_or_null(dataset.labels)}, {"splits", Json::array()}, {"left_out", Json::array()}};
  for (const DataSummary::Split& split : dataset.splits) {
    json["splits"].push_back({{"name", split.name},
                              {"images", split.images},
                              {"origin", text_or_null(split.origin)},
                              {"class_counts", split.class_counts}});
  }
  for (const DataSummary::LeftOut& left : dataset.left_out)
    json["left_out"].push_back(
        {{"count", left.count}, {"what", left.what}, {"example", text_or_null(left.example)}});
  return json;
}

}  // namespace

Document describe_workload(const Overview& overview) {
  Document document;
  document.note(opening_text(overview));
  if (std::vector<Row> rows = data_facts(overview); !rows.empty()) document.facts(std::move(rows));
  return document;
}

Document describe(const Overview& overview, const std::vector<Row>& more) {
  Document document;
  document.note(opening_text(overview));
  for (const std::string& note : overview.notes) document.note(note);
  std::vector<Row> rows = data_facts(overview);
  rows.push_back({"devices", devices_text(overview)});
  if (overview.devices.size() > 1) rows.push_back({"method", method_text(overview)});
  for (const std::string& pair : overview.wiring) rows.push_back({"wiring", pair});
  for (int stage = 0; overview.stages > 1 && stage < overview.stages; ++stage) {
    const DeviceSummary& device = overview.devices[stage];
    rows.push_back({fmt::format("stage {}", stage), device.first_layer + " to " + device.last_layer});
  }
  if (overview.stages > 1) rows.push_back({"schedule", overview.schedule});
  const bool mixed = overview.precision == "fp16" || overview.precision == "bf16";
  rows.push_back({"precision", overview.precision + (mixed ? ", mixed with fp32 (AMP)" : "")});
  rows.push_back({"batch", batch_text(overview)});
  rows.insert(rows.end(), more.begin(), more.end());
  document.facts(std::move(rows));
  return document;
}

std::string workload_text(const Overview& overview) {
  return fmt::format("{} on {} ({})", overview.model, overview.data, overview.image_shape);
}

std::string devices_text(const Overview& overview) {
  const std::string names = per_device(overview, &DeviceSummary::name);
  const bool alike = names == overview.devices[0].name;
  return fmt::format(
      "{}{}, {} mode{}", alike ? fmt::format("{} x ", overview.devices.size()) : "", names, overview.mode,
      !overview.shared ? "" : (overview.backend == "cpu" ? ", on shared cores" : ", on a shared card"));
}

std::string caveat_text(const EstimateError& error) {
  return fmt::format(
      "Estimates are calibrated on published PyTorch runs of ResNet-50 from 2020, not on runs of dpdemo.\n"
      "For a card left out of the fit, the median error was {} and the worst {}. Other networks and\n"
      "newer cards can be far off: dpdemo ran ResNet-50 on an H200 at three times its estimate.\n"
      "See docs/estimates.md.",
      percent(error.median), percent(error.worst));
}

std::string per_device(const Overview& overview,
                       const std::function<std::string(const DeviceSummary&)>& value) {
  Row each;
  Row distinct;
  for (const DeviceSummary& device : overview.devices) {
    each.push_back(value(device));
    if (std::ranges::count(distinct, each.back()) == 0) distinct.push_back(each.back());
  }
  if (distinct.size() == 1 || each.size() > most_listed_devices)
    return fmt::format("{}", fmt::join(distinct, " or "));
  return fmt::format("{}", fmt::join(each, " / "));
}

std::vector<AlikeDevices> alike_devices(size_t devices, const std::function<Row(size_t)>& row_of) {
  std::map<Row, std::vector<size_t>> ranks_by_row;
  for (size_t rank = 0; rank < devices; ++rank) ranks_by_row[row_of(rank)].push_back(rank);
  std::vector<AlikeDevices> groups;
  groups.reserve(ranks_by_row.size());
  for (const auto& [row, ranks] : ranks_by_row) groups.push_back({ranks_text(ranks), ranks[0], row});
  std::ranges::sort(groups, {}, &AlikeDevices::first);
  return groups;
}

void add_device_table(Document& document, Row headings, size_t devices,
                      const std::function<Row(size_t)>& row_of) {
  headings.insert(headings.begin(), "device");
  std::vector<Row> rows{headings};
  for (const AlikeDevices& group : alike_devices(devices, row_of)) {
    Row& row = rows.emplace_back(group.row);
    row.insert(row.begin(), group.ranks);
  }
  document.table(std::move(rows), "lr");
}

void add_memory_table(Document& document, const Overview& overview,
                      const std::vector<int64_t>& measured_peaks) {
  Row headings;
  std::ranges::transform(overview.devices[0].bytes, std::back_inserter(headings), &NamedBytes::name);
  headings.emplace_back("planned");
  if (!measured_peaks.empty()) headings.emplace_back("measured peak");
  headings.emplace_back("capacity");
  add_device_table(document, std::move(headings), overview.devices.size(), [&](size_t rank) {
    const DeviceSummary& device = overview.devices[rank];
    Row row;
    row.reserve(device.bytes.size() + 3);
    for (const NamedBytes& kind : device.bytes) row.push_back(format_bytes(kind.bytes));
    row.push_back(format_bytes(device.planned_bytes));
    if (!measured_peaks.empty()) row.push_back(format_bytes(measured_peaks[rank]));
    row.push_back(format_bytes(device.capacity_bytes));
    return row;
  });
  document.note("  capacity: " + per_device(overview, &DeviceSummary::capacity_source));
}

Json bytes_json(const std::vector<NamedBytes>& kinds) {
  Json json = Json::object();
  for (const NamedBytes& kind : kinds) json[kind.name] = kind.bytes;
  return json;
}

Json overview_json(const Overview& overview, const char* basis) {
  Json json{{"schema", json_schema},
            {"basis", basis},
            {"backend", overview.backend},
            {"emulated", overview.emulated},
            {"shared", overview.shared},
            {"mode", overview.mode},
            {"gpus", overview.devices.size()},
            {"stages", overview.stages},
            {"model", overview.model},
            {"data", overview.data},
            {"precision", overview.precision},
            {"batch", overview.batch},
            {"parameters", overview.parameters}};
  if (overview.frozen_parameters > 0) json["frozen_parameters"] = overview.frozen_parameters;
  if (overview.generator_parameters > 0) {
    json["generator_parameters"] = overview.generator_parameters;
    json["discriminator_parameters"] = overview.discriminator_parameters;
  }
  if (overview.stages > 1) {
    json["schedule"] = overview.schedule;
    json["ideal_idle_share"] = overview.ideal_idle_share;
  }
  if (!overview.dataset.splits.empty()) json["dataset"] = dataset_json(overview.dataset);
  if (!overview.wiring.empty()) json["wiring"] = overview.wiring;
  for (const DeviceSummary& device : overview.devices) {
    json["devices"].push_back({{"name", device.name},
                               {"capacity_bytes", device.capacity_bytes},
                               {"capacity_source", device.capacity_source},
                               {"planned_bytes", device.planned_bytes},
                               {"bytes", bytes_json(device.bytes)},
                               {"arena_bytes", device.arena_bytes},
                               {"live_bytes", device.live_bytes},
                               {"peak_at", device.peak_at},
                               {"stage", device.stage},
                               {"first_layer", device.first_layer},
                               {"last_layer", device.last_layer},
                               {"images", device.images},
                               {"micro_batch", device.micro_batch},
                               {"micro_batches", device.micro_batches}});
  }
  return json;
}

Json speedup_json(const Speedup& speedup) {
  return {
      {"speedup", or_null(speedup.value)},
      {"speedup_reason", when(!speedup.value, speedup.reason)},
      {"baseline_images_per_second", when(speedup.value.has_value(), speedup.baseline_images_per_second)}};
}

Json calibration_note(const EstimateError& error) {
  return {{"on", "published PyTorch runs of ResNet-50"},
          {"median_error", error.median},
          {"worst_error", error.worst}};
}

}  // namespace dpdemo
