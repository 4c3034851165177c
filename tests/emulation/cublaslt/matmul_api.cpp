#include <algorithm>
#include <cstring>

#include "tests/emulation/cublaslt/descriptors.h"
#include "tests/emulation/machine/call.h"
#include "tests/emulation/machine/strided.h"
#include "tests/emulation/runtime/stream.h"

using namespace dpdemo::emulation;

namespace {

// What a heuristic's choice takes for granted. It travels inside the opaque cublasLtMatmulAlgo_t.
struct Algorithm {
  static constexpr uint64_t chosen = 0x6470'6465'6d6f'4c74;
  uint64_t mark = chosen;
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignment = {1, 1, 1, 1};
  uint32_t bias_alignment = 1;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

// The axes of a Strided that holds matrices. Rows come last, so a dense copy is column-major.
constexpr int batch_axis = 1, column_axis = 2, row_axis = 3;

Number number_type(uint32_t type) {
  switch (type) {
    case CUDA_R_32F: return Number::f32;
    case CUDA_R_16F: return Number::f16;
    case CUDA_R_16BF: return Number::bf16;
    default: fatal("only fp32, fp16 and bf16 matrices are emulated");
  }
}

Strided matrix(cublasLtMatrixLayout_t handle, char name, int32_t transpose = CUBLAS_OP_N) {
  const MatrixLayout& layout = *machine().handles.get<MatrixLayout>(handle);
  insist(layout.order == CUBLASLT_ORDER_COL || layout.order == CUBLASLT_ORDER_ROW,
         "tiled orders are not emulated");
  const bool by_column = layout.order == CUBLASLT_ORDER_COL;
  const auto rows = static_cast<int64_t>(layout.rows);
  const auto columns = static_cast<int64_t>(layout.columns);
  require(rows > 0 && columns > 0 && layout.batch > 0, CUBLAS_STATUS_INVALID_VALUE, "{} is empty", name);
  require(layout.leading >= (by_column ? rows : columns), CUBLAS_STATUS_INVALID_VALUE,
          "{} is {} x {}, so its leading dimension cannot be {}", name, rows, columns, layout.leading);
  const Strided stored{
      .type = number_type(layout.type),
      .sizes = {1, layout.batch, columns, rows},
      .strides = {0, layout.batch_stride, by_column ? layout.leading : 1, by_column ? 1 : layout.leading}};
  return transpose == CUBLAS_OP_N ? stored : stored.permuted({0, batch_axis, row_axis, column_axis});
}

// D = epilogue(alpha A B + beta C), with A and B already transposed as asked.
struct Product {
  MatmulSettings settings;
  Strided a, b, c, d;
  float alpha = 1;
  float beta = 0;
  Range workspace;
  bool tf32 = false;

