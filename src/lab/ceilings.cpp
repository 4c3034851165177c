#include "lab/ceilings.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/units.h"
#include "graph/gradient.h"
#include "graph/layers.h"
#include "links/world.h"
#include "report/progress.h"
#include "runtime/link_check.h"

namespace dpdemo {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceCeilings, array_bytes, memory_bytes_per_second,
                                   to_device_bytes_per_second, to_host_bytes_per_second, operator_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AllReduceTime, bytes, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinkCeilings, route, devices, all_reduce, cut_short)

namespace {

using nlohmann::json;

// How much is measured.
struct Sizes {
  bool timed = true;
  int rounds = 0;
  double round_seconds = 0;  // a short task is repeated until a round lasts this long
  int64_t matrix_side = 0;
  Shape layer;              // the images of a convolution and a batch norm
  int64_t array_bytes = 0;  // far more than the caches hold
  int64_t workspace_bytes = 0;
  int64_t message_bytes = 0;   // the largest
  double message_seconds = 0;  // no larger one follows a message that took this long
};

Sizes sizes_for(const Hardware& hardware, Effort effort) {
  const bool quick = effort == Effort::quick;
  Sizes sizes{.rounds = quick ? 3 : 10,
              .round_seconds = quick ? 0.01 : 0.03,
              .matrix_side = hardware.devices[0].options.cores.size() < 4 ? 1024 : 2048,
              .layer = {hardware.backend == Backend::cuda ? 128 : 16, 56, 56, 64},  // ResNet's first stage
              .array_bytes = (quick ? 128 : 256) * MiB,
              .workspace_bytes = 32 * MiB,
              .message_bytes = (quick ? 64 : 256) * MiB,
              .message_seconds = quick ? 0.03 : 1};
  if (hardware.backend == Backend::cuda) sizes.matrix_side = quick ? 4096 : 8192;
  if (hardware.emulated) {
    sizes = {.timed = false,
             .matrix_side = 32,
             .layer = {1, 4, 4, 8},
             .array_bytes = 16 * KiB,
             .workspace_bytes = MiB,
             .message_bytes = 16 * KiB,
             .message_seconds = 1};
  }
  return sizes;
}

// Times work on a device. All ranks of `host` use theirs together, and make the same number of calls.
class Stopwatch {
 public:
  Stopwatch(Device& device, Link& host, const Sizes& sizes) : device_(device), host_(host), sizes_(sizes) {}

  // The seconds of one call of `task`. Other programs can only slow it down, so the fastest round counts.
  double seconds(const Task& task) {
    const double first = slowest(round(task, 1));  // warms up, and tells how many calls fill a round
    if (!sizes_.timed) return 0;
    const auto calls = static_cast<int>(std::clamp(std::ceil(sizes_.round_seconds / first), 1.0, 1000.0));
    const int rounds = first > 0.3 ? 2 : sizes_.rounds;
    double best = round(task, calls);
    for (int done = 1; done < rounds; ++done) best = std::min(best, round(task, calls));
    return best;
  }

  double rate(double amount, const Task& task) {
    const double taken = seconds(task);
    return sizes_.timed ? amount / taken : 0;
  }

  double slowest(double own) {
    std::vector<double> all(host_.size(), own);
    host_.all_gather(reinterpret_cast<std::byte*>(all.data()), sizeof own, host_.everyone());
    return std::ranges::max(all);
  }

 private:
  double round(const Task& task, int calls) {
    slowest(0);  // so that all start together
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) task();
    device_.finish();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }

  Device& device_;
  Link& host_;
  const Sizes& sizes_;
};

// Runs `body` on each of the devices, and returns a list of their answers.
json on_devices(const Hardware& hardware, bool allow_tf32, const std::function<json(Device&, Link&)>& body) {
  std::vector<DeviceOptions> devices;
  devices.reserve(hardware.devices.size());
  for (const DeviceChoice& choice : hardware.devices)
    devices.emplace_back(choice.options).allow_tf32 = allow_tf32;

  const std::vector<std::string> replies =
      world().run_on(devices, hardware.link.throttle, [&](const Rank& rank, Device& device, Link& host) {
        json answer;
        rank.guard([&] { answer = body(device, host); });
        return answer.dump();
      });
  json answers;
  for (const std::string& reply : replies) answers.push_back(json::parse(reply));
  return answers;
}

Array new_array(Device& device, const TensorType& type) { return {type, device.allocate(type.bytes())}; }

