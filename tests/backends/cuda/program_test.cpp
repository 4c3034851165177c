// What the whole program makes of the cards that it finds, or that --card names.
#include "tests/support/program.h"

#include <gmock/gmock.h>

#include "core/units.h"

namespace dpdemo::test {
namespace {

using testing::HasSubstr;

class CudaProgram : public testing::Test {
 protected:
  nlohmann::json plan(const std::string& flags, const std::string& cards, const std::string& more = "") {
    const Outcome outcome = run_dpdemo(
        scratch_, "plan --data synthetic --json " + flags,
        "env -u CUDA_DEVICE_ORDER " + emulated_cuda() + " DPDEMO_EMULATED_GPUS=" + cards + " " + more);
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    return outcome.json();
  }

  // How much less a plan may use with these flags than on one such card alone.
  int64_t mebibytes_for_nccl(const std::string& card, const std::string& flags,
                             const std::string& more = "") {
    const auto capacity = [&](const std::string& words) {
      return plan(card + " " + words, "h100,h100", more)["devices"][0]["capacity_bytes"].get<int64_t>();
    };
    return (capacity("") - capacity(flags)) / MiB;
  }

  Scratch scratch_;
};

TEST_F(CudaProgram, AllowsForNcclByHowTheCardsAreJoined) {
  EXPECT_EQ(mebibytes_for_nccl("", "--gpus 2"), 576);
  EXPECT_EQ(mebibytes_for_nccl("", "--gpus 2 --mode model"), 960);
  EXPECT_EQ(mebibytes_for_nccl("", "--gpus 2", "DPDEMO_EMULATED_LINK=pcie"), 96);
  EXPECT_EQ(mebibytes_for_nccl("", "--gpus 2 --link host"), 0);
}

TEST_F(CudaProgram, AllowsForNcclOnListedCardsToo) {
  EXPECT_EQ(mebibytes_for_nccl("--card 'H100 80GB SXM5'", "--gpus 8"), 1120);
  EXPECT_EQ(mebibytes_for_nccl("--card 'H100 80GB SXM5'", "--gpus 8 --link pcie"), 144);
  EXPECT_EQ(mebibytes_for_nccl("--card 'A100 80GB PCIe'", "--gpus 2"), 96);
  EXPECT_EQ(mebibytes_for_nccl("--card 'A100 80GB PCIe'", "--gpus 2 --link nvlink"), 576);
}

// The emulated T4 has what CUDA reports of a real one.
TEST_F(CudaProgram, PromisesNoMoreOfAListedCardThanOfARealOne) {
  for (const std::string card : {"t4", "rtx3090"}) {
    const int64_t real = plan("", card)["devices"][0]["capacity_bytes"];
    const int64_t context = 512 * MiB;  // which the emulation does not take
    EXPECT_LE(plan("--card " + card, card)["devices"][0]["capacity_bytes"], real - context) << card;
  }
}

TEST_F(CudaProgram, TakesSixteenBitsOnlyWhereThereAreTensorCores) {
  EXPECT_EQ(plan("", "t4")["precision"], "fp16");
  EXPECT_EQ(plan("", "gtx1660")["precision"], "fp32");
  EXPECT_EQ(plan("--gpus 2", "rtx3090,gtx1660")["precision"], "fp32");
  EXPECT_EQ(plan("--precision fp16", "gtx1660")["precision"], "fp16");
}

TEST_F(CudaProgram, NumbersCardsAsNvidiaSmiDoes) {
  EXPECT_THAT(plan("--devices 0", "t4,h100")["devices"][0]["name"], HasSubstr("T4"));
  EXPECT_THAT(plan("--devices 0", "t4,h100", "CUDA_DEVICE_ORDER=FASTEST_FIRST")["devices"][0]["name"],
              HasSubstr("H100"));
}

}  // namespace
}  // namespace dpdemo::test
