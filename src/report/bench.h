#pragma once

#include <cstdint>

#include "report/document.h"

// The most that a device or a link was seen to do. A figure of 0 was not timed: the device is emulated.
namespace dpdemo {

struct MatrixRate {
  std::string precision;
  double flops_per_second = 0;
  // Of one layer, forward and backward. Its FLOPs are counted the direct way, so Winograd's method can take
  // their rate beyond the matrix product's.
  double convolution_flops_per_second = 0;
  double batch_norm_bytes_per_second = 0;
  double filter_weights_per_second = 0;  // in each pass of a convolution over one pixel
};

struct DeviceCeilings {
  std::string name;
  int64_t matrix_side = 0;
  std::vector<int64_t> layer_shape;  // of that layer's images
  std::vector<MatrixRate> matrix;    // in the order that they were asked for
  int64_t array_bytes = 0;
  double memory_bytes_per_second = 0;  // reads and writes together
  double to_device_bytes_per_second = 0;
  double to_host_bytes_per_second = 0;
  double operator_seconds = 0;  // of one with next to nothing to do, launched from the host
};

struct AllReduceTime {
  int64_t bytes = 0;
  double seconds = 0;
};

struct LinkCeilings {
  std::string route;
  int devices = 0;
  std::vector<AllReduceTime> all_reduce;  // from the smallest size up
  std::string cut_short;                  // why the largest sizes are missing, if they are

  // As nccl-tests defines them. Each device must send 2 (n - 1) / n of the data, so the bus bandwidth can be
  // set against a wire's speed in one direction, whatever the number of devices.
  static double algorithm_bandwidth(const AllReduceTime& time) {
    return time.seconds > 0 ? static_cast<double>(time.bytes) / time.seconds : 0;
  }
  double bus_bandwidth(const AllReduceTime& time) const {
    return algorithm_bandwidth(time) * 2 * (devices - 1) / devices;
  }
};

struct BenchResult {
  std::string backend;
  bool emulated = false;
  bool shared = false;
  std::vector<DeviceCeilings> devices;  // for `bench device`
  LinkCeilings link;                    // for `bench link`
};

Document describe(const BenchResult& result);
std::string bench_json(const BenchResult& result);

}  // namespace dpdemo
