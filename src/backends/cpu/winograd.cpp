// At each of Winograd's 36 points, the sum over channels is an ordinary matrix product:
//
//   outputs[tile, K] = inputs[tile, C] filter[C, K]        dfilter[K, C] = transpose(doutputs) inputs
//
// Transformed images are 2.25 times their size, and filters 4 times. So we work on a block of tiles and a
// slice of the filter at a time, which stay in the cache from the first transform to the last.
#include "backends/cpu/winograd.h"

#include <algorithm>

#include "backends/cpu/loops/winograd_tiles.h"
#include "backends/cpu/team.h"

namespace dpdemo::cpu {
namespace {

using namespace winograd;

// The input gradient is a convolution too, from dy to dx.
struct Layer {
  explicit Layer(const Convolution& conv)
      : pass(conv.pass),
        in(pass == Pass::input_grad ? conv.y : conv.x),
        out(pass == Pass::input_grad ? conv.x : conv.y),
        w(conv.w),
        phases(phases_of(conv)),
        padding(pass == Pass::input_grad ? 2 - phase_padding(conv.slide) : phase_padding(conv.slide)),
        tiling(out, pass == Pass::input_grad ? conv.slide.stride.h : 1) {}

  // The forward pass adds up all the phases. The gradients take one at a time.
  int64_t phases_at_once() const { return pass == Pass::forward ? std::ssize(phases) : 1; }

  Pass pass;
  Array in, out, w;
  std::vector<Phase> phases;
  int padding;
  Tiling tiling;
};

struct Blocking {
  int64_t slice;  // output channels
  int64_t tiles;  // in a block
  int workers;    // each has a block of its own
};

Range range_from(int64_t first, int64_t step, int64_t end) { return {first, std::min(step, end - first)}; }

// The workspace holds a slice of the filter, and after it each worker's inputs and outputs. The filter and
// the inputs are there for each of the phases that are added up.
class Buffers {
 public:
  Buffers(const Layer& layer, const Blocking& blocking, std::span<std::byte> workspace)
      : pass_(layer.pass),
        phases_(layer.phases_at_once()),
        channels_(layer.in.channels()),
        blocking_(blocking),
        data_(reinterpret_cast<float*>(workspace.data())) {}

  int64_t bytes() const { return start_of(blocking_.workers) * size_of(DType::f32); }

  Points filter(int64_t phase = 0) const {
    if (pass_ == Pass::weight_grad) return {data_, blocking_.slice, channels_};
    return {data_ + phase * filter_size(), channels_, blocking_.slice};
  }
  Points inputs(int worker, int64_t phase = 0) const {
    return {data_ + start_of(worker) + phase * input_size(), blocking_.tiles, channels_};
  }
  Points outputs(int worker) const {
    return {data_ + start_of(worker) + phases_ * input_size(), blocking_.tiles, blocking_.slice};
  }

 private:
  int64_t filter_size() const { return Points::size(channels_, blocking_.slice); }
  int64_t input_size() const { return Points::size(blocking_.tiles, channels_); }
  int64_t start_of(int worker) const {
    return phases_ * filter_size() +
           worker * (phases_ * input_size() + Points::size(blocking_.tiles, blocking_.slice));
  }

