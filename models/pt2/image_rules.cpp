// The rules for PyTorch's layers that slide over images: convolutions, pooling and resizing.
#include <algorithm>
#include <cmath>

#include "graph/arithmetic.h"
#include "graph/layers.h"
#include "models/pt2/algebra.h"
#include "models/pt2/translator.h"

namespace dpdemo::pt2 {
namespace {

constexpr int64_t longest_side = 1 << 20;

// An argument [N,C,H,W] as our images. One of [N,C,L] is images of one row.
struct Pictures {
  Pictures(Translator& t, const Value& x) : value(x), one_row(x.rank() == 3) {
    require((x.rank() == 3 || x.rank() == 4) && x.batched, "its input is not a batch of images");
    require(t.result_shape().size() == x.axes.size(), shapes_differ);
    if (one_row) value = unsqueezed(x, 2);
    for (const int axis : {1, 2, 3}) require_one_image(value.axes[axis]);
    tensor = cast(dense(value, {0, 2, 3, 1}), t.type());
    const int64_t height = one_row ? 1 : t.result_shape()[2];
    require(std::max({height, t.result_shape().back(), side(1), side(2)}) <= longest_side,
            "its images are too large");
    wanted = {static_cast<int>(height), static_cast<int>(t.result_shape().back())};
  }

  int64_t side(int axis) const { return tensor.type().shape[axis]; }

  // An argument with a number for each side, or one for both. `neutral` is its default, and a row's height's.
  op::Pair pair(Translator& t, const std::string& argument, int neutral) const {
    const std::vector<int64_t> both = t.integers(argument);
    if (both.empty()) return neutral;
    require(both.size() <= 2 && std::ranges::min(both) >= neutral && std::ranges::max(both) <= 4096,
            "a size, stride or padding is out of range");
    return {one_row ? neutral : static_cast<int>(both[0]), static_cast<int>(both.back())};
  }

  Value result(Tensor y) const {
    const Shape shape = y.type().shape;
    Value given = laid_out(y, true, {value.axes[0], axis_of(shape[3]), axis_of(shape[1]), axis_of(shape[2])},
                           {0, 2, 3, 1});
    if (one_row) given.axes.erase(given.axes.begin() + 2);
    return given;
  }

  Value value;
  bool one_row;
  Tensor tensor;
  op::Pair wanted;  // the result's height and width
};

void convolution(Translator& t) {
  Shape shape = t.shape_of("weight");
  require(shape.size() == t.shape_of("input").size() && shape.size() >= 3 && shape.size() <= 4,
          "its input is not a batch of images");
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  require(std::max(shape[2], shape[3]) <= 4096, "its filter is too large");
  const Tensor filter = cast(dense(t.filter("weight", shape), {0, 2, 3, 1}), t.type());
  Pictures x(t, t.tensor("input"));
  op::Slide slide{x.pair(t, "stride", 1), x.pair(t, "padding", 0), x.pair(t, "dilation", 1)};
  const int64_t groups = t.integer("groups", 1);
  const bool transposed = t.call().name.starts_with("conv_transpose");
  require(
      groups >= 1 && shape[0] % groups == 0 &&
          (transposed ? x.side(3) == shape[0] : x.side(3) % groups == 0 && x.side(3) / groups == shape[1]),
      shapes_differ);

  if (transposed) {
    const op::Pair extra = x.pair(t, "output_padding", 0);
    require(extra.h < slide.stride.h && extra.w < slide.stride.w,
            "its output_padding is not below its stride");
    const Tensor y = convolve_transposed(x.tensor, filter, slide, groups, extra);
    require(std::min(y.type().shape[1], y.type().shape[2]) >= 1, "its padding leaves no pixel");
    return t.give(x.result(t.with_bias(y)));
  }
  if (t.text("padding", "") == "same") {
    // A filter of even size needs one more pixel after the image than before it.
    const op::Pair gap{static_cast<int>(slide.reach(1, shape[2]) - 1),
                       static_cast<int>(slide.reach(2, shape[3]) - 1)};
    slide.padding = {gap.h / 2, gap.w / 2};
    x.tensor = pad(pad(x.tensor, 1, 0, gap.h % 2), 2, 0, gap.w % 2);
  }
  for (const int axis : {1, 2}) {
    require(x.side(axis) + 2 * int64_t{slide.padding.along(axis)} >= slide.reach(axis, shape[axis + 1]),
            "its filter is larger than its images");
  }
  t.give(x.result(t.with_bias(convolve(x.tensor, filter, slide))));
}

// A pooling window and how it moves. With ceil_mode, the last one may reach past the padding.
std::pair<op::Pair, op::Slide> window_of(Translator& t, const Pictures& x) {
  const op::Pair size = x.pair(t, "kernel_size", 1);
  const op::Slide slide{t.integers("stride").empty() ? size : x.pair(t, "stride", 1),
                        x.pair(t, "padding", 0)};
  t.numbers("ceil_mode");  // it shows in the result's size
  for (const int axis : {1, 2}) {
    const int64_t last_start =
        int64_t{x.wanted.along(axis) - 1} * slide.stride.along(axis) - slide.padding.along(axis);
    require(2 * slide.padding.along(axis) <= size.along(axis) && last_start < x.side(axis),
            "a window lies outside its images");
  }
  return {size, slide};
}

// PyTorch's adaptive windows, one axis after the other.
Value adaptive_maxima(Translator& t, Value x) {
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t inputs = x.size(axis);
    const int64_t outputs = t.result_shape()[axis];
    require(outputs <= 64, "its output_size is above 64, and does not divide its images'");
    std::vector<Value> parts;
    for (int64_t i = 0; i < outputs; ++i) {
      const int64_t first = i * inputs / outputs;
      parts.push_back(
          largest(sliced(x, axis, first, divide_up((i + 1) * inputs, outputs) - first), {axis}, t.type()));
    }
    x = joined(std::move(parts), axis);
  }
  return x;
}

Value max_pooled(Translator& t, const Pictures& x, op::Pair size, const op::Slide& slide) {
  if (int64_t{size.h} * size.w > 256) {
    const bool tiles = slide.padding == 0 && (slide.stride == size || x.wanted == 1) &&
                       int64_t{size.h} * x.wanted.h == x.side(1) && int64_t{size.w} * x.wanted.w == x.side(2);
    require(tiles, "its window has more than 256 pixels, and does not tile its images");
    return adaptive_maxima(t, x.result(x.tensor));
  }
  const TensorType y{t.type(), {x.side(0), x.wanted.h, x.wanted.w, x.side(3)}};
  return x.result(apply(t.graph(), op::MaxPool{slide, size}, {x.tensor.id}, y, {no_tensor}));
}

void max_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  const auto [size, slide] = window_of(t, x);
  require(x.pair(t, "dilation", 1) == 1, "its window is dilated");
  t.give(max_pooled(t, x, size, slide));
}

