// The program under mpirun, on one machine. scripts/checks/hosts uses two.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/support/mpirun.h"
#include "tests/support/program.h"

namespace dpdemo::test {
namespace {

using testing::HasSubstr;

const std::string small = "--data synthetic --batch 12 --steps 3 --cores 1 ";
const std::string on_cpu = small + "--backend cpu --resolution 8 ";
const std::string on_gpu =
    small + "--workspace 1MiB --model '" + source_path("tests/runtime/tiny.toml") + "' ";

class UnderMpi : public testing::Test {
 protected:
  void SetUp() override {
    if (mpirun().empty()) GTEST_SKIP() << "the MPI module was not built for Open MPI";
  }

  static std::string ranks(int count) { return fmt::format("{} -np {}", mpirun(), count); }

  // Two processes, of which the second has more flags or another environment.
  Outcome run_unlike(const std::string& flags, const std::string& more, const std::string& environment = "") {
    return run_dpdemo(
        scratch, fmt::format("{0} : -np 1 env {2} '{3}' {0} {1}", flags, more, environment, DPDEMO_PROGRAM),
        (flags.starts_with(on_gpu) ? emulated_cuda() + " " : "") + ranks(1));
  }

  Scratch scratch;
};

// The JSON parses only if one process alone has written it. With stages that is not the first.
TEST_F(UnderMpi, TrainsToTheSameBitsAsForkedRanks) {
  for (const auto& [count, layout] : {std::pair{3, "--mode sharded"},
                                      {4, "--stages 2"},
                                      {3, "--link-precision bf16"},
                                      {4, "--mode fsdp --tensor 2"},
                                      {2, "--mode model --schedule interleaved --link-speed 5MB/s"},
                                      {3, "--mode model --schedule zero-bubble"}}) {
    const Trained forked = train(scratch, fmt::format("{} {} --gpus {}", on_cpu, layout, count));
    const Trained given = train(scratch, on_cpu + layout, ranks(count));
    EXPECT_EQ(given.summary["gpus"], count);
    EXPECT_THAT(given.summary["link"], testing::StartsWith("ring over MPI"));
    EXPECT_EQ(given.losses, forked.losses);
    EXPECT_TRUE(given.weights == forked.weights) << layout;
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path() / "runs"), {}), 12);
}

TEST_F(UnderMpi, MeasuresTheSharesAndTheBaseline) {
  const Outcome outcome = run_dpdemo(scratch, on_cpu + "--shares auto --json", ranks(2));
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("Each device alone"));
  EXPECT_TRUE(outcome.json()["speedup"].is_number());
}

TEST_F(UnderMpi, ErrorsComeOnceAndWithTheirExitCodes) {
  const auto expect_error = [](const Outcome& outcome, int code, const std::string& text) {
    EXPECT_EQ(outcome.exit_code, code) << outcome.err;
    EXPECT_THAT(outcome.json()["error"]["message"], HasSubstr(text));
    EXPECT_EQ(outcome.err.find("error: "), outcome.err.rfind("error: "));
  };
  const std::string flags = on_cpu + "--json ";
  expect_error(run_dpdemo(scratch, flags + "--gpus 3", ranks(2)), 2, "2 processes were started");
  expect_error(run_dpdemo(scratch, flags + "--memory 1MiB", ranks(2)), 3, "out of memory");
  expect_error(run_unlike(flags, "--seed 5"), 2, "device 1 has --seed 5");
  expect_error(run_unlike(flags, "--config missing.toml"), 2, "missing.toml");
}

TEST_F(UnderMpi, OtherCommandsAnswerOnce) {
  const Outcome outcome = run_dpdemo(scratch, "plan --json " + on_cpu, ranks(2));
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_EQ(outcome.json()["fits"], true);
}

TEST_F(UnderMpi, StartsNccl) {
  if (emulated_cuda().empty()) GTEST_SKIP() << "the CUDA back end was not built";
  const Trained forked = train(scratch, on_gpu + "--gpus 2", emulated_cuda());
  const Trained given = train(scratch, on_gpu, emulated_cuda() + " " + ranks(2));
  EXPECT_EQ(given.summary["link"], "NCCL over NVLink");
  EXPECT_TRUE(given.weights == forked.weights);
}

TEST_F(UnderMpi, NamesTheRankWhoseLibraryFails) {
  if (emulated_cuda().empty()) GTEST_SKIP() << "the CUDA back end was not built";
  const Outcome outcome = run_unlike(on_gpu, "", "DPDEMO_EMULATED_FAIL=cudaGraphLaunch:3");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_THAT(outcome.err, HasSubstr("error: device 1: cudaGraphLaunch failed"));
}

TEST_F(UnderMpi, RanksShareACardOnlyIfAsked) {
  if (emulated_cuda().empty()) GTEST_SKIP() << "the CUDA back end was not built";
  const std::string one_card = emulated_cuda() + " DPDEMO_EMULATED_GPUS=t4 " + ranks(2);
  const Outcome outcome = run_dpdemo(scratch, on_gpu, one_card);
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.err, HasSubstr("--share-gpu"));
  EXPECT_THAT(train(scratch, on_gpu + "--share-gpu", one_card).summary["link"], HasSubstr("host link"));
}

// What srun puts in the environment, where nothing joins the processes.
TEST_F(UnderMpi, ProcessesThatMpiDoesNotJoinAreAnError) {
  const Outcome outcome = run_dpdemo(scratch, on_cpu, "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_THAT(outcome.err, HasSubstr("--mpi=pmix"));
}

TEST(WithoutMpi, OnlyProcessesThatWereStartedTogetherNeedIt) {
  const Scratch scratch;
  const std::string missing = "DPDEMO_MPI_MODULE=missing.so SLURM_NTASKS=2 ";
  const Outcome outcome = run_dpdemo(scratch, on_cpu, missing + "SLURM_STEP_NUM_TASKS=2");
  EXPECT_EQ(outcome.exit_code, 4);
  EXPECT_THAT(outcome.err, HasSubstr("libopenmpi-dev"));
  for (const std::string alone : {"", "SLURM_STEP_NUM_TASKS=1", "SLURM_STEP_NUM_TASKS=2 DPDEMO_MPI=0"})
    EXPECT_EQ(train(scratch, on_cpu, missing + alone).summary["gpus"], 1);
}

}  // namespace
}  // namespace dpdemo::test
