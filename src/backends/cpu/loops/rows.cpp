// Layer norm and softmax. Each passes over a row several times, while that is in the cache.
#include <cmath>

#include "backends/cpu/loops/column_sums.h"
#include "backends/cpu/loops/exponential.h"
#include "backends/cpu/loops/loops.h"

namespace dpdemo::cpu {
namespace {

Ints first_lanes(int count) { return Ints{0, 1, 2, 3, 4, 5, 6, 7} < count; }

// Adds up term(i, count) over the vectors of a row: short runs in fp32, and the runs in fp64.
template <class Term>
float row_sum(int64_t size, const Term& term) {
  constexpr int64_t run_size = 32 * lanes;
  double total = 0;
  for (int64_t first = 0; first < size; first += run_size) {
    Floats sum{};
    for_each_vector(std::min(run_size, size - first),
                    [&](int64_t i, int n) { sum += where(first_lanes(n), term(first + i, n)); });
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

template <class T>
float row_maximum(const T* x, int64_t size) {
  Floats most = Floats{} - INFINITY;
  for_each_vector(size, [&](int64_t i, int n) {
    const Floats value = load(x + i, n);
    most = (first_lanes(n) & (value > most)) ? value : most;
  });
  float result = most[0];
  for (int lane = 1; lane < lanes; ++lane) result = std::max(result, +most[lane]);
  return result;
}

// Calls body(T{}, row, the index of its first element) for each row of `matrix`.
template <class Body>
void for_each_row(const Array& matrix, const Body& body) {
  const int64_t size = matrix.channels();
  with_type(matrix.dtype, [&]<class T>(T) {
    parallel_for(matrix.rows(), size, [=](int64_t row) { body(T{}, row, row * size); });
  });
}

}  // namespace

void run(const op::LayerNorm& op, const Operands& operands) {
  const int64_t size = operands[op.x].channels();
  const auto* gamma = operands[op.gamma].as<float>();
  const auto* beta = operands[op.beta].as<float>();
  auto* moments = operands[op.moments].as<float>();
  for_each_row(operands[op.x], [=, &operands]<class T>(T, int64_t row, int64_t first) {
    const T* x = operands[op.x].as<T>() + first;
    T* y = operands[op.y].as<T>() + first;
    const float mean = row_sum(size, [=](int64_t i, int n) { return load(x + i, n); }) / size;
    const auto centred = [=](int64_t i, int n) { return load(x + i, n) - mean; };
    const float squares = row_sum(size, [=](int64_t i, int n) { return centred(i, n) * centred(i, n); });
    const float scale = 1 / std::sqrt(squares / size + op.epsilon);
    for_each_vector(size, [=](int64_t i, int n) {
      store(y + i, centred(i, n) * scale * load(gamma + i, n) + load(beta + i, n), n);
    });
    if (moments == nullptr) return;
    moments[2 * row] = mean;
    moments[2 * row + 1] = scale;
  });
}

void run(const op::LayerNormGrad& op, const Operands& operands) {
  const int64_t size = operands[op.x].channels();
  const auto* gamma = operands[op.gamma].as<float>();
  const auto* moments = operands[op.moments].as<float>();
  with_type(operands[op.x].dtype, [&]<class T>(T) {
    const T* x = operands[op.x].as<T>();
    const T* dy = operands[op.dy].as<T>();
    T* dx = operands[op.dx].as<T>();
    const auto xhat = [=](int64_t row, int64_t c, int n) {
      return (load(x + row * size + c, n) - moments[2 * row]) * moments[2 * row + 1];
    };

    // These come first, as dx may take dy's place.
    Scratch scratch(operands.workspace);
    const auto sums =
        column_sums<2>(operands[op.x].rows(), size, scratch, [=](int64_t row, int64_t c, int n) {
          const Floats gradient = load(dy + row * size + c, n);
          return std::array{gradient * xhat(row, c, n), gradient};
        });
    for (int64_t c = 0; c < size; ++c) {
      operands[op.dgamma].as<float>()[c] = static_cast<float>(sums[0][c]);
      operands[op.dbeta].as<float>()[c] = static_cast<float>(sums[1][c]);
    }

    parallel_for(operands[op.x].rows(), size, [=](int64_t row) {
      const auto g = [=](int64_t c, int n) { return load(dy + row * size + c, n) * load(gamma + c, n); };
      const float mean = row_sum(size, g) / size;
      const float slope = row_sum(size, [=](int64_t c, int n) { return g(c, n) * xhat(row, c, n); }) / size;
      for_each_vector(size, [=](int64_t c, int n) {
        store(dx + row * size + c, (g(c, n) - mean - xhat(row, c, n) * slope) * moments[2 * row + 1], n);
      });
    });
  });
}

void run(const op::Softmax& op, const Operands& operands) {
  const int64_t size = operands[op.x].channels();
  for_each_row(operands[op.x], [=, &operands]<class T>(T, int64_t /*row*/, int64_t first) {
    const T* x = operands[op.x].as<T>() + first;
    T* y = operands[op.y].as<T>() + first;
    const float most = row_maximum(x, size);
    const auto power = [=](int64_t i, int n) { return exponential(load(x + i, n) - most); };
    // Where y is fp32 it can hold the powers. In 16 bits they would be rounded twice, so they are made again.
    constexpr bool kept = std::is_same_v<T, float>;
    const float share = 1 / row_sum(size, [=](int64_t i, int n) {
                          const Floats value = power(i, n);
                          if (kept) store(y + i, value, n);
                          return value;
                        });
    for_each_vector(
        size, [=](int64_t i, int n) { store(y + i, (kept ? load(y + i, n) : power(i, n)) * share, n); });
  });
}

void run(const op::SoftmaxGrad& op, const Operands& operands) {
  const int64_t size = operands[op.y].channels();
  for_each_row(operands[op.y], [=, &operands]<class T>(T, int64_t /*row*/, int64_t first) {
    const T* dy = operands[op.dy].as<T>() + first;
    const T* y = operands[op.y].as<T>() + first;
    T* dx = operands[op.dx].as<T>() + first;
    const float mean = row_sum(size, [=](int64_t i, int n) { return load(dy + i, n) * load(y + i, n); });
    for_each_vector(size,
                    [=](int64_t i, int n) { store(dx + i, load(y + i, n) * (load(dy + i, n) - mean), n); });
  });
}

}  // namespace dpdemo::cpu
