#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <vector>

#include "backends/cuda/nvml.h"
#include "runtime/backend.h"

// What cards there are, whether they can be used, and how they are joined.
namespace dpdemo::cuda {

struct CardFacts : Card {
  int index = 0;
  int multiprocessors = 0;
};

// The cause and the way out. Versions are as the libraries give them: 13000 for CUDA 13.0, 91900 for
// cuDNN 9.19.
std::string why_cuda_cannot_start(cudaError_t status, int driver);
std::string why_unsupported(const Card& card, int cuda, size_t cudnn);  // empty if it is supported

// These need no context, and leave free_bytes at 0. They throw with advice when CUDA cannot be used.
std::vector<CardFacts> list_cards();
CardFacts usable_card(int index);
CardPair describe_pair(const CardFacts& first, const CardFacts& second, const Nvml& nvml);

CudaSurvey survey(const std::vector<int>& inspect);

}  // namespace dpdemo::cuda
