#include <algorithm>
#include <optional>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/direct.h"
#include "backends/cpu/loops/depthwise.h"
#include "backends/cpu/loops/loops.h"
#include "backends/cpu/loops/patch_gradient.h"
#include "backends/cpu/onednn.h"
#include "backends/cpu/operators.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/team.h"
#include "backends/cpu/winograd.h"
#include "core/units.h"

namespace dpdemo::cpu {
namespace {

int64_t image_size(const Array& images) { return images.elements() / images.shape[0]; }

std::shared_ptr<ConvolutionPrimitive> make_primitive(const Convolution& conv, int64_t images, DType math) {
  const auto direct = math == DType::f32 ? make_direct_convolution(conv, images) : nullptr;
  return direct ? direct : onednn::make_convolution(conv, images, math);
}

// A convolution by a primitive, a chunk of images at a time. A 16-bit type that the processor cannot multiply
// is "staged": each chunk is widened to fp32 in the workspace, and the result is narrowed again.
class ChunkedConvolution {
 public:
  ChunkedConvolution(const Convolution& conv, DType math, int64_t chunk, int threads)
      : conv_(conv), math_(math), chunk_(chunk), threads_(threads) {
    const TeamScope team(threads_);
    full_ = make_primitive(conv, chunk, math);
    last_ = make_primitive(conv, (conv.images() - 1) % chunk + 1, math);
  }

  bool exists() const { return full_ && last_; }

  int64_t workspace_bytes() const {
    int64_t total = 0;
    lay_out([&](int64_t bytes) -> std::byte* {
      total += Scratch::room_for(bytes);
      return nullptr;
    });
    return total;
  }

  void run(std::span<std::byte> workspace) const {
    const TeamScope team(threads_);
    Scratch scratch(workspace);
    const Buffers buffers = lay_out([&](int64_t bytes) { return scratch.take_bytes(bytes); });
    if (conv_.pass == Pass::weight_grad) return sum_weight_gradient(buffers);

    const Values plain = converts_filter() ? buffers.filter : values_of(conv_.w);
    if (converts_filter()) convert(values_of(conv_.w), plain, conv_.w.elements());
    full_->reorder_filter(plain.data, buffers.packed);
    for (int64_t first = 0; first < conv_.images(); first += chunk_) {
      // The last chunk's primitive may want the filter in another order.
      if (&primitive_at(first) != full_.get()) last_->reorder_filter(plain.data, buffers.packed);
      run_chunk(first, buffers);
    }
  }

 private:
  struct Buffers {
    std::byte* scratchpad;
    std::byte* packed;  // the filter in the primitive's order
    Values filter;      // the filter in fp32, or the running sum of its gradient
    Values part;        // one chunk's share of that sum
    Values x, y;        // a staged chunk
  };

  bool staged() const { return conv_.x.dtype != math_; }
  bool converts_filter() const {
    return conv_.pass == Pass::weight_grad ? conv_.w.dtype != DType::f32 : staged();
  }

  const ConvolutionPrimitive& primitive_at(int64_t first) const {
    return first + chunk_ <= conv_.images() ? *full_ : *last_;
  }

  template <class Take>
  Buffers lay_out(const Take& take) const {
    const auto floats = [&](bool needed, int64_t count) {
      return Values{take(needed ? count * size_of(DType::f32) : 0), DType::f32};
    };
    return {.scratchpad = take(std::max(full_->scratchpad_bytes(), last_->scratchpad_bytes())),
            .packed = take(std::max(full_->packed_filter_bytes(), last_->packed_filter_bytes())),
            .filter = floats(converts_filter(), conv_.w.elements()),
            .part = floats(conv_.pass == Pass::weight_grad && chunk_ < conv_.images(), conv_.w.elements()),
            .x = floats(staged(), chunk_ * image_size(conv_.x)),
            .y = floats(staged(), chunk_ * image_size(conv_.y))};
  }

