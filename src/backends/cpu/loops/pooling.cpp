#include <cmath>

#include "backends/cpu/loops/lanes.h"
#include "backends/cpu/loops/loops.h"
#include "kernels/arithmetic.h"

// Each loop gathers into the pixel that it writes, the gradients too, so that threads never add to the same
// place and every result is rounded once.
namespace dpdemo::cpu {
namespace {

using kernels::Interval;

// The sizes of an NHWC tensor.
struct Grid {
  explicit Grid(const Array& array)
      : images(array.shape[0]),
        height(static_cast<int>(array.shape[1])),
        width(static_cast<int>(array.shape[2])),
        channels(array.shape[3]) {}

  int64_t at(int64_t image, int row, int column) const {
    return ((image * height + row) * width + column) * channels;
  }

  int64_t images;
  int height;
  int width;
  int64_t channels;
};

// Calls body(image, row, column) for every pixel.
template <class Body>
void parallel_for_pixels(const Grid& grid, const Body& body) {
  parallel_for(grid.images * grid.height, grid.width * grid.channels, [=](int64_t line) {
    const int64_t image = line / grid.height;
    const auto row = static_cast<int>(line % grid.height);
    for (int column = 0; column < grid.width; ++column) body(image, row, column);
  });
}

// A max-pooling window's movement along one axis.
struct Window {
  op::Slide slide;
  int size;

  int start(int output) const { return output * slide.stride - slide.padding; }

  Interval inputs_of(int output, int inputs) const {
    return {std::max(start(output), 0), std::min(start(output) + size, inputs)};
  }

  Interval outputs_of(int input, int outputs) const {
    const int padded = input + slide.padding;
    return {padded < size ? 0 : (padded - size) / slide.stride + 1,
            std::min(padded / slide.stride + 1, outputs)};
  }

  // Which place input (h, w) has in the window of output (p, q).
  int place(int h, int w, int p, int q) const { return (h - start(p)) * size + w - start(q); }
};

}  // namespace

void run(const op::MaxPool& op, const Operands& operands) {
  const Grid in(operands[op.x]);
  const Grid out(operands[op.y]);
  const Window window{op, op.size};
  auto* choices = operands[op.choice].as<uint8_t>();
  with_type(operands[op.x].dtype, [&]<class T>(T) {
    const T* x = operands[op.x].as<T>();
    T* y = operands[op.y].as<T>();
    parallel_for_pixels(out, [=](int64_t image, int p, int q) {
      const Interval rows = window.inputs_of(p, in.height);
      const Interval columns = window.inputs_of(q, in.width);
      for_each_vector(in.channels, [&](int64_t c, int n) {
        Floats best = Floats{} - INFINITY;
        Ints choice = Ints{} + window.place(rows.begin, columns.begin, p, q);
        for (int h = rows.begin; h < rows.end; ++h) {
          for (int w = columns.begin; w < columns.end; ++w) {
            const Floats value = load(x + in.at(image, h, w) + c, n);
            const Ints better = (value > best) | is_nan(value);
            best = better ? value : best;
            choice = better ? Ints{} + window.place(h, w, p, q) : choice;
          }
        }
        store(y + out.at(image, p, q) + c, best, n);
        if (choices != nullptr) store(choices + out.at(image, p, q) + c, choice, n);
      });
    });
  });
}

void run(const op::MaxPoolGrad& op, const Operands& operands) {
  const Grid out(operands[op.dy]);
  const Grid in(operands[op.dx]);
  const Window window{op, op.size};
  const auto* choices = operands[op.choice].as<uint8_t>();
  with_type(operands[op.dy].dtype, [&]<class T>(T) {
    const T* dy = operands[op.dy].as<T>();
    T* dx = operands[op.dx].as<T>();
    parallel_for_pixels(in, [=](int64_t image, int h, int w) {
      const Interval rows = window.outputs_of(h, out.height);
      const Interval columns = window.outputs_of(w, out.width);
      for_each_vector(in.channels, [&](int64_t c, int n) {
        Floats sum{};
        for (int p = rows.begin; p < rows.end; ++p) {
          for (int q = columns.begin; q < columns.end; ++q) {
            const int64_t i = out.at(image, p, q) + c;
            sum += where(load(choices + i, n) == window.place(h, w, p, q), load(dy + i, n));
          }
        }
        store(dx + in.at(image, h, w) + c, sum, n);
      });
    });
  });
}

void run(const op::AveragePool& op, const Operands& operands) {
  const Grid in(operands[op.x]);
  const Grid out(operands[op.y]);
  with_type(operands[op.x].dtype, [&]<class T>(T) {
    const T* x = operands[op.x].as<T>();
    T* y = operands[op.y].as<T>();
    parallel_for_pixels(out, [=](int64_t image, int p, int q) {
      const Interval rows = kernels::adaptive_window(p, in.height, out.height);
      const Interval columns = kernels::adaptive_window(q, in.width, out.width);
      for_each_vector(in.channels, [&](int64_t c, int n) {
        Floats sum{};
        for (int h = rows.begin; h < rows.end; ++h) {
          Floats row_sum{};  // two short sums lose less than one long one
          for (int w = columns.begin; w < columns.end; ++w) row_sum += load(x + in.at(image, h, w) + c, n);
          sum += row_sum;
        }
        store(y + out.at(image, p, q) + c, sum / static_cast<float>(rows.size() * columns.size()), n);
      });
    });
  });
}

void run(const op::AveragePoolGrad& op, const Operands& operands) {
  const Grid out(operands[op.dy]);
  const Grid in(operands[op.dx]);
  with_type(operands[op.dy].dtype, [&]<class T>(T) {
    const T* dy = operands[op.dy].as<T>();
    T* dx = operands[op.dx].as<T>();
    parallel_for_pixels(in, [=](int64_t image, int h, int w) {
      const Interval rows = kernels::adaptive_window(h, out.height, in.height);
      const Interval columns = kernels::adaptive_window(w, out.width, in.width);
      for_each_vector(in.channels, [&](int64_t c, int n) {
        Floats sum{};
        for (int p = rows.begin; p < rows.end; ++p) {
          for (int q = columns.begin; q < columns.end; ++q) {
            const int area = kernels::adaptive_window(p, in.height, out.height).size() *
                             kernels::adaptive_window(q, in.width, out.width).size();
            sum += load(dy + out.at(image, p, q) + c, n) / static_cast<float>(area);
          }
        }
        store(dx + in.at(image, h, w) + c, sum, n);
      });
    });
  });
}

}  // namespace dpdemo::cpu
