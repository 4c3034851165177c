// Dosovitskiy and others, "An Image is Worth 16x16 Words" (2020), equations 1 to 4, at the size of DeiT-Ti in
// Touvron and others, "Training data-efficient image transformers" (2020).
#include <algorithm>

#include "graph/arithmetic.h"
#include "models/models.h"

namespace dpdemo {
namespace {

constexpr int vit_width = 192;
constexpr int vit_depth = 12;
constexpr int vit_heads = 3;
constexpr float norm_epsilon = 1e-6F;
constexpr Init vit_init = Init::transformer;

// The paper's 16 pixels would make one token of a 28x28 image, so small images get smaller patches.
int patch_size(const Shape& images) {
  constexpr int fewest_patches = 7;  // along a side
  int size = 16;
  while (size > 1 && std::min(images[1], images[2]) / size < fewest_patches) size /= 2;
  return size;
}

Tensor mlp(const Scope& net, Tensor x) {
  x = gelu(linear(net["fc1"], x, {.out = 4 * vit_width, .init = vit_init}));
  return linear(net["fc2"], x, {.out = vit_width, .init = vit_init});
}

Tensor encoder_block(const Scope& net, Tensor x) {
  x = x + self_attention(net["attn"], layer_norm(net["norm1"], x, norm_epsilon), vit_heads, vit_init);
  return x + mlp(net["mlp"], layer_norm(net["norm2"], x, norm_epsilon));
}

}  // namespace

Tensor vit_tiny(const Scope& net, Tensor x, int classes) {
  const int patch = patch_size(x.type().shape);
  x = conv(
      net["patch_embed"]["proj"], x,
      {.out = vit_width, .size = patch, .stride = patch, .padding = 0, .bias = true, .init = Init::standard});
  x = to_tokens(net, x, /*with_class_token=*/true);
  for (int i = 0; i < vit_depth; ++i) x = encoder_block(net["blocks"][i], x);
  x = layer_norm(net["norm"], class_token(x), norm_epsilon);
  return linear(net["head"], x, {.out = classes, .init = vit_init});
}

}  // namespace dpdemo
