#include <array>

#include "backends/cpu/loops/lanes.h"
#include "backends/cpu/loops/loops.h"

namespace dpdemo::cpu {
namespace {

// Calls body(index, place, count) for pieces of the innermost run: the selected elements from number `index`
// on, of which the first lies at `place`.
template <class Body>
void for_each_selected(const op::Selection& selection, int64_t elements, const Body& body) {
  const op::Run* runs = selection.runs.data();
  const auto last = static_cast<int>(selection.runs.size()) - 1;
  for_each_part(useful_parts(elements, 1), elements, [&](int, int64_t begin, int64_t end) {
    std::array<int64_t, op::most_runs> counters{};
    int64_t place = selection.offset;
    for (int64_t k = last, rest = begin; k >= 0; rest /= runs[k--].size) {
      counters[k] = rest % runs[k].size;
      place += counters[k] * runs[k].stride;
    }
    for (int64_t index = begin; index < end;) {
      const int64_t count = std::min(runs[last].size - counters[last], end - index);
      body(index, place, count);
      index += count;
      counters[last] += count;
      place += count * runs[last].stride;
      // A counter that is full carries over into the next, as in an odometer.
      for (int k = last; k > 0 && counters[k] == runs[k].size; --k) {
        counters[k] = 0;
        ++counters[k - 1];
        place += runs[k - 1].stride - runs[k].size * runs[k].stride;
      }
    }
  });
}

template <class T>
void copy_strided(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t count) {
  if (from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// Makes y a copy of `base`, or zeros if that is absent.
void start_from(const Array& base, const Array& y) {
  if (base.data == y.data) return;
  for_each_part(useful_parts(y.elements(), 1), y.bytes(), [&](int, int64_t begin, int64_t end) {
    if (base) {
      std::memcpy(y.data + begin, base.data + begin, end - begin);
    } else {
      std::memset(y.data + begin, 0, end - begin);
    }
  });
}

}  // namespace

void run(const op::Gather& op, const Operands& operands) {
  const int64_t stride = op.runs.back().stride;
  with_type(operands[op.x].dtype, [&]<class T>(T) {
    const T* x = operands[op.x].as<T>();
    T* y = operands[op.y].as<T>();
    for_each_selected(op, operands[op.y].elements(), [=](int64_t index, int64_t place, int64_t count) {
      copy_strided(x + place, stride, y + index, 1, count);
    });
  });
}

void run(const op::Scatter& op, const Operands& operands) {
  const int64_t stride = op.runs.back().stride;
  const int64_t selected = operands[op.x].elements();
  const bool adds = static_cast<bool>(operands[op.base]);
  if (adds || selected < operands[op.y].elements()) start_from(operands[op.base], operands[op.y]);
  with_type(operands[op.x].dtype, [&]<class T>(T) {
    for_each_selected(op, selected, [&](int64_t index, int64_t place, int64_t count) {
      const T* x = operands[op.x].as<T>() + index;
      T* y = operands[op.y].as<T>() + place;
      if (!adds) return copy_strided(x, 1, y, stride, count);
      if (stride == 1) {
        return for_each_vector(count,
                               [=](int64_t i, int n) { store(y + i, load(y + i, n) + load(x + i, n), n); });
      }
      for (int64_t i = 0; i < count; ++i, y += stride) store_one(y, load_one(y) + load_one(x + i));
    });
  });
}

void run(const op::Concat& op, const Operands& operands) {
  const Array& y = operands[op.y];
  int64_t lines = 1;
  for (int axis = 0; axis < op.axis; ++axis) lines *= y.shape[axis];
  const int64_t line_bytes = y.bytes() / lines;
  std::byte* to = y.data;
  for (const Array& part : operands.in) {
    const int64_t bytes = part.bytes() / lines;
    parallel_for(lines, part.elements() / lines,
                 [&](int64_t line) { std::memcpy(to + line * line_bytes, part.data + line * bytes, bytes); });
    to += bytes;
  }
}

}  // namespace dpdemo::cpu
