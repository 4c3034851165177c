#include "links/cluster.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "links/cluster_watch.h"
#include "links/host_link.h"
#include "links/mpi_transport.h"
#include "runtime/deadline.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view separate_runs = "To give each process a run of its own, set DPDEMO_MPI=0.";

Cluster* joined = nullptr;

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  return static_cast<int>(std::strtol(text, nullptr, 10));
}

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

// Starting and ending MPI takes a few seconds when all is well.
double patience_for_mpi(double timeout_seconds) { return std::max(timeout_seconds, 15.0); }

}  // namespace

Launched how_launched() {
  if (number_in("DPDEMO_MPI") == 0) return {};
  // Open MPI, then MPICH and its relatives, then srun. SLURM_NTASKS would not do: a batch script has it too.
  for (const auto& [size, rank] : {std::pair{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
                                   {"PMI_SIZE", "PMI_RANK"},
                                   {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}}) {
    if (const std::optional<int> processes = number_in(size))
      return {*processes, number_in(rank).value_or(0)};
  }
  return {};
}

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
  expect(joined == nullptr, "a process joins its cluster once");
  joined = new Cluster(timeout_seconds, tell);
  return *joined;
}

Cluster* Cluster::current() { return joined; }

int Cluster::rank() const { return parts_->mpi.rank(); }

bool Cluster::spans_machines() const { return std::ranges::count(machines_, machines_[0]) < size(); }

std::string Cluster::name_of(int rank) const {
  return fmt::format("device {}{}", rank, spans_machines() ? " on " + machines_[rank] : "");
}

Transport& Cluster::transport() { return parts_->transport; }

std::vector<std::string> Cluster::gather(const std::string& own) {
  HostLink link(transport(), rank());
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

}  // namespace dpdemo