// Zeros would draw less power than real data, and let a card run at a higher clock.
Array random_array(Device& device, const TensorType& type, uint64_t salt, std::span<std::byte> workspace) {
  Array array = new_array(device, type);
  const Array key = new_array(device, {DType::u64, {1}});
  const Array flat{{type.dtype, {1, type.elements()}}, array.data};
  device.prepare(op::Random{.salt = salt}, {{key}, {flat}, workspace})();
  return array;
}

double matrix_rate(Device& device, Stopwatch& watch, const TensorType& type, std::span<std::byte> workspace) {
  const Array a = random_array(device, type, 1, workspace);
  const Array b = random_array(device, type, 2, workspace);
  return watch.rate(2 * std::pow(static_cast<double>(type.shape[0]), 3),
                    device.prepare(op::MatMul{}, {{a, b}, {new_array(device, type)}, workspace}));
}

// A graph whose only input is a batch of images.
Tensor images_in(Graph& graph, const TensorType& type) {
  graph.workload = {.images = type.shape[0], .batch = type.shape[0]};
  return {&graph, graph.add_tensor(type)};
}

// All of a graph's operators, on random inputs.
Task prepare_graph(Device& device, const Graph& graph, std::span<std::byte> workspace) {
  const std::vector<int> writers = graph.writers();
  std::vector<Array> arrays;
  arrays.reserve(graph.tensors.size());
  for (const TensorType& type : graph.tensors) {
    const size_t id = arrays.size();
    arrays.push_back(writers[id] < 0 ? random_array(device, type, id, workspace) : new_array(device, type));
  }
  std::vector<Task> tasks;
  tasks.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    Operands operands{.workspace = workspace};
    for (const TensorId id : node.in) operands.in.push_back(id == no_tensor ? Array{} : arrays[id]);
    for (const TensorId id : node.out) operands.out.push_back(id == no_tensor ? Array{} : arrays[id]);
    tasks.push_back(device.prepare(node.op, operands));
  }
  return [tasks = std::move(tasks)] {
    for (const Task& task : tasks) task();
  };
}

// A 3x3 filter's three passes over images of this type.
double convolution_rate(Device& device, Stopwatch& watch, const TensorType& type,
                        std::span<std::byte> workspace) {
  Graph graph;
  const Tensor x = images_in(graph, type);
  const Tensor y = conv(Scope()["conv"], x, {.out = static_cast<int>(type.channels())});
  const Tensor filter{&graph, graph.variables[0].value};
  gradients(y, y, {x, filter});
  return watch.rate(3 * 2 * static_cast<double>(type.rows() * filter.type().elements()),
                    prepare_graph(device, graph, workspace));
}

// A batch norm's forward and backward passes, which between them read or write images of this type eight
// times.
double batch_norm_rate(Device& device, Stopwatch& watch, const TensorType& type,
                       std::span<std::byte> workspace) {
  Graph graph;
  const Tensor x = images_in(graph, type);
  const Tensor y = batch_norm(Scope()["norm"], x);
  gradients(y, y, {x});
  return watch.rate(8 * static_cast<double>(type.bytes()), prepare_graph(device, graph, workspace));
}

DeviceCeilings measure_bytes(Device& device, Stopwatch& watch, int64_t bytes) {
  const TensorType type{DType::f32, {bytes / size_of(DType::f32)}};
  const Array a = new_array(device, type);
  const Array b = new_array(device, type);
  const Array tiny{{DType::f32, {64}}, a.data};
  std::byte* host = device.allocate_host(bytes);
  const auto size = static_cast<double>(bytes);
  return {.array_bytes = bytes,
          .memory_bytes_per_second = watch.rate(3 * size, device.prepare(op::Add{}, {{a, b}, {a}})),
          .to_device_bytes_per_second = watch.rate(
              size, [&] { device.copy(a.data, host, bytes, Direction::to_device, Stream::input); }),
          .to_host_bytes_per_second =
              watch.rate(size, [&] { device.copy(host, a.data, bytes, Direction::to_host, Stream::input); }),
          .operator_seconds = watch.seconds(device.prepare(op::Add{}, {{tiny, tiny}, {tiny}}))};
}

std::vector<Precision> all_precisions(const Hardware& hardware) {
  std::vector<Precision> precisions{Precision::fp32};
  // Cards got tf32 and bf16 together.
  if (hardware.backend == Backend::cuda &&
      std::ranges::count(hardware.narrow_precisions, Precision::bf16) > 0)
    precisions.push_back(Precision::tf32);
  precisions.insert(precisions.end(), hardware.narrow_precisions.begin(), hardware.narrow_precisions.end());
  return precisions;
}

}  // namespace

