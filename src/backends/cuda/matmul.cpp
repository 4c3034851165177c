#include "backends/cuda/matmul.h"

#include <algorithm>

#include "backends/cuda/parts.h"
#include "core/error.h"

// cuBLAS reads matrices column by column, so it sees each of our row-major matrices as its transpose.
// As (a b)' = b' a', we get c by passing b first and a second, with no data moved.
namespace dpdemo::cuda {
namespace {

using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// cuBLASLt has kernels that put the batch on a side of their grid, which ends at 65535. A round number leaves
// each part as well aligned as the whole.
constexpr int64_t most_matrices = 32768;

struct Product {
  Operation operation;
  Layout a, b, c;
  cublasLtMatmulAlgo_t algorithm;
};

cudaDataType_t cublas_type(DType type) {
  if (type == DType::f16) return CUDA_R_16F;
  return type == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

Layout describe_matrices(const Array& matrices) {
  const int64_t our_rows = matrices.shape.at(1);
  const int64_t our_columns = matrices.shape.at(2);
  const int64_t leading_dimension = our_columns;
  auto layout = create<Layout>("cublasLtMatrixLayoutCreate", cublasLtMatrixLayoutCreate,
                               cublas_type(matrices.dtype), our_columns, our_rows, leading_dimension);
  if (matrices.shape[0] == 1) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof(value)),
          "cublasLtMatrixLayoutSetAttribute");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(matrices.shape[0]));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{our_rows * our_columns});
  return layout;
}

// If the first two matrices have an alignment, all have it.
uint32_t alignment_of_each(const Array& matrices) {
  const int64_t to_second = matrices.shape[0] > 1 ? matrices.bytes() / matrices.shape[0] : 0;
  return std::min(alignment_of(matrices.data), alignment_of(matrices.data + to_second));
}

Operation describe_operation(const op::BatchedMatMul& matmul, bool tf32) {
  auto operation = create<Operation>("cublasLtMatmulDescCreate", cublasLtMatmulDescCreate,
                                     tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t name, bool transpose) {
    const int32_t value = transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof(value)),
          "cublasLtMatmulDescSetAttribute");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, matmul.transpose_b);
  set(CUBLASLT_MATMUL_DESC_TRANSB, matmul.transpose_a);
  return operation;
}

Preference describe_limits(const Operands& operands) {
  auto preference = create<Preference>("cublasLtMatmulPreferenceCreate", cublasLtMatmulPreferenceCreate);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(value)),
          "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{operands.workspace.size()});
  // A long sum may be split among blocks, as long as the pieces are kept in fp32.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of_each(operands[op::BatchedMatMul::b]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of_each(operands[op::BatchedMatMul::a]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of_each(operands[op::BatchedMatMul::c]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of_each(operands[op::BatchedMatMul::c]));
  return preference;
}

}  // namespace

MatrixProducts::MatrixProducts(Streams& streams, bool allow_tf32)
    : streams_(streams), allow_tf32_(allow_tf32) {
  streams.activate();
  handle_ = create<decltype(handle_)>("cublasLtCreate", cublasLtCreate);
}

Task MatrixProducts::prepare(const op::MatMul& matmul, const Operands& operands) {
  const auto as_batch = [&](op::Slot slot) {
    Array matrix = operands[slot];
    matrix.shape = {1, matrix.shape.at(0), matrix.elements() / matrix.shape[0]};
    return matrix;
  };
  return prepare_whole({matmul.transpose_a, matmul.transpose_b},
                       {{as_batch(matmul.a), as_batch(matmul.b)}, {as_batch(matmul.c)}, operands.workspace});
}

Task MatrixProducts::prepare(const op::BatchedMatMul& matmul, const Operands& operands) {
  return in_parts(operands[matmul.c].shape.at(0), most_matrices, [&](auto part_of) {
    return prepare_whole(matmul, {{part_of(operands[matmul.a]), part_of(operands[matmul.b])},
                                  {part_of(operands[matmul.c])},
                                  operands.workspace});
  });
}

Task MatrixProducts::prepare_whole(const op::BatchedMatMul& matmul, const Operands& operands) {
  const Array& a = operands[matmul.a];
  const Array& b = operands[matmul.b];
  const Array& c = operands[matmul.c];
  const auto product = std::make_shared<Product>();
  product->operation = describe_operation(matmul, allow_tf32_ && c.dtype == DType::f32);
  product->a = describe_matrices(a);
  product->b = describe_matrices(b);
  product->c = describe_matrices(c);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), product->operation.get(), product->b.get(), product->a.get(), product->c.get(),
      product->c.get(), describe_limits(operands).get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
  if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) {
    fail(Failure::device, "cuBLASLt cannot multiply {} by {} on this card. Try another --precision.",
         to_string(a), to_string(b));
  }
  product->algorithm = best.algo;

  return [this, product, a = a.data, b = b.data, c = c.data, workspace = operands.workspace,
          alpha = matmul.scale] {
    const float beta = 0;  // it and alpha are floats for 16-bit data too: they have the type of the sums
    check(cublasLtMatmul(handle_.get(), product->operation.get(), &alpha, b, product->b.get(), a,
                         product->a.get(), &beta, c, product->c.get(), c, product->c.get(),
                         &product->algorithm, workspace.data(), workspace.size(), streams_[Stream::compute]),
          "cublasLtMatmul");
  };
}

}  // namespace dpdemo::cuda
