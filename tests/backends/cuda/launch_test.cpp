// How a process tells a launch by Slurm from a shell that Slurm has started. scripts/checks/slurm tries the
// real one.
#include "links/launch.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>

namespace dpdemo {
namespace {

// Ends with the number of processes that task 0 of `srun --pty --ntasks=4` takes to have been started.
[[noreturn]] void count_processes(bool has_terminal, bool is_the_task) {
  if (setsid() < 0) _exit(100);
  if (has_terminal) {
    const int master = posix_openpt(O_RDWR | O_NOCTTY);
    if (master < 0 || unlockpt(master) != 0 || open(ptsname(master), O_RDWR) < 0) _exit(100);
  }
  setenv("SLURM_PTY_PORT", "40000", 1);
  setenv("SLURM_STEP_NUM_TASKS", "4", 1);
  setenv("SLURM_TASK_PID", std::to_string(is_the_task ? getpid() : getppid()).c_str(), 1);
  const int processes = how_launched().processes;
  static_cast<void>(std::signal(SIGHUP, SIG_IGN));  // closing the terminal hangs it up
  _exit(processes);
}

TEST(SlurmTerminal, OnlyACommandTypedIntoItsShellIsAlone) {
  EXPECT_EXIT(count_processes(true, false), testing::ExitedWithCode(1), "");
  EXPECT_EXIT(count_processes(true, true), testing::ExitedWithCode(4), "");    // srun --pty dpdemo
  EXPECT_EXIT(count_processes(false, false), testing::ExitedWithCode(4), "");  // an srun from that shell
}

}  // namespace
}  // namespace dpdemo
