#include "links/cluster.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "links/cluster_watch.h"
#include "links/host_link.h"
#include "links/mpi_transport.h"
#include "runtime/deadline.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view separate_runs = "To give each process a run of its own, set DPDEMO_MPI=0.";

Mpi& start_mpi() {
  const char* chosen = std::getenv("DPDEMO_MPI_MODULE");
  const fs::path path = chosen != nullptr
                            ? fs::path(chosen)
                            : fs::read_symlink("/proc/self/exe").parent_path() / "libdpdemo_mpi.so";
  if (!fs::exists(path)) {
    fail(Failure::device,
         "{} processes were started together, but the MPI module ({}) was not built. Install MPI (on Debian, "
         "libopenmpi-dev), run `cmake -B build`, and build again. {}",
         how_launched().processes, path.string(), separate_runs);
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);  // MPI's own plug-ins may look for its symbols
  void* entry = module != nullptr ? dlsym(module, "dpdemo_start_mpi") : nullptr;
  if (entry == nullptr) {
    fail(Failure::device,
         "the MPI module cannot be loaded: {}. Install the MPI that dpdemo was built with, or add its folder "
         "to "
         "LD_LIBRARY_PATH.",
         dlerror());
  }
  Mpi& mpi = *reinterpret_cast<decltype(&dpdemo_start_mpi)>(entry)();
  if (mpi.size() != how_launched().processes) {
    fail(Failure::device,
         "{} processes were started together, but MPI joins only {}. Use the mpirun of the MPI that dpdemo "
         "was "
         "built with, or srun --mpi=pmix. {}",
         how_launched().processes, mpi.size(), separate_runs);
  }
  return mpi;
}

std::string machine_name() {
  std::array<char, 256> name{};
  if (gethostname(name.data(), name.size() - 1) != 0)
    fail(Failure::device, "could not read this machine's name");
  return name.data();
}

// Errors are left to the caller, since no other rank depends on this one.
std::string run_by_itself(const LinkedBody& body) {
  Channels channels(1);
  HostLink host(channels, 0);
  std::string reply = body(Rank(0, [](const Error& /*error*/) {}), host);
  std::ofstream("/proc/self/clear_refs") << 5;  // or its peak memory would count as that of a later run
  return reply;
}

// Starting and ending MPI takes a few seconds when all is well.
double patience_for_mpi(double timeout_seconds) { return std::max(timeout_seconds, 15.0); }

}  // namespace

struct Cluster::Parts {
  Mpi& mpi;
  double timeout_seconds;
  MpiTransport transport{mpi};
  std::optional<ClusterWatch> watch;
};

Cluster::Cluster(double timeout_seconds, const std::function<void(const Error&)>& tell) {
  const Deadline deadline(
      patience_for_mpi(timeout_seconds),
      fmt::format("device {} on {}: the ranks did not all meet within {:g} s. Check that every machine runs "
                  "dpdemo, and that they reach each other.",
                  how_launched().index, machine_name(), patience_for_mpi(timeout_seconds)));
  parts_ = new Parts{start_mpi(), timeout_seconds};
  machines_ = gather(machine_name());
  std::vector<std::string> names(size());
  for (int each = 0; each < size(); ++each) names[each] = name_of(each);
  parts_->watch.emplace(parts_->mpi, names, timeout_seconds, tell);
}

Cluster& Cluster::join(double timeout_seconds, const std::function<void(const Error&)>& tell) {
  auto* cluster = new Cluster(timeout_seconds, tell);
  enter_world(*cluster);
  return *cluster;
}

Cluster* Cluster::current() { return dynamic_cast<Cluster*>(&world()); }

int Cluster::process() const { return parts_->mpi.rank(); }

std::vector<std::string> Cluster::gather(const std::string& own) {
  HostLink link(parts_->transport, rank());
  std::vector<int64_t> lengths(link.size());
  lengths[rank()] = std::ssize(own);
  link.all_gather(reinterpret_cast<std::byte*>(lengths.data()), sizeof(int64_t), link.everyone());

  const int64_t longest = *std::ranges::max_element(lengths);
  std::string all(longest * link.size(), '\0');
  own.copy(all.data() + rank() * longest, own.size());
  link.all_gather(reinterpret_cast<std::byte*>(all.data()), longest, link.everyone());

  std::vector<std::string> texts(link.size());
  for (int each = 0; each < link.size(); ++each) texts[each] = all.substr(each * longest, lengths[each]);
  return texts;
}

std::vector<std::string> Cluster::run(const Launch& launch, const LinkedBody& body) {
  if (launch.ranks == 1) return {run_by_itself(body)};
  expect(launch.ranks == processes(), "a cluster has a process for each rank");
  const Rank own(process(), [&](const Error& error) {
    report({error.kind(), fmt::format("{}: {}", name_of(process()), error.what())});
  });
  HostLink host(parts_->transport, process(), launch.link_speed);
  std::vector<std::string> replies;
  own.guard([&] { replies = gather(body(own, host)); });
  accept_stop_requests(false);
  return replies;
}

void Cluster::report(const Error& error) {
  parts_->watch->report(error);
  // The notice gets a head start on the errors that our unwinding will cause in the peers.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

void Cluster::leave() {
  parts_->watch->finish();
  const Deadline deadline(patience_for_mpi(parts_->timeout_seconds),
                          fmt::format("{}: the work is done, but MPI does not end.", name_of(rank())));
  parts_->mpi.finalize();
}

int run_in_cluster(double timeout_seconds, const std::function<void(const Error&)>& tell,
                   const std::function<int()>& work) {
  Cluster& cluster = Cluster::join(timeout_seconds, tell);
  int exit_code = 0;
  try {
    exit_code = work();
  } catch (...) {
    const Error error = current_error();
    const std::string where =
        cluster.spans_machines() ? "on " + cluster.machine_of(cluster.process()) + ": " : "";
    cluster.report({error.kind(), where + error.what()});
  }
  cluster.leave();
  return exit_code;
}

}  // namespace dpdemo
