// MultiplyAdd and SumProducts. Each operand has its own type and strides. A kernel for every combination
// would take minutes to compile, so these two branch instead, and all threads branch the same way.
//
// `Count` is how many channels a thread takes at once: a pack where rows hold whole packs, and otherwise 1.
#include <algorithm>
#include <bit>

#include "kernels/launch.cuh"
#include "kernels/place.cuh"

namespace dpdemo::kernels {

// Numbers the packs of a [samples, pixels, channels] tensor.
template <int Count>
struct Numbering {
  Divisor pixels;
  Divisor packs;  // of a pixel
  int64_t count;

  explicit Numbering(const Axes& sizes)
      : pixels(sizes.pixel),
        packs(divide_up(sizes.channel, Count)),
        count(sizes.sample * sizes.pixel * packs.value) {}

  __device__ Axes position(int64_t number) const {
    const int64_t row = number / packs;
    const int64_t sample = row / pixels;
    return {sample, row - sample * pixels.value, (number - row * packs.value) * Count};
  }
};

// A tensor whose type is known only at run time. As in pack.cuh, loading and widening are kept apart.
template <int Count>
struct Access {
  using Bits = Pack<float>;  // room for a pack of any type

  std::byte* data;
  DType type;
  Axes strides;

  explicit Access(const Broadcast& tensor)
      : data(tensor.data.address), type(tensor.type), strides(strides_of(tensor.sizes)) {}

  __device__ bool one_value() const { return Count == 1 || strides.channel == 0; }

  __device__ Bits fetch(const Axes& position) const {
    Bits bits{};
    if (data == nullptr) return bits;
    const bool wide = type == DType::f32;
    const std::byte* from = data + position.dot(strides) * (wide ? 4 : 2);
    if (one_value()) {
      bits.words[0].x =
          wide ? *reinterpret_cast<const uint32_t*>(from) : *reinterpret_cast<const uint16_t*>(from);
    } else {
      bits.words[0] = reinterpret_cast<const uint4*>(from)[0];
      if (wide) bits.words[1] = reinterpret_cast<const uint4*>(from)[1];
    }
    return bits;
  }

  __device__ Floats values(const Bits& bits, float if_absent) const {
    Floats result = widen(bits);
    if (type == DType::f16) result = widen(Pack<__half>{{bits.words[0]}});
    if (type == DType::bf16) result = widen(Pack<__nv_bfloat16>{{bits.words[0]}});
    if (data == nullptr) result[0] = if_absent;
    if (data == nullptr || one_value()) {
      for (int i = 1; i < pack_size; ++i) result[i] = result[0];
    }
    return result;
  }

  __device__ void write(int64_t at, const Floats& result) const {
    if (type == DType::f32) write_as<float>(at, result);
    if (type == DType::f16) write_as<__half>(at, result);
    if (type == DType::bf16) write_as<__nv_bfloat16>(at, result);
  }

