#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "lab/doctor.h"
#include "tests/support/program.h"

namespace dpdemo::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

std::unique_ptr<Device> open_cpu(int /*rank*/) { return open_cpu_device({}); }

// ---- The checks, one at a time ----

TEST(DoctorChecks, AHungRankIsEnded) {
  const auto open = [](int rank) {
    if (rank == 1) pause();
    return open_cpu(rank);
  };
  const Finding finding = check_link(open, 0.3);
  EXPECT_EQ(finding.verdict, Verdict::failed);
  EXPECT_THAT(finding.detail, HasSubstr("no answer within 0.3 s"));
}

TEST(DoctorChecks, ACrashFailsOnlyItsCheck) {
  const auto open = [](int /*rank*/) -> std::unique_ptr<Device> { _exit(9); };
  const Finding finding = check_operators(open, Precision::fp32, 60);
  EXPECT_EQ(finding.verdict, Verdict::failed);
  EXPECT_THAT(finding.detail, HasSubstr("status 9"));
}

TEST(DoctorChecks, BrokenPeerAccessIsToldApart) {
  const auto open = [](int rank) {
    if (std::getenv("NCCL_P2P_DISABLE") == nullptr) fail(Failure::device, "a wrong sum");
    return open_cpu(rank);
  };
  ASSERT_EQ(unsetenv("NCCL_P2P_DISABLE"), 0);
  const Finding finding = check_nccl_link(open, 60);
  EXPECT_EQ(finding.verdict, Verdict::failed);
  EXPECT_THAT(finding.advice, HasSubstr("peer access is broken"));
}

TEST(DoctorChecks, TooLittleSharedMemoryFails) {
  const Scratch scratch;
  EXPECT_EQ(check_shared_memory(scratch.path(), 2).verdict, Verdict::passed);
  EXPECT_EQ(check_shared_memory(scratch.path() / "missing", 2).verdict, Verdict::failed);
  EXPECT_EQ(check_shared_memory(scratch.path() / "missing", 1).verdict, Verdict::skipped);
  const Finding finding = check_shared_memory(scratch.path(), INT32_MAX);
  EXPECT_EQ(finding.verdict, Verdict::failed);
  EXPECT_THAT(finding.advice, HasSubstr("--shm-size"));
}

// ---- The command ----

json find_check(const Outcome& outcome, const std::string& name) {
  const json answer = outcome.json();
  for (const json& check : answer.at("checks")) {
    if (check["name"] == name) return check;
  }
  throw std::runtime_error("there is no check '" + name + "' in\n" + outcome.err);
}

std::string verdict(const Outcome& outcome, const std::string& name) {
  return find_check(outcome, name)["verdict"];
}

TEST(Doctor, ChecksTheHostLinkOfCpuDevices) {
  const Outcome outcome = run_dpdemo(Scratch(), "doctor --backend cpu --json");
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  const json answer = outcome.json();
  EXPECT_EQ(answer["schema"], 1);
  EXPECT_EQ(answer["basis"], "measured");
  EXPECT_EQ(answer["healthy"], true);
  EXPECT_THAT(answer["devices"][1]["name"], HasSubstr("CPU"));
  EXPECT_GT(find_check(outcome, "host link between two CPU devices")["bytes_per_second"].get<double>(), 0);
}

TEST(Doctor, GoesOnWithoutTheCudaModule) {
  const Outcome outcome = run_dpdemo(Scratch(), "doctor --json", "DPDEMO_CUDA_MODULE=missing.so");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_EQ(outcome.json()["healthy"], false);
  EXPECT_EQ(verdict(outcome, "driver and libraries"), "failed");
  EXPECT_EQ(verdict(outcome, "host link between two CPU devices"), "passed");
}

TEST(Doctor, ObeysTheTimeout) {
  const Outcome outcome = run_dpdemo(Scratch(), "doctor --backend cpu --timeout 0.001");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_THAT(outcome.out, HasSubstr("no answer within 0.001 s"));
}

TEST(Doctor, RefusesFlagsThatMeanNothingToIt) {
  for (const std::string flags : {"--batch 8", "--gpus 2", "--timeout 0", "--backend cpu --devices 0"})
    EXPECT_EQ(run_dpdemo(Scratch(), "doctor " + flags).exit_code, 2) << flags;
}

