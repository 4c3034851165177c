#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/cpu/convolution.h"

// All that we use of oneDNN. A primitive is made for the calling thread's team size and must run with the
// same. oneDNN caches its generated code, so equal shapes share it.
namespace dpdemo::cpu::onednn {

// Only conv's shapes matter. The operands have type `math`, f32 or bf16, but a weight gradient is always f32.
// Returns null when oneDNN has no fast bf16 code for the shapes, or is known to get them wrong.
std::shared_ptr<ConvolutionPrimitive> make_convolution(const Convolution& conv, int64_t images, DType math);

// c[rows, columns] = scale * a[rows, depth] b[depth, columns], after the transposes. All are densely packed.
struct Product {
  op::MatMul op;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  float scale = 1;  // only in fp32
};

void multiply(const Product& product, const float* a, const float* b, float* c, bool add_to_c);

class Bf16ProductPrimitive {
 public:
  virtual ~Bf16ProductPrimitive() = default;

  virtual int64_t scratchpad_bytes() const = 0;
  virtual void run(std::byte* a, std::byte* b, std::byte* c, std::byte* scratchpad) const = 0;
};

// Returns null when oneDNN has no fast code for it.
std::shared_ptr<Bf16ProductPrimitive> make_bf16_product(const Product& product);

}  // namespace dpdemo::cpu::onednn
