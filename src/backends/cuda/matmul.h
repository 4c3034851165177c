#pragma once

#include "backends/cuda/streams.h"

namespace dpdemo::cuda {

// Runs matrix products with cuBLASLt.
class MatrixProducts {
 public:
  MatrixProducts(Streams& streams, bool allow_tf32);

  Task prepare(const op::MatMul& matmul, const Operands& operands);
  Task prepare(const op::BatchedMatMul& matmul, const Operands& operands);

 private:
  Task prepare_whole(const op::BatchedMatMul& matmul, const Operands& operands);

  Streams& streams_;
  bool allow_tf32_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace dpdemo::cuda
