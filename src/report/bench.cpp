#include "report/bench.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/units.h"
#include "report/json.h"

namespace dpdemo {
namespace {

std::vector<Row> rate_rows(const DeviceCeilings& device) {
  std::vector<Row> rows;
  rows.reserve(4 * device.matrix.size());
  const std::string layer = fmt::format("{}, forward and backward", fmt::join(device.layer_shape, " x "));
  for (const MatrixRate& rate : device.matrix) {
    rows.push_back({"matrix product, " + rate.precision, format_rate(rate.flops_per_second, "FLOP/s"),
                    fmt::format("{0} x {0} x {0}", device.matrix_side)});
    rows.push_back({"3x3 convolution, " + rate.precision,
                    format_rate(rate.convolution_flops_per_second, "FLOP/s"), layer});
    rows.push_back(
        {"batch norm, " + rate.precision, format_rate(rate.batch_norm_bytes_per_second, "B/s"), layer});
    rows.push_back({"preparing filters, " + rate.precision,
                    format_rate(rate.filter_weights_per_second, "weight/s"), "a convolution of one pixel"});
  }
  const std::string size = format_bytes(device.array_bytes);
  rows.push_back({"memory", format_rate(device.memory_bytes_per_second, "B/s"),
                  fmt::format("a += b on {} each, counting reads and writes", size)});
  rows.push_back({"host to device", format_rate(device.to_device_bytes_per_second, "B/s"), size});
  rows.push_back({"device to host", format_rate(device.to_host_bytes_per_second, "B/s"), size});
  rows.push_back({"one tiny operator", format_time(device.operator_seconds)});
  return rows;
}

void add_link(Document& document, const LinkCeilings& link, const char* basis) {
  document.heading(
      fmt::format("All-reduce of fp32 between {} devices, {} ({})", link.devices, link.route, basis));
  std::vector<Row> rows{{"size", "time", "size / time", "bus bandwidth"}};
  for (const AllReduceTime& time : link.all_reduce) {
    rows.push_back({format_bytes(time.bytes), format_time(time.seconds),
                    format_rate(LinkCeilings::algorithm_bandwidth(time), "B/s"),
                    format_rate(link.bus_bandwidth(time), "B/s")});
  }
  document.table(std::move(rows), "r");
  document.note(
      "Bus bandwidth is size / time x 2 (n - 1) / n for n devices: what each one sends per second.");
  if (!link.cut_short.empty()) document.note(fmt::format("Larger sizes were left out: {}.", link.cut_short));
}

Json if_timed(double value) { return value > 0 ? Json(value) : Json(); }

Json device_json(const DeviceCeilings& device) {
  Json matrix = Json::object();
  Json convolution = Json::object();
  Json batch_norm = Json::object();
  Json filters = Json::object();
  for (const MatrixRate& rate : device.matrix) {
    matrix[rate.precision] = if_timed(rate.flops_per_second);
    convolution[rate.precision] = if_timed(rate.convolution_flops_per_second);
    batch_norm[rate.precision] = if_timed(rate.batch_norm_bytes_per_second);
    filters[rate.precision] = if_timed(rate.filter_weights_per_second);
  }
  return {{"name", device.name},
          {"matrix_side", device.matrix_side},
          {"matrix_flops_per_second", matrix},
          {"layer_shape", device.layer_shape},
          {"convolution_flops_per_second", convolution},
          {"batch_norm_bytes_per_second", batch_norm},
          {"filter_weights_per_second", filters},
          {"array_bytes", device.array_bytes},
          {"memory_bytes_per_second", if_timed(device.memory_bytes_per_second)},
          {"host_to_device_bytes_per_second", if_timed(device.to_device_bytes_per_second)},
          {"device_to_host_bytes_per_second", if_timed(device.to_host_bytes_per_second)},
          {"operator_seconds", if_timed(device.operator_seconds)}};
}

}  // namespace

Document describe(const BenchResult& result) {
  const char* basis = result.emulated ? "emulated, so not timed" : "measured: the fastest of several rounds";
  Document document{"Ceilings"};
  for (size_t index = 0; const DeviceCeilings& device : result.devices) {
    document.heading(fmt::format("Device {}: {} ({})", index++, device.name, basis));
    document.table(rate_rows(device), "lrl", 0);
  }
  if (result.devices.size() > 1) document.note("The devices all worked at once.");
  if (result.link.devices > 0) add_link(document, result.link, basis);
  if (result.shared) document.note("The devices share hardware, and so take turns on it.");
  return document;
}

std::string bench_json(const BenchResult& result) {
  Json json{{"schema", json_schema},
            {"basis", "measured"},
            {"backend", result.backend},
            {"emulated", result.emulated},
            {"shared", result.shared}};
  for (const DeviceCeilings& device : result.devices) json["devices"].push_back(device_json(device));
  if (const LinkCeilings& link = result.link; link.devices > 0) {
    json["gpus"] = link.devices;
    json["link"] = link.route;
    for (const AllReduceTime& time : link.all_reduce) {
      json["all_reduce"].push_back(
          {{"bytes", time.bytes},
           {"seconds", if_timed(time.seconds)},
           {"algorithm_bytes_per_second", if_timed(LinkCeilings::algorithm_bandwidth(time))},
           {"bus_bytes_per_second", if_timed(link.bus_bandwidth(time))}});
    }
    if (!link.cut_short.empty()) json["cut_short"] = link.cut_short;
  }
  return dump(json);
}

}  // namespace dpdemo
