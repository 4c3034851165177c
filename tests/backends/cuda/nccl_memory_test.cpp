// What NCCL takes of a card, beside the plan.
#include "backends/cuda/memory.h"
#include "estimate/card_memory.h"
#include "runtime/link_check.h"
#include "tests/backends/cuda/helpers.h"

namespace dpdemo::cuda {
namespace {

using CudaNcclMemory = EmulatedTest;

// Starts as a run of this layout does, and checks what NCCL has then taken of each emulated card.
void expect_nccl_to_take(int replicas, int stages, const std::vector<int64_t>& mebibytes,
                         const Nvlinks& nvlinks = {.count = 18, .compute_capability = 90}) {
  const int ranks = replicas * stages;
  std::vector<Group> groups(replicas > 1 ? stages : 0);
  for (int rank = 0; rank < ranks && replicas > 1; ++rank) groups[rank % stages].push_back(rank);

  on_ranks(ranks, {.gpus = std::vector<std::string>(ranks, "h100"), .nvlinks = nvlinks.count},
           [&](Link& host) {
             std::set<int> neighbours;
             if (host.rank() % stages > 0) neighbours.insert(host.rank() - 1);
             if (host.rank() % stages < stages - 1) neighbours.insert(host.rank() + 1);
             const auto device = open_device({.index = host.rank()});
             const int64_t before = card_memory().free_bytes;
             connect_and_check(*device, host, groups, neighbours);
             const int64_t taken = (before - card_memory().free_bytes) / MiB;
             EXPECT_EQ(taken, mebibytes[host.rank()]);
             EXPECT_LE(taken * MiB, nccl_bytes(replicas, stages, nvlinks));
           });
}

TEST_F(CudaNcclMemory, DataModeOpensNoChannelsForMessages) {
  expect_nccl_to_take(2, 1, {576, 576});
  expect_nccl_to_take(3, 1, {864, 864, 864});
}

TEST_F(CudaNcclMemory, APipelineOpensOnlyThoseToItsNeighbours) {
  expect_nccl_to_take(1, 3, {384, 768, 384});
  expect_nccl_to_take(2, 2, std::vector<int64_t>(4, 864 + 576 + 384));  // ranks 1 and 2 never meet
}

TEST_F(CudaNcclMemory, ChannelsForMessagesAreRoundedUpToAPowerOfTwo) {
  expect_nccl_to_take(2, 2, std::vector<int64_t>(4, 864 + 576 + 384),
                      {.count = 12, .compute_capability = 80});
}

// NCCL wants 576 MiB for the collectives of two H100s, and 384 for their messages.
void expect_out_of_memory(int64_t card_mebibytes, const std::vector<Group>& groups,
                          const std::string& words) {
  on_ranks(2, {.gpus = {"h100", "h100"}, .memory = card_mebibytes * MiB}, [&](Link& host) {
    const std::set<int> peers = groups.empty() ? std::set{1 - host.rank()} : std::set<int>{};
    const auto start = [&](Route route) {
      connect_and_check(*open_device({.index = host.rank(), .route = route}), host, groups, peers);
    };
    EXPECT_THAT([&] { start(Route::automatic); }, fails_with(Failure::memory, words));
    start(Route::host);  // as the error advises
  });
}

TEST_F(CudaNcclMemory, AFailedAllocationIsOutOfMemoryAndNoLinkFault) {
  expect_out_of_memory(500, {{0, 1}}, "Failed to CUDA malloc");
  expect_out_of_memory(300, {}, "Failed to CUDA malloc");
}

TEST_F(CudaNcclMemory, FreeMemoryIsCheckedAgainOnceNcclIsUp) {
  expect_out_of_memory(600, {{0, 1}}, "NCCL has taken 576");
  expect_out_of_memory(400, {}, "NCCL has taken 384");
}

}  // namespace
}  // namespace dpdemo::cuda
