// Radford, Metz and Chintala, "Unsupervised Representation Learning with Deep Convolutional Generative
// Adversarial Networks" (2016). The sizes and names are those of PyTorch's DCGAN example, which follows the
// authors' Torch code: 4x4 filters, and 64 channels next to the image.
#include "graph/arithmetic.h"
#include "graph/layers.h"
#include "models/gans.h"

namespace dpdemo {
namespace {

constexpr op::Slide halving{.stride = 2, .padding = 1};
constexpr op::Leak dcgan_leak{.slope = 0.2F};

// Opens a layer with its weights [first,4,4,last].
Tensor filter(const Scope& net, Tensor x, int64_t first, int64_t last) {
  open_layer(*x.graph, net);
  return add_normal_filter(*x.graph, net["weight"], {x.dtype(), {first, 4, 4, last}}, 0.02F);
}

int64_t dcgan_channels(int side, const GanSize& size) {
  return size.widened(64) * size.resolution / (2 * side);
}

}  // namespace

Tensor dcgan_generator(const Scope& net, Tensor z, const GanSize& size) {
  const Scope main = net["main"];
  Tensor x = matmul(z, filter(main[0], z, z.channels(), dcgan_channels(4, size)), /*transpose_b=*/false);
  for (int side = 8, index = 1; side <= size.resolution; side *= 2, index += 3) {
    x = relu(batch_norm(main[index], x));
    const int64_t out = side == size.resolution ? size.channels : dcgan_channels(side, size);
    x = convolve_transposed(x, filter(main[index + 2], x, x.channels(), out), halving);
  }
  return tanh(x);
}

Tensor dcgan_discriminator(const Scope& net, Tensor x, const GanSize& size) {
  const Scope main = net["main"];
  x = leaky_relu(convolve(x, filter(main[0], x, size.widened(64), x.channels()), halving), dcgan_leak);
  int index = 2;
  for (int side = size.resolution / 4; side >= 4; side /= 2, index += 3) {
    x = convolve(x, filter(main[index], x, dcgan_channels(side, size), x.channels()), halving);
    x = leaky_relu(batch_norm(main[index + 1], x), dcgan_leak);
  }
  return matmul(x, filter(main[index], x, 1, x.channels()), /*transpose_b=*/true);
}

}  // namespace dpdemo
