#include "check/host_tensor.h"

#include <array>
#include <bit>
#include <cstring>

#include "core/half.h"

namespace dpdemo::check {
namespace {

template <class T>
void store(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

void encode_one(DType type, double value, std::byte* to) {
  switch (type) {
    case DType::f32: return store(to, static_cast<float>(value));
    case DType::f16: return store(to, float_to_f16(static_cast<float>(value)));
    case DType::bf16: return store(to, float_to_bf16(static_cast<float>(value)));
    case DType::u8: return store(to, static_cast<uint8_t>(value));
    case DType::i8: return store(to, static_cast<int8_t>(value));
    case DType::i32: return store(to, static_cast<int32_t>(value));
    case DType::u64: return store(to, static_cast<uint64_t>(value));
  }
}

double decode_one(DType type, const std::byte* from) {
  switch (type) {
    case DType::f32: return load<float>(from);
    case DType::f16: return f16_to_float(load<uint16_t>(from));
    case DType::bf16: return bf16_to_float(load<uint16_t>(from));
    case DType::u8: return load<uint8_t>(from);
    case DType::i8: return load<int8_t>(from);
    case DType::i32: return load<int32_t>(from);
    case DType::u64: break;
  }
  return static_cast<double>(load<uint64_t>(from));
}

using StateBytes = std::array<std::byte, sizeof(StepState)>;

}  // namespace

double rounded(DType type, double value) {
  std::array<std::byte, 8> bytes{};
  encode_one(type, value, bytes.data());
  return decode_one(type, bytes.data());
}

double unit_roundoff(DType type) {
  switch (type) {
    case DType::f32: return 0x1p-24;
    case DType::f16: return 0x1p-11;
    case DType::bf16: return 0x1p-8;
    default: return 0;
  }
}

void encode(const HostTensor& tensor, std::byte* to) {
  const int64_t size = size_of(tensor.dtype);
  for (double value : tensor.values) {
    encode_one(tensor.dtype, value, to);
    to += size;
  }
}

HostTensor decode(const TensorType& type, const std::byte* from) {
  const int64_t size = size_of(type.dtype);
  HostTensor tensor{type, std::vector<double>(type.elements())};
  for (double& value : tensor.values) {
    value = decode_one(type.dtype, from);
    from += size;
  }
  return tensor;
}

HostTensor to_tensor(const StepState& state) {
  return decode({DType::i32, {sizeof(StepState) / sizeof(int32_t)}}, std::bit_cast<StateBytes>(state).data());
}

StepState to_state(const HostTensor& tensor) {
  StateBytes bytes{};
  encode(tensor, bytes.data());
  return std::bit_cast<StepState>(bytes);
}

}  // namespace dpdemo::check
