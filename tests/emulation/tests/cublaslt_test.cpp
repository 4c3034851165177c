#include <cublasLt.h>

#include "core/half.h"
#include "tests/emulation/tests/fixture.h"

namespace dpdemo::emulation {
namespace {

// Row-major Y[2,2] = X[2,3] W[2,3]^T, which to cuBLASLt is op(A) = W^T times B = X.
class EmulatedCublasLt : public Emulation {
 protected:
  void SetUp() override {
    Emulation::SetUp();
    w = upload<float>({1, 2, 3, 4, 5, 6});
    x = upload<float>({1, 0, 0, 1, 1, 1});
    y = allocate(4);
    OK(cublasLtCreate(&handle));
    OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatmulPreferenceCreate(&preference));
    OK(set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
  }

  template <class T>
  cublasStatus_t set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value);
  }

  cublasStatus_t multiply() {
    cublasLtMatrixLayout_t a = nullptr, b = nullptr, d = nullptr;
    OK(cublasLtMatrixLayoutCreate(&a, input_type, 3, 2, w_leading));
    OK(cublasLtMatrixLayoutCreate(&b, input_type, 3, 2, 3));
    OK(cublasLtMatrixLayoutCreate(&d, CUDA_R_32F, 2, 2, 2));
    for (const auto& [layout, stride] : {std::pair{a, int64_t{0}}, {b, x_stride}, {d, y_stride}}) {
      OK(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, 4));
      OK(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, 8));
    }
    cublasLtMatmulHeuristicResult_t choice;
    int count = 0;
    const auto status =
        cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, d, d, preference, 1, &choice, &count);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    return cublasLtMatmul(handle, operation, &alpha, w, a, x, b, &beta, y, d, y, d, &choice.algo, nullptr, 0,
                          nullptr);
  }

  Floats product() {
    OK(multiply());
    return download(y, 4 * batch);
  }

  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cudaDataType input_type = CUDA_R_32F;
  int64_t w_leading = 3;
  int32_t batch = 1;
  int64_t x_stride = 6, y_stride = 4;
  float alpha = 1, beta = 0;
  void *w = nullptr, *x = nullptr;
  float* y = nullptr;
};

TEST_F(EmulatedCublasLt, MultipliesColumnMajorMatricesWithScalesAndABiasPerRow) {
  EXPECT_EQ(product(), (Floats{1, 4, 6, 15}));
  alpha = 2;
  beta = -1;
  w = upload<float>({1, 2, 3, NAN, 4, 5, 6});
  w_leading = 4;
  OK(set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS));
  OK(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, upload<float>({-2, 100})));
  EXPECT_EQ(product(), (Floats{0, 104, 4, 115}));
}

TEST_F(EmulatedCublasLt, ReadsSixteenBitsAndRoundsToTf32OnlyWhenAsked) {
  x = upload<float>({1 + 0x1p-15F, 0, 0, 0, 0, 0});
  EXPECT_EQ(product()[0], 1 + 0x1p-15F);
  OK(set(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLAS_COMPUTE_32F_FAST_TF32));
  EXPECT_EQ(product()[0], 1);
  OK(set(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLAS_COMPUTE_32F));
  input_type = CUDA_R_16BF;
  w = x = upload(std::vector<uint16_t>(6, float_to_bf16(3)));
  EXPECT_EQ(product(), Floats(4, 27));
}

TEST_F(EmulatedCublasLt, ChecksShapesTypesAndAttributeSizes) {
  EXPECT_EQ(set(CUBLASLT_MATMUL_DESC_TRANSB, int64_t{0}), CUBLAS_STATUS_INVALID_VALUE);
  w_leading = 2;
  EXPECT_EQ(multiply(), CUBLAS_STATUS_INVALID_VALUE);
  w_leading = 3;
  OK(set(CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_16F));
  EXPECT_EQ(multiply(), CUBLAS_STATUS_NOT_SUPPORTED);
  OK(set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N));
  EXPECT_EQ(multiply(), CUBLAS_STATUS_INVALID_VALUE);
}

TEST_F(EmulatedCublasLt, ChecksExtentsAgainstAllocations) {
  w_leading = 4;
  EXPECT_DEATH(multiply(), "matrix A .* does not fit");
}

TEST_F(EmulatedCublasLt, HoldsTheCallerToThePreference) {
  y = allocate(8) + 4;
  EXPECT_DEATH(multiply(), "matrix D .* is not aligned to 256");
  const uint32_t alignment = 16;
  OK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &alignment,
                                          4));
  OK(multiply());
  const uint64_t bytes = 4096;
  OK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes, 8));
  EXPECT_EQ(multiply(), CUBLAS_STATUS_INVALID_VALUE);
}

TEST_F(EmulatedCublasLt, HoldsEveryMatrixOfABatchToThePreference) {
  batch = 2;
  x = upload<float>({1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1});
  y = allocate(8);
  EXPECT_DEATH(multiply(), "second matrix B of the batch is not aligned to 256");
  const uint32_t alignment = 8;
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    OK(cublasLtMatmulPreferenceSetAttribute(preference, name, &alignment, 4));
  EXPECT_EQ(product(), (Floats{1, 4, 6, 15, 2, 5, 3, 6}));
  y_stride = 2;
  EXPECT_DEATH(multiply(), "matrices of D overlap");
  batch = 65536;
  EXPECT_EQ(multiply(), CUBLAS_STATUS_NOT_SUPPORTED);
}

}  // namespace
}  // namespace dpdemo::emulation
