#include "tests/emulation/cudnn/convolution.h"

#include <algorithm>

namespace dpdemo::emulation {
namespace {

int64_t count(const Four& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

bool is_depthwise(const Convolution& conv) { return conv.w[1] == 1 && conv.w[0] == conv.x[1]; }

// All three operations join the same triples of elements. For one image, this calls visit(x, w, y, length)
// with the index of an input value, and of the runs of weights and outputs that it meets. In a depthwise
// convolution those would have a length of 1, so there the inputs are a run too.
template <class Visit>
void for_each_product(const Convolution& conv, int64_t image, const Visit& visit) {
  const int64_t channels = conv.x[1], height = conv.x[2], width = conv.x[3];
  const int64_t filters = conv.w[0], group_channels = conv.w[1], taps = conv.w[2] * conv.w[3];
  const int64_t groups = channels / group_channels;  // nobody tells cuDNN: it infers this too
  const int64_t group_filters = filters / groups;
  const bool depthwise = is_depthwise(conv);
  const int64_t pixels = conv.y[2] * conv.y[3];

  for (int64_t tap_number = 0; tap_number < taps; ++tap_number) {
    const int64_t tap = conv.sum_backwards ? taps - 1 - tap_number : tap_number;
    const int64_t weights = (conv.flipped ? taps - 1 - tap : tap) * group_channels * filters;
    for (int64_t pixel_number = 0; pixel_number < pixels; ++pixel_number) {
      const int64_t pixel = conv.sum_backwards ? pixels - 1 - pixel_number : pixel_number;
      const int64_t row =
          pixel / conv.y[3] * conv.stride[0] + tap / conv.w[3] * conv.dilation[0] - conv.padding[0];
      const int64_t column =
          pixel % conv.y[3] * conv.stride[1] + tap % conv.w[3] * conv.dilation[1] - conv.padding[1];
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      const int64_t inputs = ((image * height + row) * width + column) * channels;
      const int64_t outputs = (image * pixels + pixel) * filters;
      if (depthwise) {
        visit(inputs, weights, outputs, channels);
        continue;
      }
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t channel = 0; channel < group_channels; ++channel) {
          visit(inputs + group * group_channels + channel,
                weights + channel * filters + group * group_filters, outputs + group * group_filters,
                group_filters);
        }
      }
    }
  }
}

}  // namespace

Convolution::Values Convolution::forward(const Values& input, const Values& filter) const {
  Values output(count(y));
  for (int64_t image = 0; image < x[0]; ++image) {
    for_each_product(*this, image, [&](int64_t in, int64_t weights, int64_t out, int64_t length) {
      if (is_depthwise(*this)) return add_products(&output[out], &input[in], &filter[weights], length);
      add_scaled(&output[out], input[in], &filter[weights], length);
    });
  }
  return output;
}

Convolution::Values Convolution::input_gradient(const Values& output_gradient, const Values& filter) const {
  Values gradient(count(x));
  for (int64_t image = 0; image < x[0]; ++image) {
    for_each_product(*this, image, [&](int64_t in, int64_t weights, int64_t out, int64_t length) {
      if (is_depthwise(*this))
        return add_products(&gradient[in], &output_gradient[out], &filter[weights], length);
      gradient[in] += dot(&output_gradient[out], &filter[weights], length);
    });
  }
  return gradient;
}

Convolution::Values Convolution::filter_gradient(const Values& output_gradient, const Values& input) const {
  // One running sum over a whole batch would lose more bits than a GPU's tree of sums does.
  Values gradient(count(w));
  Values from_image(count(w));
  for (int64_t image = 0; image < x[0]; ++image) {
    std::fill(from_image.begin(), from_image.end(), 0.0F);
    for_each_product(*this, image, [&](int64_t in, int64_t weights, int64_t out, int64_t length) {
      if (is_depthwise(*this))
        return add_products(&from_image[weights], &input[in], &output_gradient[out], length);
      add_scaled(&from_image[weights], input[in], &output_gradient[out], length);
    });
    add_scaled(gradient.data(), 1, from_image.data(), count(w));
  }
  return gradient;
}

}  // namespace dpdemo::emulation
