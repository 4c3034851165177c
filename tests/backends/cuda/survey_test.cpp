#include "backends/cuda/survey.h"

#include <dlfcn.h>

#include "tests/backends/cuda/helpers.h"

namespace dpdemo::cuda {
namespace {

using testing::HasSubstr;

using CudaSurveys = EmulatedTest;

TEST_F(CudaSurveys, ListCardsAndInspectOnlyThoseAskedFor) {
  emulation::reset({.gpus = {"rtx3090", "t4", "rtx3090"}, .link = emulation::Wiring::pcie});
  const CudaSurvey found = survey({1});
  EXPECT_EQ(found.problem, "");
  EXPECT_THAT(found.versions,
              testing::MatchesRegex("driver 580.00 for CUDA .*, cuDNN 9.*, cuBLAS 1.*, NCCL 2.*"));
  ASSERT_EQ(found.cards.size(), 3);
  EXPECT_EQ(found.cards[0].name, "Emulated NVIDIA GeForce RTX 3090");
  EXPECT_EQ(found.cards[0].compute_capability, 86);
  EXPECT_EQ(found.cards[0].free_bytes, 0);
  EXPECT_GT(found.cards[1].free_bytes, 10 * GiB);
  EXPECT_LE(found.cards[1].free_bytes, found.cards[1].total_bytes);
  ASSERT_EQ(found.pairs.size(), 3);
  EXPECT_EQ(found.pairs[0].description, "PCIe 3.0 x16");  // the slower card's
}

TEST_F(CudaSurveys, TellBridgesSwitchesAndPcieApart) {
  const auto pair_of = [](const char* card, emulation::Wiring link) {
    emulation::reset({.gpus = {card, card}, .link = link});
    return survey({}).pairs.at(0);
  };
  using testing::FieldsAre;
  EXPECT_THAT(pair_of("rtx3090", emulation::Wiring::nvlink), FieldsAre(0, 1, true, true, "NVLink, 4 links"));
  EXPECT_THAT(pair_of("h100", emulation::Wiring::nvlink), FieldsAre(0, 1, true, true, "NVLink, 18 links"));
  EXPECT_THAT(pair_of("rtx3090", emulation::Wiring::pcie), FieldsAre(0, 1, false, true, "PCIe 4.0 x16"));
  EXPECT_THAT(pair_of("rtx3090", emulation::Wiring::none), FieldsAre(0, 1, false, false, "PCIe 4.0 x16"));
}

TEST_F(CudaSurveys, CountAllOf36Nvlinks) {
  emulation::reset({.gpus = {"h100", "h100"}, .nvlinks = 36});
  const CudaSurvey found = survey({});
  EXPECT_EQ(found.cards.at(0).nvlinks, 36);
  EXPECT_EQ(found.pairs.at(0).description, "NVLink, 36 links");
}

TEST_F(CudaSurveys, WorkWithoutNvml) {
  emulation::fail_call("nvmlInit_v2");
  const CudaSurvey found = survey({});
  EXPECT_EQ(found.problem, "");
  EXPECT_THAT(found.pairs.at(0).description, HasSubstr("NVML is missing"));
}

TEST_F(CudaSurveys, OneBusyCardDoesNotRuleOutTheOthers) {
  emulation::fail_call("cudnnCreate");
  const CudaSurvey found = survey({0, 1});
  EXPECT_THAT(found.cards.at(0).problem, HasSubstr("cudnnCreate"));
  EXPECT_GT(found.cards.at(1).free_bytes, 0);
}

TEST_F(CudaSurveys, SayWhatToDoWithNoDriver) {
  emulation::reset({.gpus = {}});
  EXPECT_THAT(survey({0}).problem, HasSubstr("no NVIDIA driver"));
  EXPECT_THAT([] { open_device({}); }, fails_with(Failure::device, "--backend cpu"));
}

TEST_F(CudaSurveys, SayWhatToDoAboutDriversAndOldCards) {
  EXPECT_THAT(why_cuda_cannot_start(cudaErrorInsufficientDriver, 11040),
              testing::ContainsRegex("supports CUDA 11.4.*Install driver 5[28][05] or newer"));
  EXPECT_THAT(why_cuda_cannot_start(cudaErrorNoDevice, 13000), HasSubstr("CUDA_VISIBLE_DEVICES"));
  EXPECT_THAT(why_cuda_cannot_start(cudaErrorSystemDriverMismatch, 13000), HasSubstr("restart"));

  const Card v100{"V100", 70};
  EXPECT_THAT(why_unsupported(v100, 13000, 91900), HasSubstr("Build with CUDA 12 and cuDNN 9.10"));
  EXPECT_THAT(why_unsupported(v100, 12090, 91100), HasSubstr("Build with CUDA 12 and cuDNN 9.10"));
  EXPECT_EQ(why_unsupported(v100, 12090, 91002), "");
  EXPECT_THAT(why_unsupported({"GTX 980", 52}, 12090, 91002), HasSubstr("needs 6.0"));
  EXPECT_EQ(why_unsupported({"T4", 75}, 13000, 91900), "");
}

TEST_F(CudaSurveys, OpeningACardThatIsNotThereFails) {
  EXPECT_THAT([] { open_device({.index = 2}); }, fails_with(Failure::device, "no GPU 2"));
}

TEST_F(CudaSurveys, TheEmulatedModuleSaysThatItIs) {
  void* module = dlopen(EMULATED_MODULE, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(module, nullptr) << dlerror();
  EXPECT_NE(dlsym(module, "dpdemo_emulated"), nullptr);
  EXPECT_NE(dlsym(module, "dpdemo_cuda_backend"), nullptr);
}

}  // namespace
}  // namespace dpdemo::cuda