  bool has_bias() const { return (settings.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  Strided bias() const { return {settings.bias, d.type, {1, 1, 1, d.sizes[row_axis]}, {0, 0, 0, 1}}; }
  void check_shapes() const;
  void check_types(const CardModel& card) const;
  void check_memory(const Algorithm& algorithm, int device) const;
  void run() const;
};

void Product::check_shapes() const {
  require(a.sizes[column_axis] == b.sizes[row_axis] && a.sizes[row_axis] == d.sizes[row_axis] &&
              b.sizes[column_axis] == d.sizes[column_axis] && c.sizes == d.sizes,
          CUBLAS_STATUS_INVALID_VALUE,
          "op(A) is {} x {} and op(B) is {} x {}, but C is {} x {} and D is {} x {}", a.sizes[row_axis],
          a.sizes[column_axis], b.sizes[row_axis], b.sizes[column_axis], c.sizes[row_axis],
          c.sizes[column_axis], d.sizes[row_axis], d.sizes[column_axis]);
  require(a.sizes[batch_axis] == d.sizes[batch_axis] && b.sizes[batch_axis] == d.sizes[batch_axis],
          CUBLAS_STATUS_INVALID_VALUE, "the batch counts differ");
  // The manual does not say so, but TensorFlow had to split larger batches (its pull request 44175).
  require(d.sizes[batch_axis] <= 65535, CUBLAS_STATUS_NOT_SUPPORTED, "a batch has at most 65535 matrices");
}

void Product::check_types(const CardModel& card) const {
  const int32_t compute = settings.compute_type;
  insist(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
             compute == CUBLAS_COMPUTE_32F_FAST_TF32,
         "compute type {} is not emulated", compute);
  insist(settings.pointer_mode == CUBLASLT_POINTER_MODE_HOST, "alpha and beta are emulated only on the host");
  insist(settings.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
             (settings.epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS) == 0,
         "epilogue {} is not emulated", settings.epilogue);
  constexpr cublasStatus_t unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
  require(settings.scale_type == CUDA_R_32F, unsupported, "32-bit compute needs the scale type CUDA_R_32F");
  require(a.type == b.type && c.type == d.type && (d.type == a.type || d.type == Number::f32), unsupported,
          "A and B must have one type, and C and D that type or fp32");
  require(compute != CUBLAS_COMPUTE_32F_FAST_TF32 || a.type == Number::f32, unsupported,
          "TF32 needs fp32 matrices");
  require(a.type != Number::bf16 || card.capability() >= 80, unsupported,
          "bf16 needs compute capability 8.0");
  require(!has_bias() || settings.bias_type == -1 || number_type(settings.bias_type) == d.type, unsupported,
          "the bias must have D's type");
  require(settings.epilogue == CUBLASLT_EPILOGUE_DEFAULT || d.strides[row_axis] == 1, unsupported,
          "an epilogue needs a column-major D");
}

void Product::check_memory(const Algorithm& algorithm, int device) const {
  const auto check = [&](const Strided& operand, size_t alignment, std::string_view what) {
    machine().memory.insist_on(operand.range(), device, std::max(alignment, operand.element_bytes()), what);
    insist(operand.sizes[batch_axis] == 1 ||
               operand.strides[batch_axis] * operand.element_bytes() % alignment == 0,
           "the second {} of the batch is not aligned to {} bytes", what, alignment);
    insist(!operand.range().overlaps(workspace), "{} overlaps the workspace", what);
    const bool in_place = &operand == &d || (&operand == &c && c.data == d.data && c.strides == d.strides);
    insist(in_place || !operand.range().overlaps(d.range()), "{} overlaps matrix D", what);
  };
  check(a, algorithm.alignment[0], "matrix A");
  check(b, algorithm.alignment[1], "matrix B");
  if (beta != 0) check(c, algorithm.alignment[2], "matrix C");
  check(d, algorithm.alignment[3], "matrix D");
  insist(d.sizes[batch_axis] == 1 || d.strides[batch_axis] >= d.sizes[row_axis] * d.sizes[column_axis],
         "the matrices of D overlap each other");
  if (has_bias()) check(bias(), algorithm.bias_alignment, "the bias");
  if (workspace.bytes > 0) machine().memory.insist_on(workspace, device, 256, "cuBLASLt's workspace");
}

void Product::run() const {
  // An algorithm could use all that it is given, but filling the ends finds the same faults sooner.
  const size_t end_bytes = std::min<size_t>(workspace.bytes, 1 << 20);
  if (auto* scratch = static_cast<std::byte*>(const_cast<void*>(workspace.data)); end_bytes > 0) {
    std::memset(scratch, poison, end_bytes);
    std::memset(scratch + workspace.bytes - end_bytes, poison, end_bytes);
  }
  std::vector<float> left = a.permuted({0, batch_axis, row_axis, column_axis}).read();
  std::vector<float> right = b.read();
  if (tf32) {
    round_to_tf32(left);
    round_to_tf32(right);
  }
  const int64_t rows = d.sizes[row_axis], columns = d.sizes[column_axis], depth = b.sizes[row_axis];
  const std::vector<float> biases = has_bias() ? bias().read() : std::vector<float>(rows);
  const bool relu = (settings.epilogue & CUBLASLT_EPILOGUE_RELU) != 0;
  std::vector<float> values = beta != 0 ? c.read() : std::vector<float>(d.count());
  for (int64_t column = 0; column < d.sizes[batch_axis] * columns; ++column) {
    const float* rows_of_a = &left[column / columns * rows * depth];
    for (int64_t row = 0; row < rows; ++row) {
      float& value = values[column * rows + row];
      value =
          alpha * dot(rows_of_a + row * depth, &right[column * depth], depth) + beta * value + biases[row];
      if (relu) value = std::max(value, 0.0F);
    }
  }
  d.write(values);
}

Product describe(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                 cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  const int device = machine().handles.get<LtHandle>(handle)->device;
  require(device == current_device(), CUBLAS_STATUS_EXECUTION_FAILED,
          "the handle belongs to device {}, but device {} is current", device, current_device());
  const MatmulSettings& settings = *machine().handles.get<MatmulSettings>(operation);
  const CardModel& card = *gpu(device).model;
  const Product product{
      .settings = settings,
      .a = matrix(a, 'A', settings.transpose_a),
      .b = matrix(b, 'B', settings.transpose_b),
      .c = matrix(c, 'C'),
      .d = matrix(d, 'D'),
      .tf32 = settings.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32 && card.capability() >= 80};
  product.check_shapes();
  product.check_types(card);
  return product;
}

}  // namespace

// There is one choice, and it leans on everything that the preference promises.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference_handle, int room,
                                              cublasLtMatmulHeuristicResult_t choices[], int* count) {
  return api_call(__func__, CUBLAS_STATUS_INTERNAL_ERROR, [&] {
    require(room > 0 && choices != nullptr, CUBLAS_STATUS_INVALID_VALUE, "there is no room for a result");
    result(count) = 0;
    const Product product = describe(handle, operation, a, b, c, d);
    const MatmulPreference& preference = *machine().handles.get<MatmulPreference>(preference_handle);
    const uintptr_t bias = reinterpret_cast<uintptr_t>(product.settings.bias) | 256;
    const Algorithm algorithm{.workspace_bytes = std::min<uint64_t>(preference.workspace_bytes, 1 << 20),
                              .alignment = preference.alignment,
                              .bias_alignment = static_cast<uint32_t>(bias & -bias)};
    std::fill_n(choices, room, cublasLtMatmulHeuristicResult_t{.state = CUBLAS_STATUS_NOT_SUPPORTED});
    choices[0] = {
        .workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
    std::memcpy(&choices[0].algo, &algorithm, sizeof algorithm);
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* choice, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  return api_call(__func__, CUBLAS_STATUS_EXECUTION_FAILED, [&] {
    Product product = describe(handle, operation, a_layout, b_layout, c_layout, d_layout);
    Algorithm algorithm;
    if (choice != nullptr) std::memcpy(static_cast<void*>(&algorithm), choice, sizeof algorithm);
    constexpr cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE;
    require(algorithm.mark == Algorithm::chosen, invalid, "the algorithm did not come from a heuristic");
    require(workspace_bytes >= algorithm.workspace_bytes, invalid,
            "the algorithm needs {} bytes of workspace", algorithm.workspace_bytes);
    require(alpha != nullptr && beta != nullptr, invalid, "alpha or beta is null");
    product.alpha = *static_cast<const float*>(alpha);
    product.beta = *static_cast<const float*>(beta);
    product.a.data = const_cast<void*>(a);
    product.b.data = const_cast<void*>(b);
    product.c.data = const_cast<void*>(c);
    product.d.data = d;
    product.workspace = {workspace, workspace_bytes};
    product.check_memory(algorithm, current_device());
    enqueue_on_device(*find_launch_stream(stream), [product] { product.run(); });
  });
}
