#include "backends/cuda/matmul.h"

#include "core/error.h"

// cuBLAS reads matrices column by column, so it sees each of our row-major matrices as its transpose.
// As (a b)' = b' a', we get c by passing b first and a second, with no data moved.
namespace dpdemo::cuda {
namespace {

using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

struct Product {
  Operation operation;
  Layout a, b, c;
  cublasLtMatmulAlgo_t algorithm;
};

cudaDataType_t cublas_type(DType type) {
  if (type == DType::f16) return CUDA_R_16F;
  return type == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

Layout describe_matrix(const Array& matrix) {
  const int64_t our_rows = matrix.shape.at(0);
  const int64_t our_columns = matrix.elements() / our_rows;
  const int64_t leading_dimension = our_columns;
  return create<Layout>("cublasLtMatrixLayoutCreate", cublasLtMatrixLayoutCreate, cublas_type(matrix.dtype),
                        our_columns, our_rows, leading_dimension);
}

Operation describe_operation(const op::MatMul& matmul, bool tf32) {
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
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(operands[op::MatMul::b].data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(operands[op::MatMul::a].data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(operands[op::MatMul::c].data));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(operands[op::MatMul::c].data));
  return preference;
}

}  // namespace

MatrixProducts::MatrixProducts(Streams& streams, bool allow_tf32)
    : streams_(streams), allow_tf32_(allow_tf32) {
  streams.activate();
  handle_ = create<decltype(handle_)>("cublasLtCreate", cublasLtCreate);
}

Task MatrixProducts::prepare(const op::MatMul& matmul, const Operands& operands) {
  const Array& a = operands[matmul.a];
  const Array& b = operands[matmul.b];
  const Array& c = operands[matmul.c];
  const auto product = std::make_shared<Product>();
  product->operation = describe_operation(matmul, allow_tf32_ && c.dtype == DType::f32);
  product->a = describe_matrix(a);
  product->b = describe_matrix(b);
  product->c = describe_matrix(c);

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

  return [this, product, a = a.data, b = b.data, c = c.data, workspace = operands.workspace] {
    const float alpha = 1;  // floats for 16-bit data too: they have the type of the sums
    const float beta = 0;
    check(cublasLtMatmul(handle_.get(), product->operation.get(), &alpha, b, product->b.get(), a,
                         product->a.get(), &beta, c, product->c.get(), c, product->c.get(),
                         &product->algorithm, workspace.data(), workspace.size(), streams_[Stream::compute]),
          "cublasLtMatmul");
  };
}

}  // namespace dpdemo::cuda
