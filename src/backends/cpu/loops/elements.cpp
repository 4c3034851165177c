#include "backends/cpu/loops/column_sums.h"
#include "backends/cpu/loops/lanes.h"
#include "backends/cpu/loops/loops.h"
#include "kernels/arithmetic.h"
#include "kernels/functions.h"

namespace dpdemo::cpu {
namespace {

// Calls function(from, to) with typed pointers. One side is f32.
template <class Function>
void with_pointers(Values from, Values to, const Function& function) {
  const bool narrows = from.dtype == DType::f32;
  with_type(narrows ? to.dtype : from.dtype, [&]<class T>(T) {
    if (narrows) return function(reinterpret_cast<const float*>(from.data), reinterpret_cast<T*>(to.data));
    function(reinterpret_cast<const T*>(from.data), reinterpret_cast<float*>(to.data));
  });
}

// A leaky ReLU, or its gradient. With no slope, even an infinity is stopped.
Floats leaky(Ints passed, Floats x, op::Leak leak) {
  if (leak.slope == 0) return where(passed, x * leak.gain);
  return passed != 0 ? x * leak.gain : x * (leak.gain * leak.slope);
}

}  // namespace

void convert(Values from, Values to, int64_t count) {
  with_pointers(from, to, [=](const auto* x, auto* y) {
    parallel_for_vectors(count, [=](int64_t i, int n) { store(y + i, load(x + i, n), n); });
  });
}

void convert_rows(Values from, int64_t from_stride, Values to, int64_t to_stride, int64_t rows,
                  int64_t columns) {
  with_pointers(from, to, [=](const auto* x, auto* y) {
    parallel_for_vectors(rows, columns, [=](int64_t row, int64_t column, int n) {
      store(y + row * to_stride + column, load(x + row * from_stride + column, n), n);
    });
  });
}

void accumulate(Values from, float* sum, int64_t count) {
  with_type(from.dtype, [&]<class T>(T) {
    const auto* x = reinterpret_cast<const T*>(from.data);
    parallel_for_vectors(count,
                         [=](int64_t i, int n) { store(sum + i, load(sum + i, n) + load(x + i, n), n); });
  });
}

void run(const op::DecodeImages& op, const Operands& operands) {
  const auto* pixels = operands.in[0].as<uint8_t>();
  const int64_t channels = operands.in[0].channels();
  // With 1, 2, 3 or 4 channels, the pattern of channels repeats after three vectors.
  constexpr int period = 3;
  std::array<Floats, period> scale{};
  std::array<Floats, period> shift{};
  for (int i = 0; i < period * lanes; ++i) {
    scale[i / lanes][i % lanes] = op.scale[i % channels];
    shift[i / lanes][i % lanes] = op.shift[i % channels];
  }
  with_type(operands.out[0].dtype, [&]<class T>(T) {
    T* x = operands.out[0].as<T>();
    parallel_for_vectors(operands.in[0].elements(), [=](int64_t i, int n) {
      const int64_t phase = i / lanes % period;
      store(x + i, __builtin_convertvector(load(pixels + i, n), Floats) * scale[phase] + shift[phase], n);
    });
  });
}

void run(const op::Cast&, const Operands& operands) {
  const Array& x = operands.in[0];
  const Array& y = operands.out[0];
  if (x.dtype != y.dtype) return convert(values_of(x), values_of(y), x.elements());
  for_each_part(useful_parts(x.elements(), 1), x.bytes(), [&](int, int64_t begin, int64_t end) {
    std::memmove(y.data + begin, x.data + begin, end - begin);
  });
}

void run(const op::Add&, const Operands& operands) {
  with_type(operands.in[0].dtype, [&]<class T>(T) {
    const T* a = operands.in[0].as<T>();
    const T* b = operands.in[1].as<T>();
    T* sum = operands.out[0].as<T>();
    parallel_for_vectors(operands.in[0].elements(),
                         [=](int64_t i, int n) { store(sum + i, load(a + i, n) + load(b + i, n), n); });
  });
}

void run(const op::Accumulate&, const Operands& operands) {
  accumulate(values_of(operands.in[0]), operands.out[0].as<float>(), operands.in[0].elements());
}

void run(const op::Dropout& op, const Operands& operands) {
  const auto* keys = operands.in[1].as<uint64_t>();
  const int64_t samples = operands.in[0].shape[0];
  const int64_t size = operands.in[0].elements() / samples;
  with_type(operands.in[0].dtype, [&]<class T>(T) {
    const T* x = operands.in[0].as<T>();
    T* y = operands.out[0].as<T>();
    parallel_for_vectors(samples, size, [=](int64_t sample, int64_t i, int n) {
      const uint64_t key = kernels::dropout_key(keys[sample], op.salt);
      Floats value = load(x + sample * size + i, n);
      for (int lane = 0; lane < n; ++lane) {
        value[lane] = kernels::dropped_out(value[lane], key, i + lane, op.probability);
      }
      store(y + sample * size + i, value, n);
    });
  });
}

void run(const op::Map& op, const Operands& operands) {
  const kernels::MapRule rule{static_cast<kernels::Function>(op.function), op.exponent, op.scale, op.shift};
  with_type(operands.in[0].dtype, [&]<class T>(T) {
    const T* x = operands.in[0].as<T>();
    T* y = operands.out[0].as<T>();
    parallel_for(operands.in[0].elements(), 16, [=](int64_t i) { store_one(y + i, rule(load_one(x + i))); });
  });
}

void run(const op::Random& op, const Operands& operands) {
  const auto* keys = operands.in[0].as<uint64_t>();
  const int64_t samples = operands.out[0].shape[0];
  const int64_t size = operands.out[0].elements() / samples;
  with_type(operands.out[0].dtype, [&]<class T>(T) {
    T* y = operands.out[0].as<T>();
    parallel_for(samples, 8 * size, [=](int64_t sample) {
      const uint64_t key = random_bits(keys[sample], op.salt);
      for (int64_t i = 0; i < size; i += 2) {
        const kernels::Point pair = kernels::random_pair(key, i, op.normal);
        store_one(y + sample * size + i, pair.x);
        if (i + 1 < size) store_one(y + sample * size + i + 1, pair.y);
      }
    });
  });
}

void run(const op::BiasAct& op, const Operands& operands) {
  const int64_t channels = operands.in[0].channels();
  const auto* bias = operands.in[1].as<float>();
  const Mask mask(operands.out[1].data, channels);
  with_type(operands.in[0].dtype, [&]<class T>(T) {
    const T* x = operands.in[0].as<T>();
    T* y = operands.out[0].as<T>();
    parallel_for_vectors(operands.in[0].rows(), channels, [=](int64_t row, int64_t c, int n) {
      Floats value = load(x + row * channels + c, n);
      if (bias != nullptr) value += load(bias + c, n);
      if (op.relu) value = leaky(mask.note(value, row, c, n), value, op.leak);
      store(y + row * channels + c, value, n);
    });
  });
}

void run(const op::BiasActGrad& op, const Operands& operands) {
  const int64_t rows = operands.in[0].rows();
  const int64_t channels = operands.in[0].channels();
  const Mask mask(operands.in[1].data, channels);
  auto* dbias = operands.out[1].as<float>();
  with_type(operands.in[0].dtype, [&]<class T>(T) {
    const T* dy = operands.in[0].as<T>();
    T* dx = operands.out[0].as<T>();
    const auto gate = [=](int64_t row, int64_t c, int n) {
      const Floats dz = leaky(mask.passed(row, c), load(dy + row * channels + c, n), op.leak);
      if (dx != nullptr) store(dx + row * channels + c, dz, n);
      return std::array{dz};
    };
    if (dbias == nullptr) return parallel_for_vectors(rows, channels, gate);
    Scratch scratch(operands.workspace);
    const double* sums = column_sums<1>(rows, channels, scratch, gate)[0];
    for (int64_t c = 0; c < channels; ++c) dbias[c] = static_cast<float>(sums[c]);
  });
}

}  // namespace dpdemo::cpu