std::vector<DeviceCeilings> measure_devices(const Hardware& hardware,
                                            const std::vector<Precision>& precisions, Effort effort) {
  const Sizes sizes = sizes_for(hardware, effort);
  // New processes for each part, since a device keeps its memory, and its choice of tf32, to the end.
  auto devices = on_devices(hardware, false, [&](Device& device, Link& host) -> json {
                   Stopwatch watch(device, host, sizes);
                   return measure_bytes(device, watch, sizes.array_bytes);
                 }).get<std::vector<DeviceCeilings>>();
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    devices[rank].name = hardware.devices[rank].name;
    devices[rank].matrix_side = sizes.matrix_side;
    devices[rank].layer_shape.assign(sizes.layer.begin(), sizes.layer.end());
  }
  for (const Precision precision : precisions) {
    const json rates =
        on_devices(hardware, precision == Precision::tf32, [&](Device& device, Link& host) -> json {
          Stopwatch watch(device, host, sizes);
          const DType dtype = activation_type(precision);
          const std::span workspace(device.allocate(sizes.workspace_bytes), sizes.workspace_bytes);
          return {matrix_rate(device, watch, {dtype, {sizes.matrix_side, sizes.matrix_side}}, workspace),
                  convolution_rate(device, watch, {dtype, sizes.layer}, workspace),
                  batch_norm_rate(device, watch, {dtype, sizes.layer}, workspace),
                  // With one pixel, a weight has two FLOPs.
                  convolution_rate(device, watch, {dtype, {1, 1, 1, 8 * sizes.layer.back()}}, workspace) / 2};
        });
    for (size_t rank = 0; rank < devices.size(); ++rank)
      devices[rank].matrix.push_back({std::string(name_of(precision)), rates[rank][0].get<double>(),
                                      rates[rank][1].get<double>(), rates[rank][2].get<double>(),
                                      rates[rank][3].get<double>()});
  }
  return devices;
}

LinkCeilings measure_link(const Hardware& hardware, Effort effort) {
  expect(hardware.devices.size() > 1, "a link joins two devices or more");
  const Sizes sizes = sizes_for(hardware, effort);
  const auto measure = [&](Device& device, Link& host) -> json {
    const Group everyone = host.everyone();
    auto* data = reinterpret_cast<float*>(device.allocate(sizes.message_bytes));
    connect_and_check(device, host, {everyone}, {});
    Stopwatch watch(device, host, sizes);
    LinkCeilings link{.route = device.route(), .devices = host.size()};
    for (int64_t bytes = KiB; bytes <= sizes.message_bytes && link.cut_short.empty(); bytes *= 4) {
      const double seconds = watch.slowest(
          watch.seconds([&] { device.link().all_reduce(data, bytes / size_of(DType::f32), everyone); }));
      link.all_reduce.push_back({bytes, seconds});
      if (seconds > sizes.message_seconds && bytes < sizes.message_bytes)
        link.cut_short = fmt::format("{} already takes {}", format_bytes(bytes), format_time(seconds));
    }
    return link;
  };
  return on_devices(hardware, false, measure)[0].get<LinkCeilings>();
}

BenchResult bench(RunConfig config, Benchmark subject, std::FILE* out) {
  const bool counted = config.gpus || !config.devices.empty() || config.cores.size() > 1;
  if (subject == Benchmark::link && !counted) config.gpus = 2;
  const Hardware hardware = choose_hardware(config, Purpose::run);
  if (subject == Benchmark::link && hardware.devices.size() < 2)
    fail(Failure::input, "a link joins two devices or more, and this is one. Use --gpus 2.");
  for (const std::string& note : hardware.notes) print(out, note + "\n");

  BenchResult result{hardware.backend == Backend::cuda ? "cuda" : "cpu", hardware.emulated, hardware.shared};
  try {
    if (subject == Benchmark::link) {
      result.link = measure_link(hardware, Effort::full);
    } else {
      result.devices = measure_devices(
          hardware, config.precision ? std::vector{hardware.precision} : all_precisions(hardware),
          Effort::full);
    }
  } catch (const Error& error) {
    if (error.kind() != Failure::memory) throw;
    // The device's own advice is to lower the batch, and a benchmark's sizes are fixed.
    fail(Failure::memory,
         "out of memory: the benchmark's arrays do not fit. Close other programs that use the device.");
  }
  return result;
}

}  // namespace dpdemo