  void run_chunk(int64_t first, const Buffers& buffers) const {
    const Values x = values_of(conv_.x).from(first * image_size(conv_.x));
    const Values y = values_of(conv_.y).from(first * image_size(conv_.y));
    if (!staged()) return primitive_at(first).run(x.data, buffers.packed, y.data, buffers.scratchpad);

    const int64_t images = std::min(chunk_, conv_.images() - first);
    if (conv_.pass != Pass::input_grad) convert(x, buffers.x, images * image_size(conv_.x));
    if (conv_.pass != Pass::forward) convert(y, buffers.y, images * image_size(conv_.y));
    primitive_at(first).run(buffers.x.data, buffers.packed, buffers.y.data, buffers.scratchpad);
    if (conv_.pass == Pass::input_grad) convert(buffers.x, x, images * image_size(conv_.x));
    if (conv_.pass == Pass::forward) convert(buffers.y, y, images * image_size(conv_.y));
  }

  // The chunks' gradients are added in fp32, and rounded once.
  void sum_weight_gradient(const Buffers& buffers) const {
    const Values sum = converts_filter() ? buffers.filter : values_of(conv_.w);
    for (int64_t first = 0; first < conv_.images(); first += chunk_) {
      run_chunk(first, buffers);
      primitive_at(first).reorder_filter(first == 0 ? sum.data : buffers.part.data, buffers.packed);
      if (first > 0) accumulate(buffers.part, reinterpret_cast<float*>(sum.data), conv_.w.elements());
    }
    if (converts_filter()) convert(sum, values_of(conv_.w), conv_.w.elements());
  }

  Convolution conv_;
  DType math_;
  int64_t chunk_;
  int threads_;
  std::shared_ptr<ConvolutionPrimitive> full_, last_;
};

// A staged chunk should stay in the cache. But each chunk also passes over the whole filter, so it should be
// several times as large as that. The weight gradient takes chunks even when it is not staged: oneDNN's is
// one long fp32 sum, which would drift on a large batch.
int64_t best_chunk(const Convolution& conv, DType math) {
  if (conv.x.dtype == math && conv.pass != Pass::weight_grad) return conv.images();
  const int64_t floats = std::max(512 * KiB * team_size(), 8 * conv.w.elements());
  const int64_t most = divide_up(floats, image_size(conv.x) + image_size(conv.y));
  return divide_up(conv.images(), divide_up(conv.images(), most));
}

// Halves the chunk until it fits, and then the threads, as oneDNN's scratchpad can grow with them. Returns
// the smallest if none fits, and nothing if oneDNN cannot compute in `math`.
std::optional<ChunkedConvolution> fit(const Convolution& conv, DType math, int64_t workspace_bytes) {
  int64_t chunk = best_chunk(conv, math);
  int threads = team_size();
  while (true) {
    ChunkedConvolution chunked(conv, math, chunk, threads);
    if (!chunked.exists()) return std::nullopt;
    if (chunked.workspace_bytes() <= workspace_bytes || (chunk == 1 && threads == 1)) return chunked;
    if (chunk > 1) {
      chunk = divide_up(chunk, 2);
    } else {
      threads /= 2;
    }
  }
}

}  // namespace

Work prepare_convolution(const Convolution& conv, const Operands& operands) {
  const std::span<std::byte> workspace = operands.workspace;
  const auto available = static_cast<int64_t>(workspace.size());
  if (is_depthwise(conv.x, conv.w)) {
    require_workspace("a convolution", operands, depthwise_workspace(conv));
    return [=] { run_depthwise(conv, workspace); };
  }
  if (conv.x.dtype == DType::bf16 && cpu_has_native_bf16()) {
    const auto native = fit(conv, DType::bf16, available);
    if (native && native->workspace_bytes() <= available) return [=] { native->run(workspace); };
  }
  if (const auto winograd = prepare_winograd(conv, workspace)) return *winograd;
  if (!suits_patch_gradient(conv) || patch_gradient_workspace(conv) > available) {
    if (const auto chunked = fit(conv, DType::f32, available)) {
      require_workspace("a convolution", operands, chunked->workspace_bytes());
      return [=] { chunked->run(workspace); };
    }
  }
  // In fp32, oneDNN is only ever passed over for a 1x1 weight gradient, which this can do too.
  require_workspace("a convolution", operands, patch_gradient_workspace(conv));
  return [=] { run_patch_gradient(conv, workspace); };
}

}  // namespace dpdemo::cpu
