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

// Some channels of one pixel that is being written, and the pixels of the other tensor that it is made of.
struct Patch {
  int64_t image;
  int row, column;
  Interval rows, columns;
  int64_t channel;
  int count;

  int64_t of(const Grid& grid, int at_row, int at_column) const {
    return grid.at(image, at_row, at_column) + channel;
  }
  int64_t own(const Grid& grid) const { return of(grid, row, column); }
};

// Calls body(patch) for every vector of `to`. Along either axis, reach(place, from's size, to's size) gives
// the places in `from` that it depends on.
template <class Reach, class Body>
void gather(const Grid& from, const Grid& to, const Reach& reach, const Body& body) {
  parallel_for(to.images * to.height, to.width * to.channels, [=](int64_t line) {
    const int64_t image = line / to.height;
    const auto row = static_cast<int>(line % to.height);
    const Interval rows = reach(row, from.height, to.height);
    for (int column = 0; column < to.width; ++column) {
      const Interval columns = reach(column, from.width, to.width);
      for_each_vector(to.channels, [&](int64_t c, int n) {
        body(Patch{image, row, column, rows, columns, c, n});
      });
    }
  });
}

// An average's window, and likewise the windows that cover a pixel.
constexpr auto adaptive = [](int place, int from, int to) {
  return kernels::adaptive_window(place, from, to);
};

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
    const auto reach = [=](int output, int inputs, int /*outputs*/) {
      return window.inputs_of(output, inputs);
    };
    gather(in, out, reach, [=](const Patch& at) {
      Floats best = Floats{} - INFINITY;
      Ints choice = Ints{} + window.place(at.rows.begin, at.columns.begin, at.row, at.column);
      for (int h = at.rows.begin; h < at.rows.end; ++h) {
        for (int w = at.columns.begin; w < at.columns.end; ++w) {
          const Floats value = load(x + at.of(in, h, w), at.count);
          const Ints better = (value > best) | is_nan(value);
          best = better ? value : best;
          choice = better ? Ints{} + window.place(h, w, at.row, at.column) : choice;
        }
      }
      store(y + at.own(out), best, at.count);
      if (choices != nullptr) store(choices + at.own(out), choice, at.count);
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
    const auto reach = [=](int input, int outputs, int /*inputs*/) {
      return window.outputs_of(input, outputs);
    };
    gather(out, in, reach, [=](const Patch& at) {
      Floats sum{};
      for (int p = at.rows.begin; p < at.rows.end; ++p) {
        for (int q = at.columns.begin; q < at.columns.end; ++q) {
          const int64_t i = at.of(out, p, q);
          sum += where(load(choices + i, at.count) == window.place(at.row, at.column, p, q),
                       load(dy + i, at.count));
        }
      }
      store(dx + at.own(in), sum, at.count);
    });
  });
}

void run(const op::AveragePool& op, const Operands& operands) {
  const Grid in(operands[op.x]);
  const Grid out(operands[op.y]);
  with_type(operands[op.x].dtype, [&]<class T>(T) {
    const T* x = operands[op.x].as<T>();
    T* y = operands[op.y].as<T>();
    gather(in, out, adaptive, [=](const Patch& at) {
      Floats sum{};
      for (int h = at.rows.begin; h < at.rows.end; ++h) {
        Floats row_sum{};  // two short sums lose less than one long one
        for (int w = at.columns.begin; w < at.columns.end; ++w)
          row_sum += load(x + at.of(in, h, w), at.count);
        sum += row_sum;
      }
      store(y + at.own(out), sum / static_cast<float>(at.rows.size() * at.columns.size()), at.count);
    });
  });
}

void run(const op::AveragePoolGrad& op, const Operands& operands) {
  const Grid out(operands[op.dy]);
  const Grid in(operands[op.dx]);
  with_type(operands[op.dy].dtype, [&]<class T>(T) {
    const T* dy = operands[op.dy].as<T>();
    T* dx = operands[op.dx].as<T>();
    gather(out, in, adaptive, [=](const Patch& at) {
      Floats sum{};
      for (int p = at.rows.begin; p < at.rows.end; ++p) {
        for (int q = at.columns.begin; q < at.columns.end; ++q) {
          const int area =
              adaptive(p, in.height, out.height).size() * adaptive(q, in.width, out.width).size();
          sum += load(dy + at.of(out, p, q), at.count) / static_cast<float>(area);
        }
      }
      store(dx + at.own(in), sum, at.count);
    });
  });
}

}  // namespace dpdemo::cpu
