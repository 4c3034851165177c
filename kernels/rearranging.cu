// Gather and Scatter. A thread moves one word: 16 bytes where the selected elements lie side by side in whole
// aligned words, and otherwise a single element. `Count` is the number of elements in a word.
#include <vector>

#include "kernels/launch.cuh"

namespace dpdemo::kernels {

template <int Count, class T>
using Word = std::conditional_t<Count == 1, T, uint4>;

// The same selection in the fewest loops, innermost first. The innermost has a stride of 1, even if that
// leaves it a size of 1.
inline std::vector<op::Run> merged_runs(const op::Selection& selection) {
  std::vector<op::Run> runs{{1, 1}};
  for (size_t i = selection.runs.size(); i-- > 0;) {
    const op::Run& run = selection.runs[i];
    if (run.stride == runs.back().size * runs.back().stride) {
      runs.back().size *= run.size;
    } else if (run.size != 1) {
      runs.push_back(run);
    }
  }
  return runs;
}

// A selection, counted in words.
struct Walk {
  struct Loop {
    int64_t size;
    int64_t stride;
    uint64_t reciprocal;  // as in Divisor, which has no room for a size beyond 2^31
  };

  int64_t count = 1;
  int64_t offset;
  int depth = 0;
  Loop loops[op::most_runs] = {};  // innermost first

  Walk(int64_t first, const std::vector<op::Run>& runs, int per_word) : offset(first / per_word) {
    for (size_t i = 0; i < runs.size(); ++i) {
      const int64_t size = i == 0 ? runs[i].size / per_word : runs[i].size;
      count *= size;
      if (size > 1) loops[depth++] = {size, i == 0 ? 1 : runs[i].stride / per_word, UINT64_MAX / size};
    }
  }

  // Where selected word number `number` lies.
  __device__ int64_t operator[](int64_t number) const {
    int64_t at = offset;
#pragma unroll
    for (int i = 0; i < op::most_runs; ++i) {
      if (i == depth) break;
      const Loop loop = loops[i];
      auto outer = static_cast<int64_t>(
          static_cast<__uint128_t>(static_cast<uint64_t>(number)) * loop.reciprocal >> 64);
      if (number - outer * loop.size >= loop.size) ++outer;  // the product can be one short
      at += (number - outer * loop.size) * loop.stride;
      number = outer;
    }
    return at;
  }
};

// Calls body<Count, T>(walk) for the widest word that the selection allows.
template <class Body>
cudaError_t with_walk(DType type, const op::Selection& selection, Body body) {
  if (selection.runs.size() > op::most_runs) return cudaErrorInvalidValue;
  const std::vector<op::Run> runs = merged_runs(selection);
  return with_type(type, [&]<class T>() {
    constexpr int wide = sizeof(uint4) / sizeof(T);
    bool whole_words = selection.offset % wide == 0 && runs[0].size % wide == 0;
    for (size_t i = 1; i < runs.size(); ++i) whole_words &= runs[i].stride % wide == 0;
    if (whole_words) return body.template operator()<wide, T>(Walk(selection.offset, runs, wide));
    return body.template operator()<1, T>(Walk(selection.offset, runs, 1));
  });
}

template <int Count, class T>
__global__ void gather_kernel(Walk walk, const Word<Count, T>* x, Word<Count, T>* y) {
  if (thread_number() < walk.count) y[thread_number()] = x[walk[thread_number()]];
}

cudaError_t gather(const Queue& queue, DType type, const op::Selection& selection, Data x, Data y) {
  return with_walk(type, selection, [&]<int Count, class T>(const Walk& walk) {
    return launch(gather_kernel<Count, T>, queue, one_thread_each(walk.count), walk, x, y);
  });
}

// No element is selected twice, so no two threads add to the same one.
template <int Count, class T>
__global__ void scatter_kernel(Walk walk, const Word<Count, T>* x, Word<Count, T>* y, bool adds) {
  struct Elements {
    T values[Count];
  };
  if (thread_number() >= walk.count) return;
  const int64_t at = walk[thread_number()];
  Word<Count, T> word = x[thread_number()];
  if (adds) {
    const Word<Count, T> old = y[at];
    const auto terms = same_bits<Elements>(word);
    auto sums = same_bits<Elements>(old);
    for (int i = 0; i < Count; ++i) {
      sums.values[i] =
          static_cast<T>(static_cast<float>(sums.values[i]) + static_cast<float>(terms.values[i]));
    }
    word = same_bits<Word<Count, T>>(sums);
  }
  y[at] = word;
}

cudaError_t scatter(const Queue& queue, DType type, const op::Selection& selection, Data x, Data y,
                    bool adds) {
  return with_walk(type, selection, [&]<int Count, class T>(const Walk& walk) {
    return launch(scatter_kernel<Count, T>, queue, one_thread_each(walk.count), walk, x, y, adds);
  });
}

}  // namespace dpdemo::kernels