  template <class T>
  __device__ void write_as(int64_t at, const Floats& result) const {
    T* to = reinterpret_cast<T*>(data) + at;
    if (one_value()) {
      *to = static_cast<T>(result[0]);
    } else {
      store(to, result, Whole(pack_size));
    }
  }
};

// ---- MultiplyAdd ----

template <int Count>
__global__ void multiply_add_kernel(Numbering<Count> packs, Access<Count> a, Access<Count> b, Access<Count> c,
                                    Access<Count> y, float scale, float offset) {
  if (thread_number() >= packs.count) return;
  const Axes at = packs.position(thread_number());
  const auto a_bits = a.fetch(at);
  const auto b_bits = b.fetch(at);
  const auto c_bits = c.fetch(at);
  const Floats first = a.values(a_bits, 0);
  const Floats second = b.values(b_bits, 1);
  Floats result = c.values(c_bits, 0);
  for (int i = 0; i < Count; ++i) result[i] = scale * first[i] * second[i] + result[i] + offset;
  y.write(thread_number() * Count, result);
}

cudaError_t multiply_add(const Queue& queue, const Broadcast& a, const Broadcast& b, const Broadcast& c,
                         const Broadcast& y, float scale, float offset) {
  const auto start = [&]<int Count>(const Numbering<Count>& packs) {
    using View = Access<Count>;
    return launch(multiply_add_kernel<Count>, queue, one_thread_each(packs.count), packs, View(a), View(b),
                  View(c), View(y), scale, offset);
  };
  return y.sizes.channel % pack_size == 0 ? start(Numbering<pack_size>(y.sizes))
                                          : start(Numbering<1>(y.sizes));
}

// ---- SumProducts ----
// A pack of a is at the position of an output plus that of a term: each is 0 along the other's axes. The
// terms of an output are dealt to `lanes` threads in each of gridDim.y blocks.

// y: [gridDim.y, outputs]
template <int Count>
__global__ void sum_products_kernel(Numbering<Count> outputs, Numbering<Count> terms, unsigned lanes,
                                    Access<Count> a, Access<Count> b, Access<Count> y, float scale) {
  // Neighbouring threads read neighbouring channels, whether those are outputs or terms.
  const bool sums_channels = y.strides.channel == 0;
  const unsigned across = block_size / lanes;
  const unsigned lane = sums_channels ? threadIdx.x % lanes : threadIdx.x / across;
  const int64_t output =
      int64_t{blockIdx.x} * across + (sums_channels ? threadIdx.x / lanes : threadIdx.x % across);

  struct Term {
    Pack<float> a;
    Pack<float> b;
  };
  const Axes base = outputs.position(output);
  Floats sums{};
  fetch_ahead<2, int64_t>(
      blockIdx.y * lanes + lane, output < outputs.count ? terms.count : 0, gridDim.y * lanes,
      [&](int64_t term) {
        const Axes at = base + terms.position(term);
        return Term{a.fetch(at), b.fetch(at)};
      },
      [&](int64_t /*term*/, const Term& term) {
        const Floats first = a.values(term.a, 0);
        const Floats second = b.values(term.b, 1);
        for (int i = 0; i < Count; ++i) sums[i] += first[i] * second[i];
      });

  // The upper half of the lanes hands its sums to the lower half, until one lane is left.
  __shared__ float tile[Count][block_size];
  for (unsigned half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) {
      for (int i = 0; i < Count; ++i) tile[i][threadIdx.x] = sums[i];
    }
    __syncthreads();
    if (lane < half) {
      for (int i = 0; i < Count; ++i) sums[i] += tile[i][threadIdx.x + half * (sums_channels ? 1 : across)];
    }
  }
  if (lane != 0 || output >= outputs.count) return;
  if (sums_channels) {
    for (int i = 1; i < Count; ++i) sums[0] += sums[i];
  }
  for (int i = 0; i < Count; ++i) sums[i] *= scale;
  y.write((blockIdx.y * outputs.count + output) * (sums_channels ? 1 : Count), sums);
}

template <int Count>
cudaError_t launch_sum_products(const Queue& queue, const Broadcast& a, const Broadcast& b,
                                const Broadcast& y, float scale) {
  const Numbering<Count> outputs(y.sizes);
  const Numbering<Count> terms(
      {a.sizes.sample / y.sizes.sample, a.sizes.pixel / y.sizes.pixel, a.sizes.channel / y.sizes.channel});
  // A lane gets at least 4 terms. Where the channels are outputs, up to a warp of them stays side by side.
  const int64_t side_by_side = y.sizes.channel > 1 ? std::min<int64_t>(outputs.count, 32) : 1;
  const unsigned lanes = std::bit_floor(
      static_cast<unsigned>(std::clamp<int64_t>(terms.count / 4, 1, block_size / side_by_side)));
  const int64_t blocks = divide_up(outputs.count, block_size / lanes);
  constexpr int64_t resident_blocks = 3;  // that a multiprocessor has the registers for
  const int64_t elements = y.sizes.product();
  const int64_t parts = std::min({terms.count / (8 * lanes), resident_blocks * queue.multiprocessors / blocks,
                                  queue.workspace_bytes / (elements * int64_t{sizeof(float)})});

  const auto start = [&](int64_t rows_of_blocks, const Broadcast& to, float factor) {
    const Grid grid{dim3(static_cast<unsigned>(blocks), static_cast<unsigned>(rows_of_blocks)),
                    dim3(block_size)};
    using View = Access<Count>;
    return launch(sum_products_kernel<Count>, queue, grid, outputs, terms, lanes, View(a), View(b), View(to),
                  factor);
  };
  if (parts <= 1) return start(1, y, scale);
  // Atomic additions would land in a different order each time. So the parts go to the workspace, and are a
  // tensor to sum in their turn.
  const cudaError_t status = start(parts, {{queue.workspace}, DType::f32, y.sizes}, 1);
  if (status != cudaSuccess) return status;
  return sum_products({queue.stream, queue.multiprocessors},
                      {{queue.workspace}, DType::f32, {parts, 1, elements}}, {},
                      {y.data, y.type, {1, 1, elements}}, scale);
}

cudaError_t sum_products(const Queue& queue, const Broadcast& a, const Broadcast& b, const Broadcast& y,
                         float scale) {
  if (a.sizes.channel % pack_size == 0) return launch_sum_products<pack_size>(queue, a, b, y, scale);
  return launch_sum_products<1>(queue, a, b, y, scale);
}

}  // namespace dpdemo::kernels
