// Starting, watching and ending forked ranks.
#include "runtime/ranks.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "backends/cpu/streams.h"
#include "links/world.h"
#include "runtime/shared_array.h"
#include "runtime/stall_watch.h"

namespace dpdemo::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using testing::StartsWith;

auto fails_as(Failure kind, const std::string& start) {
  return testing::Throws<Error>(testing::AllOf(testing::Property(&Error::kind, kind),
                                               testing::Property(&Error::what, StartsWith(start))));
}

[[noreturn]] void hang() {
  while (true) pause();
}

TEST(Ranks, RepliesComeBackInOrderHoweverLong) {
  const auto replies =
      run_ranks(3, [](const Rank& rank) { return std::string(100'000 * rank.index(), 'x'); });
  EXPECT_THAT(replies, ElementsAre("", std::string(100'000, 'x'), std::string(200'000, 'x')));
}

TEST(Ranks, OneFailureEndsThemAll) {
  const auto with_rank_1 = [](void (*fault)()) {
    return [fault] {
      run_ranks(3, [fault](const Rank& rank) -> std::string {
        if (rank.index() == 1) fault();
        hang();
      });
    };
  };
  EXPECT_THAT(with_rank_1([] { fail(Failure::memory, "too much"); }),
              fails_as(Failure::memory, "device 1: too much"));
  EXPECT_THAT(with_rank_1([] { kill(getpid(), SIGKILL); }),
              fails_as(Failure::device, "device 1: the process was ended by signal 9"));
  EXPECT_THAT(with_rank_1([] { _exit(7); }),
              fails_as(Failure::device, "device 1: the process exited with status 7"));
  EXPECT_THAT(with_rank_1([] { _exit(0); }),
              fails_as(Failure::device, "device 1: the process exited with status 0"));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a rank is left";
}

TEST(Ranks, AnErrorGetsOutPastADestructorThatHangs) {
  struct Stuck {
    ~Stuck() { hang(); }
  };
  const auto body = [](const Rank& rank) {
    const Stuck device;
    rank.guard([] { fail(Failure::device, "the cause"); });
    return "";
  };
  EXPECT_THAT([&] { run_ranks(1, body); }, fails_as(Failure::device, "the cause"));
}

TEST(Ranks, ARankWithNcclGetsTimeToAbortIt) {
  const SharedArray<std::atomic<bool>> aborted(1);
  const auto body = [&](const Rank& rank, Link& host) -> std::string {
    own_pulse->must_abort = rank.index() == 0;
    float value = 0;
    host.all_reduce(&value, 1, host.everyone());
    if (rank.index() == 1) fail(Failure::device, "the cause");
    EXPECT_THROW(host.all_reduce(&value, 1, host.everyone()), Error);
    std::this_thread::sleep_for(100ms);
    aborted[0] = true;
    own_pulse->must_abort = false;
    hang();
  };
  EXPECT_THAT([&] { world().run({2}, body); }, fails_as(Failure::device, "device 1: the cause"));
  EXPECT_TRUE(aborted[0]);
}

// Both ranks' hosts wait for their devices, and both link streams for each other.
TEST(Ranks, AnEndlessOperatorOnACpuDeviceIsAStall) {
  const auto body = [](const Rank& rank, Link& host) {
    cpu::Streams streams;
    std::byte message{};
    if (rank.index() == 1) streams.push(Stream::compute, hang);
    streams.push(Stream::link, [&] { host.receive(&message, 1, 1 - rank.index()); });
    rank.guard([&] { streams.finish(); });
    return "";
  };
  EXPECT_THAT(
      [&] {
        world().run({2, 1}, body);
      },
      fails_as(Failure::device, "device 1: stalled, with no progress"));
}

TEST(Ranks, AStepOfManyOperatorsMayOutlastTheTimeout) {
  const auto body = [](const Rank& /*rank*/) {
    cpu::Streams streams;
    for (int i = 0; i < 30; ++i) streams.push(Stream::compute, [] { std::this_thread::sleep_for(50ms); });
    streams.finish();
    return "done";
  };
  EXPECT_THAT(run_ranks(1, body, 1), Each("done"));
}

// ---- The verdicts, with no clock ----

// Looks once a second at three ranks, with a timeout of ten. Returns the error and its second.
std::string verdict(const std::function<Vitals(int rank, uint64_t second)>& vitals) {
  StallWatch watch({"a", "b", "c"}, 10);
  for (uint64_t second = 1; second < 100; ++second) {
    try {
      watch.look({vitals(0, second), vitals(1, second), vitals(2, second)}, 1);
    } catch (const Error& error) {
      return fmt::format("{} {}", second, error.what());
    }
  }
  return "none";
}

TEST(StallWatch, RanksMayWaitForEverForOneThatWorks) {
  EXPECT_EQ(verdict([](int rank, uint64_t second) {
              return Vitals{second, rank == 1 ? second : 0, rank == 1};
            }),
            "none");
}

TEST(StallWatch, ARankThatHasFinishedIsNotMissed) {
  EXPECT_EQ(verdict([](int rank, uint64_t second) {
              return rank == 0 ? Vitals{.working = true, .finished = true} : Vitals{second, second, true};
            }),
            "none");
}

TEST(StallWatch, AStuckRankIsFoundWhileOthersGoOn) {
  EXPECT_THAT(verdict([](int rank, uint64_t second) {
                return Vitals{second, rank == 1 ? 0 : second, true};
              }),
              StartsWith("11 b: stalled, with no progress"));
}

// c froze while it waited, a little after the last progress, and a is blocked on it inside a library.
TEST(StallWatch, AFrozenRankIsBlamedFirst) {
  EXPECT_THAT(verdict([](int rank, uint64_t second) {
                return Vitals{rank == 2 ? std::min<uint64_t>(second, 2) : second, 0, rank == 0};
              }),
              StartsWith("11 c: stalled, with no sign of life"));
}

TEST(StallWatch, WhenAllWaitAllAreNamed) {
  EXPECT_THAT(verdict([](int /*rank*/, uint64_t second) { return Vitals{second}; }),
              StartsWith("11 a, b, c: stalled, after waiting"));
}

// ---- Signals ----

void await_stop_request() {
  while (!stop_requested()) std::this_thread::sleep_for(1ms);
}

TEST(StopRequests, AFirstSignalToAnyProcessReachesEveryRank) {
  ASSERT_NE(std::signal(SIGHUP, SIG_DFL), SIG_ERR);  // in case the tests run under nohup
  for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM, SIGPWR}) {
    for (const bool to_launcher : {false, true}) {
      const auto body = [&](const Rank& rank) {
        if (rank.index() == 1) {
          expect(!stop_requested(), "no stop has been asked for yet");
          accept_stop_requests();
          kill(to_launcher ? getppid() : getpid(), signal);
        }
        await_stop_request();
        return "saved";
      };
      EXPECT_THAT(run_ranks(3, body, 60), Each("saved"));
    }
  }
}

// As Ctrl-C does, and as `timeout` does twice over. One rank is late to get it.
TEST(StopRequests, ASignalToTheWholeGroupCountsOnce) {
  SharedArray<std::atomic<int>> started(1);
  const auto body = [&](const Rank& rank) {
    // As in a real run, all ranks are there first. One that was forked later would inherit the launcher's
    // signal.
    for (++started[0]; started[0] < 2;) std::this_thread::sleep_for(1ms);
    accept_stop_requests();
    if (rank.index() == 0) {
      kill(getppid(), SIGINT);
    } else {
      std::this_thread::sleep_for(300ms);
      kill(getpid(), SIGINT);
    }
    kill(getpid(), SIGINT);
    std::this_thread::sleep_for(200ms);
    return "saved";
  };
  EXPECT_THAT(run_ranks(2, body, 60), Each("saved"));
}

TEST(StopRequests, ASecondSignalOrOneThatIsNotAcceptedEndsAll) {
  for (const bool accept : {false, true}) {
    for (const bool to_launcher : {false, true}) {
      const auto body = [&](const Rank& rank) -> std::string {
        const pid_t target = to_launcher ? getppid() : getpid();
        if (rank.index() == 0) hang();
        accept_stop_requests(accept);
        kill(target, SIGTERM);
        await_stop_request();
        std::this_thread::sleep_for(300ms);
        if (accept) kill(target, SIGTERM);
        hang();
      };
      EXPECT_THAT([&] { run_ranks(2, body, 60); }, fails_as(Failure::interrupted, "interrupted"));
    }
  }
}

// The kernel repeats SIGXCPU every second, and a scheduler follows its warning with SIGTERM.
TEST(StopRequests, WarningsNeverCutTheSavingShort) {
  const auto body = [](const Rank& /*rank*/) {
    accept_stop_requests();
    for (const int signal : {SIGXCPU, SIGHUP, SIGUSR1}) kill(getpid(), signal);
    std::this_thread::sleep_for(300ms);
    for (const int signal : {SIGXCPU, SIGHUP, SIGUSR1, SIGTERM}) kill(getpid(), signal);
    std::this_thread::sleep_for(150ms);
    return "saved";
  };
  EXPECT_THAT(run_ranks(1, body), Each("saved"));
}

TEST(StopRequests, NohupIsRespected) {
  const auto before = std::signal(SIGHUP, SIG_IGN);
  const auto body = [](const Rank& /*rank*/) {
    accept_stop_requests();
    kill(getpid(), SIGHUP);
    return stop_requested() ? "stopped" : "going on";
  };
  EXPECT_THAT(run_ranks(1, body), Each("going on"));
  EXPECT_NE(std::signal(SIGHUP, before), SIG_ERR);
}

// ---- Tasks that are independent ----

TEST(RunApart, OneFailureLeavesTheOthersBe) {
  std::vector<std::string> ends(5);
  const auto body = [](int task, int /*slot*/) {
    if (task == 1) fail(Failure::memory, "too much");
    if (task == 2) _exit(7);
  };
  run_apart(5, 2, body, [&](const Ended& end) {
    EXPECT_LT(end.slot, 2);
    ends[end.task] = end.error ? end.error->what() : "done";
  });
  EXPECT_THAT(
      ends, ElementsAre("done", "too much", StartsWith("the process exited with status 7"), "done", "done"));
}

TEST(RunApart, ASignalReachesTheTasksRanksAndLeavesOutTheRest) {
  const pid_t supervisor = getpid();
  const auto rank = [&](const Rank& /*rank*/) {
    accept_stop_requests();
    kill(supervisor, SIGTERM);
    await_stop_request();
    return "saved";
  };
  std::vector<std::string> ends;
  const auto run = [&] {
    run_apart(
        3, 1, [&](int /*task*/, int /*slot*/) { fail(Failure::interrupted, "{}", run_ranks(1, rank)[0]); },
        [&](const Ended& end) { ends.emplace_back(end.error ? end.error->what() : "done"); });
  };
  EXPECT_THAT(run, fails_as(Failure::interrupted, "interrupted"));
  EXPECT_THAT(ends, ElementsAre("saved"));
}

}  // namespace
}  // namespace dpdemo::test