  Pass pass_;
  int64_t phases_;
  int64_t channels_;
  Blocking blocking_;
  float* data_;
};

void convolve(const Layer& layer, std::span<const Phase> phases, const Blocking& blocking,
              const Buffers& buffers) {
  const bool forward = layer.pass == Pass::forward;
  const Range channels{0, layer.in.channels()};
  for (int64_t k = 0; k < layer.out.channels(); k += blocking.slice) {
    const Range slice = range_from(k, blocking.slice, layer.out.channels());
    for (int64_t i = 0; i < std::ssize(phases); ++i)
      (forward ? read_filter : read_turned_filter)(layer.w, phases[i], slice, buffers.filter(i));

    for_each_part(blocking.workers, layer.tiling.count, [&](int worker, int64_t begin, int64_t end) {
      const Points outputs = buffers.outputs(worker);
      const bool inputs_kept = k > 0 && end - begin <= blocking.tiles;
      for (int64_t first = begin; first < end; first += blocking.tiles) {
        const Range tiles = range_from(first, blocking.tiles, end);
        for (int64_t i = 0; i < std::ssize(phases); ++i) {
          const Points inputs = buffers.inputs(worker, i);
          if (!inputs_kept) {
            read_inputs({layer.in, layer.tiling, tiles, channels, forward ? phases[i].pixels : Grid{}},
                        layer.padding, inputs);
          }
          for (int point = 0; point < point_count; ++point) {
            const int64_t depth = phases[i].uses(point) ? channels.count : 0;
            if (depth == 0 && i > 0) continue;  // the first phase writes its zeros
            multiply(inputs[point], buffers.filter(i)[point], outputs[point], tiles.count, slice.count, depth,
                     i > 0);
          }
        }
        write_outputs(outputs, {layer.out, layer.tiling, tiles, slice, forward ? Grid{} : phases[0].pixels});
      }
    });
  }
}

// Every tile adds to the same sums. So the workers transform a block each, and then share out the points.
void sum_filter_gradient(const Layer& layer, const Phase& phase, const Blocking& blocking,
                         const Buffers& buffers) {
  const Range channels{0, layer.in.channels()};
  const int64_t round = blocking.tiles * blocking.workers;
  for (int64_t k = 0; k < layer.out.channels(); k += blocking.slice) {
    const Range slice = range_from(k, blocking.slice, layer.out.channels());
    const bool inputs_kept = k > 0 && layer.tiling.count <= round;

    for (int64_t first = 0; first < layer.tiling.count; first += round) {
      const auto block_of = [&](int worker) {
        return range_from(first + worker * blocking.tiles, blocking.tiles, layer.tiling.count);
      };
      const auto blocks =
          static_cast<int>(divide_up(std::min(round, layer.tiling.count - first), blocking.tiles));
      for_each_part(blocks, blocks, [&](int worker, int64_t, int64_t) {
        const Range tiles = block_of(worker);
        if (!inputs_kept) {
          read_inputs({layer.in, layer.tiling, tiles, channels, phase.pixels}, layer.padding,
                      buffers.inputs(worker));
        }
        read_outputs({layer.out, layer.tiling, tiles, slice}, buffers.outputs(worker));
      });
      parallel_for(point_count, slice.count * channels.count * blocks, [&](int64_t point) {
        if (!phase.uses(static_cast<int>(point))) return;  // it reaches no tap that is written
        for (int block = 0; block < blocks; ++block) {
          multiply_transposed(buffers.outputs(block)[point], buffers.inputs(block)[point],
                              buffers.filter()[point], slice.count, channels.count, block_of(block).count,
                              first > 0 || block > 0);
        }
      });
    }
    write_filter(buffers.filter(), layer.w, phase, slice);
  }
}

// The sizes were measured on Zen 3, which has 512 KiB of second-level cache per core. They are not critical.
Blocking best_blocking(const Layer& layer) {
  const int64_t channels = layer.phases_at_once() * layer.in.channels();
  const int64_t share = divide_up(layer.tiling.count, team_size());
  // Wide slices, as the inputs are transformed again for each: up to 9 MiB.
  int64_t slice = std::min(layer.out.channels(), round_up(divide_up(256 * 256, channels), column_group));
  int64_t tiles = std::min<int64_t>(share, channels + slice <= 96 ? 24 : 48);
  if (slice < layer.out.channels() && share <= 128) {
    // With so few tiles, their transforms can all be kept, and narrow slices suit the cache better.
    slice = column_group;
    tiles = share;
  }
  return {slice, tiles, static_cast<int>(divide_up(layer.tiling.count, share))};
}

// Returns false when there is nothing left to give up.
bool shrink(Blocking& blocking) {
  constexpr int64_t fewest_tiles = 6;
  if (blocking.slice > column_group && blocking.slice >= blocking.tiles * blocking.workers) {
    blocking.slice = round_up(blocking.slice / 2, column_group);
  } else if (blocking.tiles > fewest_tiles) {
    blocking.tiles = round_up(blocking.tiles / 2, fewest_tiles);
  } else if (blocking.workers > 1) {
    blocking.workers /= 2;
  } else {
    return false;
  }
  return true;
}

}  // namespace

bool suits_winograd(const Convolution& conv) {
  const Layer layer(conv);
  // A 3x3 filter with a stride of 2 saves too few products to pay for four phases' transforms.
  if (layer.phases.empty() || conv.w.shape[1] < 2 + conv.slide.stride.h) return false;
  if (conv.x.channels() % column_group != 0 || conv.y.channels() % column_group != 0) return false;
  // Transforming one 3x3 filter takes hardly longer than packing it for another method. Four of them need
  // enough tiles to pay for it.
  if (layer.phases.size() > 1 && layer.tiling.count < 16) return false;
  int64_t products = 0;
  for (const Phase& phase : layer.phases) {
    for (int point = 0; point < point_count; ++point) products += phase.uses(point) ? layer.tiling.count : 0;
  }
  // Tiles that hang over the edge must not waste all the gain: a third of the products have to go.
  return 3 * products <= 2 * conv.y.rows() * conv.w.shape[1] * conv.w.shape[2];
}

std::optional<Work> prepare_winograd(const Convolution& conv, std::span<std::byte> workspace) {
  if (!suits_winograd(conv)) return std::nullopt;
  const Layer layer(conv);
  Blocking blocking = best_blocking(layer);
  while (Buffers(layer, blocking, workspace).bytes() > std::ssize(workspace)) {
    if (!shrink(blocking)) return std::nullopt;
  }
  return [=] {
    const Buffers buffers(layer, blocking, workspace);
    if (layer.pass == Pass::forward) return convolve(layer, layer.phases, blocking, buffers);
    for (const Phase& phase : layer.phases) {
      if (layer.pass == Pass::input_grad) {
        convolve(layer, {&phase, 1}, blocking, buffers);
      } else {
        sum_filter_gradient(layer, phase, blocking, buffers);
      }
    }
  };
}

}  // namespace dpdemo::cpu