void adaptive_max_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  if (x.side(1) % x.wanted.h != 0 || x.side(2) % x.wanted.w != 0)
    return t.give(adaptive_maxima(t, x.result(x.tensor)));
  const op::Pair size{static_cast<int>(x.side(1) / x.wanted.h), static_cast<int>(x.side(2) / x.wanted.w)};
  t.give(max_pooled(t, x, size, {.stride = size}));
}

void average_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  const std::pair<op::Pair, op::Slide> window = window_of(t, x);
  const auto along = [&](int axis) {
    return op::Mixing{.kind = t.number("count_include_pad", 1) != 0 ? op::Mixing::Kind::padded_window
                                                                    : op::Mixing::Kind::window,
                      .inputs = static_cast<int>(x.side(axis)),
                      .outputs = x.wanted.along(axis),
                      .size = window.first.along(axis),
                      .stride = window.second.stride.along(axis),
                      .padding = window.second.padding.along(axis)};
  };
  t.give(x.result(blend(x.tensor, along(1), along(2))));
}

void adaptive_average_pooling(Translator& t) {
  const Pictures x(t, t.tensor());
  t.give(x.result(average_pool(x.tensor, x.wanted.h, x.wanted.w)));
}

void resizing(Translator& t) {
  const Pictures x(t, t.tensor("input"));
  const std::vector<double> factors = t.numbers("scale_factors");
  const bool linear = t.has("align_corners");
  const bool corners = t.number("align_corners", 0) != 0;
  const bool exact = t.call().name.starts_with("_upsample_nearest_exact");
  const auto along = [&](int axis) {
    op::Mixing mixing{.kind = linear ? op::Mixing::Kind::linear : op::Mixing::Kind::nearest,
                      .inputs = static_cast<int>(x.side(axis)),
                      .outputs = x.wanted.along(axis),
                      .centre = (linear && !corners) || exact ? 0.5F : 0};
    const int ends = corners ? 1 : 0;
    mixing.step =
        static_cast<float>(mixing.inputs - ends) / static_cast<float>(std::max(mixing.outputs - ends, 1));
    if (corners || factors.empty() || mixing.inputs == mixing.outputs) return mixing;
    const double factor = axis == 1 ? factors.front() : factors.back();
    require(std::floor(mixing.inputs * factor) == mixing.outputs, "its scale_factor does not give its size");
    mixing.step = static_cast<float>(1 / factor);
    return mixing;
  };
  t.give(x.result(blend(x.tensor, along(1), along(2))));
}

}  // namespace

const Rules& image_rules() {
  static const Rules rules{{"conv1d", convolution},
                           {"conv2d", convolution},
                           {"conv_transpose1d", convolution},
                           {"conv_transpose2d", convolution},
                           {"max_pool1d", max_pooling},
                           {"max_pool2d", max_pooling},
                           {"adaptive_max_pool1d", adaptive_max_pooling},
                           {"adaptive_max_pool2d", adaptive_max_pooling},
                           {"avg_pool1d", average_pooling},
                           {"avg_pool2d", average_pooling},
                           {"adaptive_avg_pool1d", adaptive_average_pooling},
                           {"adaptive_avg_pool2d", adaptive_average_pooling},
                           {"upsample_nearest2d", resizing},
                           {"_upsample_nearest_exact2d", resizing},
                           {"upsample_bilinear2d", resizing}};
  return rules;
}

}  // namespace dpdemo::pt2