class EmulatedDoctor : public testing::Test {
 protected:
  void SetUp() override {
    if (emulated_cuda().empty()) GTEST_SKIP() << "the CUDA back end was not built";
  }

  Outcome run(const std::string& settings, const std::string& flags = "") {
    return run_dpdemo(scratch_, "doctor --json --timeout 600 " + flags, emulated_cuda() + " " + settings);
  }

  Scratch scratch_;
};

TEST_F(EmulatedDoctor, SaysWhatToDoWithNoDriver) {
  const Outcome outcome = run("DPDEMO_EMULATED_GPUS=none");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_THAT(find_check(outcome, "driver and libraries")["detail"], HasSubstr("no NVIDIA driver"));
}

TEST_F(EmulatedDoctor, ReportsACardThatCannotBeOpened) {
  const Outcome outcome = run("DPDEMO_EMULATED_FAIL=cudnnCreate:1", "--devices 1");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_THAT(find_check(outcome, "card 1")["detail"], HasSubstr("cudnnCreate"));
}

TEST_F(EmulatedDoctor, RefusesACardThatIsNotThere) { EXPECT_EQ(run("", "--devices 2").exit_code, 2); }

TEST_F(EmulatedDoctor, GoesOnToTheLinksAfterAKernelFaults) {
  const Outcome outcome = run("DPDEMO_EMULATED_GPUS=t4 DPDEMO_EMULATED_FAIL=kernel:3");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_EQ(verdict(outcome, "operators in fp32 on card 0"), "failed");
  EXPECT_EQ(verdict(outcome, "operators in fp16 on card 0"), "failed");
  EXPECT_EQ(verdict(outcome, "operators in bf16 on card 0"), "skipped");
  EXPECT_EQ(verdict(outcome, "host link between two ranks on card 0"), "passed");
}

// These run the whole operator table several times.
using SlowEmulatedDoctor = EmulatedDoctor;

TEST_F(SlowEmulatedDoctor, PassesTwoHealthyCardsAndReportsNoTimes) {
  const Outcome outcome = run("DPDEMO_EMULATED_GPUS=rtx3090,t4 DPDEMO_EMULATED_LINK=pcie");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_EQ(outcome.json()["emulated"], true);
  EXPECT_THAT(outcome.json()["links"][0]["description"], HasSubstr("PCIe"));
  EXPECT_EQ(verdict(outcome, "operators in bf16 on card 0"), "passed");
  EXPECT_THAT(find_check(outcome, "NCCL between cards 0 and 1")["detail"], HasSubstr("NCCL over PCIe"));
  EXPECT_THAT(find_check(outcome, "host link between cards 0 and 1")["detail"], HasSubstr("pinned"));
  EXPECT_TRUE(find_check(outcome, "NCCL between cards 0 and 1")["bytes_per_second"].is_null());
  EXPECT_THAT(outcome.err, Not(HasSubstr("GB/s")));
}

TEST_F(SlowEmulatedDoctor, ReportsAFailingNcclAndStillChecksTheHostLink) {
  const Outcome outcome = run("DPDEMO_EMULATED_GPUS=t4,t4 DPDEMO_EMULATED_FAIL=ncclAllReduce:2");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_THAT(find_check(outcome, "NCCL between cards 0 and 1")["advice"], HasSubstr("--link host"));
  EXPECT_EQ(verdict(outcome, "host link between cards 0 and 1"), "passed");
}

// ---- NCCL on one card ----

TEST_F(EmulatedDoctor, SharedNcclPutsTwoRanksOfOneCardOnNccl) {
  const std::string flags = "--gpus 2 --share-gpu --data synthetic --resolution 8 --batch 4 --steps 2";
  const std::string one_card = emulated_cuda() + " DPDEMO_EMULATED_GPUS=rtx3090";
  const Trained host = train(scratch_, flags, one_card);
  const Trained nccl = train(scratch_, flags, one_card + " DPDEMO_SHARED_NCCL=1");
  EXPECT_THAT(host.summary["link"], HasSubstr("host link"));
  EXPECT_EQ(nccl.summary["link"], "NCCL over the network");
  EXPECT_NEAR(nccl.losses.at(1), host.losses.at(1), 0.02);
}

}  // namespace
}  // namespace dpdemo::test
